// Model-written for kcode: matrix products.

kernel void hadamard(global const float *a, global const float *b, global float *c) {
  int i = get_global_id(0);
  c[i] = a[i] * b[i];
}

kernel void diagonal_times_matrix(global float *a, constant float *diag, int cols, int total) {
  int i = get_global_id(0);
  if (i < total) {
    a[i] *= diag[i / cols];
  }
}

kernel void merge_split_k(global float *c, int size, int splits) {
  int i = get_global_id(0);
  for (int s = 1; s < splits; s++) {
    c[i] += c[s * size + i];
  }
}

kernel void determinant2x2(global const float4 *matrices, global float *det) {
  int i = get_global_id(0);
  float4 m = matrices[i];
  det[i] = m.x * m.w - m.y * m.z;
}

kernel void matmul_naive(global const float *a, global const float *b, global float *c, int m, int n, int depth) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  if (row >= m || col >= n) {
    return;
  }
  float sum = 0.0f;
  for (int k = 0; k < depth; k++) {
    sum += a[row * depth + k] * b[k * n + col];
  }
  c[row * n + col] = sum;
}

kernel void batched_matmul(global const float *a, global const float *b, global float *c, int n) {
  int j = get_global_id(0);
  int i = get_global_id(1);
  int offset = get_global_id(2) * n * n;
  float acc = 0.0f;
  for (int k = 0; k < n; k++) {
    acc = mad(a[offset + i * n + k], b[offset + k * n + j], acc);
  }
  c[offset + i * n + j] = acc;
}

kernel void gram_matrix(global const float4 *rows, global float *gram, int n, int quads) {
  int i = get_global_id(0);
  int j = get_global_id(1);
  if (j <= i) {
    float sum = 0.0f;
    for (int k = 0; k < quads; k++) {
      sum += dot(rows[i * quads + k], rows[j * quads + k]);
    }
    gram[i * n + j] = sum;
    gram[j * n + i] = sum;
  }
}

kernel void kronecker(global const float *a, global const float *b, global float *out, int na, int nb) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float left = a[(y / nb) * na + x / nb];
  float right = b[(y % nb) * nb + x % nb];
  out[y * na * nb + x] = left * right;
}

kernel void matmul_int8(global const char *a, global const char *b, global char *c, int n, int zero_point, float scale) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  int acc = 0;
  for (int k = 0; k < n; k++) {
    acc += (a[row * n + k] - zero_point) * b[col * n + k];
  }
  c[row * n + col] = convert_char_sat_rte(acc * scale);
}

kernel void boolean_matmul(global const uint *a, global const uint *bt, global uchar *c, int n, int words) {
  int row = get_global_id(0);
  int col = get_global_id(1);
  int w = 0;
  while (w < words && !(a[row * words + w] & bt[col * words + w])) {
    w++;
  }
  c[row * n + col] = w < words;
}

kernel void compose_transforms(global const float4 *left, constant float4 *right, global float4 *out) {
  int row = get_global_id(0);
  float4 v = left[row];
  out[row] = v.x * right[0] + v.y * right[1] + v.z * right[2] + v.w * right[3];
}

kernel void matmul_tiled(global const float *a, global const float *b, global float *c, int n) {
  local float tile_a[16][16];
  local float tile_b[16][16];
  int tx = get_local_id(0);
  int ty = get_local_id(1);
  int col = get_global_id(0);
  int row = get_global_id(1);
  float sum = 0.0f;
  for (int t = 0; t < n; t += 16) {
    tile_a[ty][tx] = a[row * n + t + tx];
    tile_b[ty][tx] = b[(t + ty) * n + col];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 16; k++) {
      sum += tile_a[ty][k] * tile_b[k][tx];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  c[row * n + col] = sum;
}

kernel void matmul_register_block(global const float *a, global const float4 *b, global float4 *c, int depth, int quads) {
  int col = get_global_id(0);
  int row = get_global_id(1) * 4;
  float4 acc[4];
  for (int r = 0; r < 4; r++) {
    acc[r] = (float4)(0.0f);
  }
  for (int k = 0; k < depth; k++) {
    float4 v = b[k * quads + col];
    for (int r = 0; r < 4; r++) {
      acc[r] += a[(row + r) * depth + k] * v;
    }
  }
  for (int r = 0; r < 4; r++) {
    c[(row + r) * quads + col] = acc[r];
  }
}

kernel void complex_matmul(global const float *a_re, global const float *a_im, global const float *b_re, global const float *b_im, global float2 *c, int n) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  if (row < n && col < n) {
    float re = 0.0f;
    float im = 0.0f;
    for (int k = 0; k < n; k++) {
      int p = row * n + k;
      int q = k * n + col;
      re += a_re[p] * b_re[q] - a_im[p] * b_im[q];
      im += a_re[p] * b_im[q] + a_im[p] * b_re[q];
    }
    c[row * n + col] = (float2)(re, im);
  }
}
