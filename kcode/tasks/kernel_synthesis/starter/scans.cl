// Model-written for kcode: scans and stream compaction.

kernel void add_block_offsets(global uint *data, global const uint *offsets) {
  data[get_global_id(0)] += offsets[get_group_id(0)];
}

kernel void scan_step(global const int *in, global int *out, int distance) {
  int i = get_global_id(0);
  out[i] = i >= distance ? in[i] + in[i - distance] : in[i];
}

kernel void mark_heads(global const int *keys, global int *heads, int n) {
  int i = get_global_id(0);
  if (i < n) {
    heads[i] = i == 0 || keys[i] != keys[i - 1];
  }
}

kernel void compact(global const float *in, global const int *slot, global float *out) {
  int i = get_global_id(0);
  if (slot[i + 1] > slot[i]) {
    out[slot[i]] = in[i];
  }
}

kernel void expand_runs(global const uchar *symbols, global const int *starts, global uchar *out) {
  int run = get_global_id(0);
  for (int p = starts[run]; p < starts[run + 1]; p++) {
    out[p] = symbols[run];
  }
}

kernel void inclusive_scan(global const float *in, global float *out, local float *temp) {
  int lid = get_local_id(0);
  int gid = get_global_id(0);
  temp[lid] = in[gid];
  for (int d = 1; d < get_local_size(0); d <<= 1) {
    barrier(CLK_LOCAL_MEM_FENCE);
    float left = lid >= d ? temp[lid - d] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    temp[lid] += left;
  }
  out[gid] = temp[lid];
}

kernel void brent_kung_scan(global int *data) {
  local int tree[256];
  int t = get_local_id(0);
  int gid = get_global_id(0);
  tree[t] = data[gid];
  for (int s = 1; s < 256; s *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    int i = (t + 1) * 2 * s - 1;
    if (i < 256) {
      tree[i] += tree[i - s];
    }
  }
  for (int s = 64; s > 0; s /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    int i = (t + 1) * 2 * s - 1;
    if (i + s < 256) {
      tree[i + s] += tree[i];
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  data[gid] = tree[t];
}

kernel void down_sweep(global uint *tree, uint stride, uint n) {
  uint right = (get_global_id(0) + 1) * 2 * stride - 1;
  if (right >= n) {
    return;
  }
  uint left = right - stride;
  uint carried = tree[left];
  tree[left] = tree[right];
  tree[right] += carried;
}

kernel void exclusive_scan_rows(global int *table, global int *totals, int cols) {
  int row = get_global_id(0);
  int running = 0;
  for (int c = 0; c < cols; c++) {
    int count = table[row * cols + c];
    table[row * cols + c] = running;
    running += count;
  }
  totals[row] = running;
}

kernel void segmented_scan(global float *data, global const int *heads, local float *sum, local int *flag) {
  int t = get_local_id(0);
  int gid = get_global_id(0);
  sum[t] = data[gid];
  flag[t] = heads[gid];
  for (int d = 1; d < get_local_size(0); d *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    float v = sum[t];
    int f = flag[t];
    if (t >= d && !f) {
      v += sum[t - d];
      f = flag[t - d];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    sum[t] = v;
    flag[t] = f;
  }
  data[gid] = sum[t];
}

kernel void discounted_returns(global const float *reward, global const uchar *done, global float *returns, int steps, float gamma) {
  int base = get_global_id(0) * steps;
  float future = 0.0f;
  for (int t = steps - 1; t >= 0; t--) {
    if (done[base + t]) {
      future = 0.0f;
    }
    future = reward[base + t] + gamma * future;
    returns[base + t] = future;
  }
}

kernel void summed_area_query(global const uint *table, global const int4 *rects, global uint *sums, int pitch) {
  int i = get_global_id(0);
  int4 r = rects[i];
  uint bottom = table[r.w * pitch + r.z] - table[r.w * pitch + r.x];
  uint top = table[r.y * pitch + r.z] - table[r.y * pitch + r.x];
  sums[i] = bottom - top;
}

kernel void fenwick_prefix(global const long *tree, global const int *queries, global long *answers) {
  int q = get_global_id(0);
  long sum = 0;
  for (int i = queries[q]; i > 0; i -= i & -i) {
    sum += tree[i];
  }
  answers[q] = sum;
}

kernel void affine_recurrence_scan(global const float2 *coeffs, global float *state, local float2 *buffer, float initial) {
  int t = get_local_id(0);
  int n = get_local_size(0);
  int side = 0;
  buffer[t] = coeffs[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int d = 1; d < n; d <<= 1) {
    float2 mine = buffer[side + t];
    if (t >= d) {
      float2 prev = buffer[side + t - d];
      mine = (float2)(mine.x * prev.x, mine.x * prev.y + mine.y);
    }
    side = n - side;
    buffer[side + t] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  state[get_global_id(0)] = buffer[side + t].x * initial + buffer[side + t].y;
}
