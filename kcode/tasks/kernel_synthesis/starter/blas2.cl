// Model-written for kcode: level 2 BLAS and linear solvers.

kernel void rank1_update(global float *a, global const float *x, global const float *y, int cols) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  a[row * cols + col] += x[row] * y[col];
}

kernel void shift_diagonal(global double *a, double sigma, int n) {
  int i = get_global_id(0);
  if (i < n) {
    a[i * (n + 1)] -= sigma;
  }
}

kernel void set_identity(global float *a, int lda) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  a[row * lda + col] = row == col ? 1.0f : 0.0f;
}

kernel void lu_scale_column(global float *a, int n, int k) {
  int row = k + 1 + get_global_id(0);
  if (row < n) {
    a[row * n + k] /= a[k * n + k];
  }
}

kernel void swap_rows(global float *a, int cols, int p, int q) {
  int j = get_global_id(0);
  float t = a[p * cols + j];
  a[p * cols + j] = a[q * cols + j];
  a[q * cols + j] = t;
}

kernel void gemv(global const float *a, global const float *x, global float *y, float alpha, float beta, int rows, int cols) {
  int row = get_global_id(0);
  if (row < rows) {
    float sum = 0.0f;
    for (int j = 0; j < cols; j++) {
      sum += a[row * cols + j] * x[j];
    }
    y[row] = alpha * sum + beta * y[row];
  }
}

kernel void packed_symv(global const float *packed, global const float *x, global float *y, int n) {
  int i = get_global_id(0);
  float acc = 0.0f;
  for (int j = 0; j < n; j++) {
    int hi = max(i, j);
    acc += packed[hi * (hi + 1) / 2 + min(i, j)] * x[j];
  }
  y[i] = acc;
}

kernel void banded_mv(global const float *band, global const float *x, global float *y, int n, int kl, int ku) {
  int row = get_global_id(0);
  if (row >= n) {
    return;
  }
  int width = kl + ku + 1;
  float sum = 0.0f;
  for (int col = max(0, row - kl); col <= min(n - 1, row + ku); col++) {
    sum += band[row * width + col - row + kl] * x[col];
  }
  y[row] = sum;
}

kernel void back_substitute(global const float *upper, global float *rhs, int n) {
  global float *x = rhs + get_global_id(0) * n;
  for (int i = n - 1; i >= 0; i--) {
    float value = x[i];
    for (int j = i + 1; j < n; j++) {
      value -= upper[i * n + j] * x[j];
    }
    x[i] = value / upper[i * n + i];
  }
}

kernel void dense_jacobi(global const double *a, global const double *b, global const double *x, global double *next, int n) {
  int i = get_global_id(0);
  double sigma = 0.0;
  for (int j = 0; j < n; j++) {
    if (j == i) {
      continue;
    }
    sigma += a[i * n + j] * x[j];
  }
  next[i] = (b[i] - sigma) / a[i * n + i];
}

kernel void lu_eliminate(global float *a, int n, int k) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  if (row > k && col > k && row < n && col < n) {
    a[row * n + col] -= a[row * n + k] * a[k * n + col];
  }
}

kernel void thomas_solve(global const float *lower, global float *diag, global const float *upper, global float *rhs, int n) {
  int first = get_global_id(0) * n;
  int last = first + n - 1;
  for (int i = first + 1; i <= last; i++) {
    float w = lower[i] / diag[i - 1];
    diag[i] -= w * upper[i - 1];
    rhs[i] -= w * rhs[i - 1];
  }
  rhs[last] /= diag[last];
  for (int i = last - 1; i >= first; i--) {
    rhs[i] = (rhs[i] - upper[i] * rhs[i + 1]) / diag[i];
  }
}

kernel void batched_cholesky(global float *matrices, global int *failed, int n) {
  int id = get_global_id(0);
  global float *a = matrices + id * n * n;
  failed[id] = 0;
  for (int i = 0; i < n; i++) {
    for (int j = 0; j <= i; j++) {
      float sum = a[i * n + j];
      for (int k = 0; k < j; k++) {
        sum -= a[i * n + k] * a[j * n + k];
      }
      if (i == j && sum <= 0.0f) {
        failed[id] = i + 1;
        return;
      }
      a[i * n + j] = i == j ? sqrt(sum) : sum / a[j * n + j];
    }
  }
}

kernel void gemv_transposed_cached(global const float *a, global const float *x, global float *y, local float *cache, int rows, int cols) {
  int col = get_global_id(0);
  int lid = get_local_id(0);
  int size = get_local_size(0);
  float sum = 0.0f;
  for (int base = 0; base < rows; base += size) {
    int count = min(size, rows - base);
    if (lid < count) {
      cache[lid] = x[base + lid];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < count && col < cols; k++) {
      sum += a[(base + k) * cols + col] * cache[k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (col < cols) {
    y[col] = sum;
  }
}
