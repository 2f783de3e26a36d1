// Model-written for kcode: level 1 BLAS.

kernel void saxpy(global const float *x, global float *y, float alpha, int n) {
  int i = get_global_id(0);
  if (i < n) {
    y[i] += alpha * x[i];
  }
}

kernel void scale_strided(global float *x, float alpha, int stride) {
  int i = get_global_id(0);
  x[i * stride] *= alpha;
}

kernel void swap_vectors(global float *x, global float *y) {
  size_t i = get_global_id(0);
  float saved = x[i];
  x[i] = y[i];
  y[i] = saved;
}

kernel void copy_grid_stride(global const double *src, global double *dst, int n) {
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) {
    dst[i] = src[i];
  }
}

kernel void safe_reciprocal(global float *x, int n) {
  int i = get_global_id(0);
  if (i >= n) {
    return;
  }
  x[i] = x[i] != 0.0f ? 1.0f / x[i] : 0.0f;
}

kernel void apply_givens(global float *x, global float *y, float c, float s, int n) {
  int i = get_global_id(0);
  if (i < n) {
    float a = x[i];
    float b = y[i];
    x[i] = c * a + s * b;
    y[i] = c * b - s * a;
  }
}

kernel void dot_partial(global const float *x, global const float *y, global float *partial, int n) {
  int id = get_global_id(0);
  int step = get_global_size(0);
  float sum = 0.0f;
  for (int i = id; i < n; i += step) {
    sum = fma(x[i], y[i], sum);
  }
  partial[id] = sum;
}

kernel void complex_axpy(global const float2 *x, global float2 *y, float2 alpha, int n) {
  int i = get_global_id(0);
  if (i >= n) {
    return;
  }
  float2 v = x[i];
  y[i].x += alpha.x * v.x - alpha.y * v.y;
  y[i].y += alpha.x * v.y + alpha.y * v.x;
}

kernel void axpby_with_tail(global const float *x, global float *y, float a, float b, int n) {
  int i = get_global_id(0);
  if (4 * i + 3 < n) {
    vstore4(a * vload4(i, x) + b * vload4(i, y), i, y);
  } else {
    for (int j = 4 * i; j < n; j++) {
      y[j] = a * x[j] + b * y[j];
    }
  }
}

kernel void batched_iamax(global const float *x, global int *index, int len) {
  int batch = get_global_id(0);
  global const float *v = x + batch * len;
  int best = 0;
  for (int i = 1; i < len; i++) {
    if (fabs(v[i]) > fabs(v[best])) {
      best = i;
    }
  }
  index[batch] = best;
}

kernel void cg_update(global float *x, global float *r, global const float *p, global const float *ap, constant float *dots) {
  int i = get_global_id(0);
  float alpha = dots[0] / dots[1];
  x[i] += alpha * p[i];
  r[i] -= alpha * ap[i];
}

kernel void scaled_norm2(global const float *x, global float *norm, int len) {
  int batch = get_global_id(0);
  float scale = 0.0f;
  float ssq = 1.0f;
  for (int i = 0; i < len; i++) {
    float a = fabs(x[batch * len + i]);
    if (a > scale) {
      float ratio = scale / a;
      ssq = 1.0f + ssq * ratio * ratio;
      scale = a;
    } else if (a > 0.0f) {
      ssq += (a / scale) * (a / scale);
    }
  }
  norm[batch] = scale * sqrt(ssq);
}

kernel void make_givens(global float *a, global const float *b, global float *cosine, global float *sine) {
  int i = get_global_id(0);
  float r = hypot(a[i], b[i]);
  if (r == 0.0f) {
    cosine[i] = 1.0f;
    sine[i] = 0.0f;
    return;
  }
  cosine[i] = a[i] / r;
  sine[i] = b[i] / r;
  a[i] = r;
}

kernel void remove_projection(global float *v, global const float *unit, local float *scratch, int n) {
  int lid = get_local_id(0);
  int size = get_local_size(0);
  int base = get_group_id(0) * n;
  float sum = 0.0f;
  for (int i = lid; i < n; i += size) {
    sum += v[base + i] * unit[i];
  }
  scratch[lid] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int s = size / 2; s > 0; s /= 2) {
    if (lid < s) {
      scratch[lid] += scratch[lid + s];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  for (int i = lid; i < n; i += size) {
    v[base + i] -= scratch[0] * unit[i];
  }
}
