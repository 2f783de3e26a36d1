// Model-written for kcode: sparse matrices.

kernel void row_lengths(global const int *row_ptr, global int *lengths, int rows) {
  int r = get_global_id(0);
  if (r < rows) {
    lengths[r] = row_ptr[r + 1] - row_ptr[r];
  }
}

kernel void coo_to_dense(global const int2 *coords, global const float *values, global float *dense, int cols) {
  int k = get_global_id(0);
  dense[coords[k].x * cols + coords[k].y] = values[k];
}

kernel void sparse_axpy(global const int *index, global const double *values, global double *y, double alpha) {
  size_t k = get_global_id(0);
  y[index[k]] += alpha * values[k];
}

kernel void prune_small(global float *weights, global uchar *mask, float cutoff) {
  int i = get_global_id(0);
  mask[i] = fabs(weights[i]) >= cutoff;
  if (!mask[i]) {
    weights[i] = 0.0f;
  }
}

kernel void spmv_csr(global const int *row_ptr, global const int *cols, global const float *values, global const float *x, global float *y, int rows) {
  int row = get_global_id(0);
  if (row < rows) {
    float sum = 0.0f;
    for (int k = row_ptr[row]; k < row_ptr[row + 1]; k++) {
      sum += values[k] * x[cols[k]];
    }
    y[row] = sum;
  }
}

kernel void spmv_ell(global const int *cols, global const float *values, global const float *x, global float *y, int rows, int slots) {
  int row = get_global_id(0);
  if (row >= rows) {
    return;
  }
  float acc = 0.0f;
  for (int s = 0; s < slots; s++) {
    int col = cols[s * rows + row];
    if (col < 0) {
      break;
    }
    acc += values[s * rows + row] * x[col];
  }
  y[row] = acc;
}

kernel void residual_dia(global const float *diagonals, constant int *offsets, global const float *x, global float *b, int n, int count) {
  int i = get_global_id(0);
  for (int d = 0; d < count; d++) {
    int j = i + offsets[d];
    if (j >= 0 && j < n) {
      b[i] -= diagonals[d * n + i] * x[j];
    }
  }
}

kernel void spmv_csr_vector(global const int *row_ptr, global const int *cols, global const float *values, global const float *x, global float *y) {
  local float partial[32];
  int row = get_group_id(0);
  int lane = get_local_id(0);
  float sum = 0.0f;
  for (int k = row_ptr[row] + lane; k < row_ptr[row + 1]; k += 32) {
    sum += values[k] * x[cols[k]];
  }
  partial[lane] = sum;
  for (int s = 16; s > 0; s >>= 1) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < s) {
      partial[lane] += partial[lane + s];
    }
  }
  if (lane == 0) {
    y[row] = partial[0];
  }
}

kernel void inverse_diagonal(global const int *row_ptr, global const int *cols, global const float *values, global float *inverse) {
  int row = get_global_id(0);
  int k = row_ptr[row];
  int end = row_ptr[row + 1];
  while (k < end && cols[k] != row) {
    k++;
  }
  inverse[row] = k < end ? 1.0f / values[k] : 1.0f;
}

kernel void csr_to_csc(global const int *row_ptr, global const int *cols, global const float *values, global int *cursor, global int *out_rows, global float *out_values) {
  int row = get_global_id(0);
  for (int k = row_ptr[row]; k < row_ptr[row + 1]; k++) {
    int slot = atomic_inc(&cursor[cols[k]]);
    out_rows[slot] = row;
    out_values[slot] = values[k];
  }
}

kernel void sampled_product(global const int2 *coords, global const float *u, global const float *v, global float *values, int rank) {
  int e = get_global_id(0);
  global const float *left = u + coords[e].x * rank;
  global const float *right = v + coords[e].y * rank;
  float score = 0.0f;
  for (int k = 0; k < rank; k++) {
    score += left[k] * right[k];
  }
  values[e] *= score;
}

kernel void sparse_row_cosine(global const int *row_ptr, global const int *cols, global const float *values, global const float *norms, global float *similarity, int rows) {
  int i = get_global_id(0);
  int j = get_global_id(1);
  int p = row_ptr[i];
  int q = row_ptr[j];
  float sum = 0.0f;
  while (p < row_ptr[i + 1] && q < row_ptr[j + 1]) {
    if (cols[p] < cols[q]) {
      p++;
    } else if (cols[p] > cols[q]) {
      q++;
    } else {
      sum += values[p++] * values[q++];
    }
  }
  similarity[i * rows + j] = sum / fmax(norms[i] * norms[j], 1e-12f);
}

kernel void triangular_solve_level(global const int *level_rows, global const int *row_ptr, global const int *cols, global const double *values, global double *x) {
  int row = level_rows[get_global_id(0)];
  int diagonal = row_ptr[row + 1] - 1;
  double rhs = x[row];
  for (int k = row_ptr[row]; k < diagonal; k++) {
    rhs -= values[k] * x[cols[k]];
  }
  x[row] = rhs / values[diagonal];
}

kernel void decode_bitmap_block(global const uint *masks, global const int *starts, global const float *packed, global float *dense) {
  int i = get_global_id(0);
  uint mask = masks[i >> 5];
  uint bit = 1u << (i & 31);
  if (mask & bit) {
    dense[i] = packed[starts[i >> 5] + popcount(mask & (bit - 1))];
  } else {
    dense[i] = 0.0f;
  }
}
