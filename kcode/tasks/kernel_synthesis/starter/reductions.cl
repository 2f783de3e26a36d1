// Model-written for kcode: reductions.

kernel void fold_halves(global float *data, int upper, int n) {
  int i = get_global_id(0);
  if (i + upper < n) {
    data[i] += data[i + upper];
  }
}

kernel void any_nan(global const float *data, global int *found) {
  if (isnan(data[get_global_id(0)])) {
    atomic_or(found, 1);
  }
}

kernel void collective_sum(global const int *in, global int *totals) {
  int total = work_group_reduce_add(in[get_global_id(0)]);
  if (get_local_id(0) == 0) {
    totals[get_group_id(0)] = total;
  }
}

kernel void horizontal_max(global const float4 *in, global float *out) {
  int i = get_global_id(0);
  float2 pair = fmax(in[i].lo, in[i].hi);
  out[i] = fmax(pair.x, pair.y);
}

kernel void column_product(global const float *a, global float *out, int rows, int cols) {
  int col = get_global_id(0);
  float product = 1.0f;
  while (rows-- > 0) {
    product *= a[rows * cols + col];
  }
  out[col] = product;
}

kernel void tree_sum(global const float *in, global float *out, local float *scratch, int n) {
  int gid = get_global_id(0);
  int lid = get_local_id(0);
  scratch[lid] = gid < n ? in[gid] : 0.0f;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int s = get_local_size(0) >> 1; s > 0; s >>= 1) {
    if (lid < s) {
      scratch[lid] += scratch[lid + s];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (lid == 0) {
    out[get_group_id(0)] = scratch[0];
  }
}

kernel void interleaved_min(global const int *in, global int *result) {
  local int lowest[256];
  int t = get_local_id(0);
  lowest[t] = in[get_global_id(0)];
  for (int step = 1; step < 256; step *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t % (2 * step) == 0) {
      lowest[t] = min(lowest[t], lowest[t + step]);
    }
  }
  if (t == 0) {
    atomic_min(result, lowest[0]);
  }
}

kernel void kahan_sum(global const float *in, global float *out, int chunk) {
  int id = get_global_id(0);
  float sum = 0.0f;
  float error = 0.0f;
  for (int i = id * chunk; i < (id + 1) * chunk; i++) {
    float y = in[i] - error;
    float t = sum + y;
    error = (t - sum) - y;
    sum = t;
  }
  out[id] = sum;
}

kernel void group_argmax(global const float *in, global int *winner, local float *value, local int *index, int n) {
  int gid = get_global_id(0);
  int lid = get_local_id(0);
  value[lid] = gid < n ? in[gid] : -INFINITY;
  index[lid] = gid;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int s = get_local_size(0) / 2; s > 0; s /= 2) {
    if (lid < s && value[lid + s] > value[lid]) {
      value[lid] = value[lid + s];
      index[lid] = index[lid + s];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (lid == 0) {
    winner[get_group_id(0)] = index[0];
  }
}

kernel void segment_mean(global const float *values, global const int *offsets, global float *mean) {
  int s = get_global_id(0);
  int begin = offsets[s];
  int end = offsets[s + 1];
  float sum = 0.0f;
  for (int i = begin; i < end; i++) {
    sum += values[i];
  }
  mean[s] = end > begin ? sum / (end - begin) : 0.0f;
}

kernel void online_logsumexp(global const float *x, global float *out, int cols) {
  int row = get_global_id(0);
  float peak = -FLT_MAX;
  float sum = 0.0f;
  for (int j = 0; j < cols; j++) {
    float v = x[row * cols + j];
    float top = fmax(peak, v);
    sum = sum * exp(peak - top) + exp(v - top);
    peak = top;
  }
  out[row] = peak + log(sum);
}

kernel void bounding_box(global const float4 *points, global float4 *boxes, int n) {
  local float4 lo[64];
  local float4 hi[64];
  int t = get_local_id(0);
  float4 p = points[min((int)get_global_id(0), n - 1)];
  lo[t] = p;
  hi[t] = p;
  for (int s = 32; s > 0; s >>= 1) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t < s) {
      lo[t] = fmin(lo[t], lo[t + s]);
      hi[t] = fmax(hi[t], hi[t + s]);
    }
  }
  if (t == 0) {
    int g = get_group_id(0);
    boxes[2 * g] = lo[0];
    boxes[2 * g + 1] = hi[0];
  }
}

kernel void integrate_pi(global float *partial, local float *sums, int steps) {
  int lid = get_local_id(0);
  float h = 1.0f / steps;
  float area = 0.0f;
  for (int i = get_global_id(0); i < steps; i += get_global_size(0)) {
    float x = (i + 0.5f) * h;
    area += 4.0f / (1.0f + x * x);
  }
  sums[lid] = area;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (lid == 0) {
    for (int k = 1; k < get_local_size(0); k++) {
      area += sums[k];
    }
    partial[get_group_id(0)] = area * h;
  }
}

kernel void butterfly_checksum(global const uint *in, global uint *out, local uint *lanes) {
  uint lid = get_local_id(0);
  uint value = in[get_global_id(0)];
  for (uint mask = 1; mask < get_local_size(0); mask <<= 1) {
    lanes[lid] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value ^= lanes[lid ^ mask];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[get_global_id(0)] = value;
}
