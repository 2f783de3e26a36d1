// Model-written for kcode: histograms and atomics.

kernel void byte_histogram(global const uchar *data, global uint *bins, uint n) {
  uint i = get_global_id(0);
  if (i < n) {
    atomic_inc(&bins[data[i]]);
  }
}

kernel void append_above(global const float *in, global float *out, global int *count, float threshold) {
  float v = in[get_global_id(0)];
  if (v > threshold) {
    out[atomic_inc(count)] = v;
  }
}

kernel void confusion_matrix(global const int *truth, global const int *guess, global int *table, int classes) {
  int i = get_global_id(0);
  atomic_add(table + truth[i] * classes + guess[i], 1);
}

kernel void link_into_buckets(global const int *bucket, global int *head, global int *next) {
  int node = get_global_id(0);
  next[node] = atomic_xchg(&head[bucket[node]], node);
}

kernel void size_class_histogram(global const uint *sizes, global uint *classes) {
  uint size = sizes[get_global_id(0)];
  atomic_inc(classes + 32 - clz(size));
}

kernel void local_histogram(global const uchar *data, global uint *bins, int n) {
  local uint counts[256];
  int lid = get_local_id(0);
  int size = get_local_size(0);
  for (int b = lid; b < 256; b += size) {
    counts[b] = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) {
    atomic_inc(&counts[data[i]]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int b = lid; b < 256; b += size) {
    if (counts[b] > 0) {
      atomic_add(&bins[b], counts[b]);
    }
  }
}

kernel void scatter_add_float(global const float *values, global const int *index, volatile global uint *sums) {
  int i = get_global_id(0);
  volatile global uint *cell = sums + index[i];
  uint seen, wanted;
  do {
    seen = *cell;
    wanted = as_uint(as_float(seen) + values[i]);
  } while (atomic_cmpxchg(cell, seen, wanted) != seen);
}

kernel void density_grid(global const float2 *points, global int *grid, float2 origin, float cell, int width, int height) {
  float2 p = (points[get_global_id(0)] - origin) / cell;
  int x = (int)floor(p.x);
  int y = (int)floor(p.y);
  if (x < 0 || x >= width || y < 0 || y >= height) {
    return;
  }
  atomic_inc(&grid[y * width + x]);
}

kernel void count_in_range(global const int *data, global int *total, int lo, int hi) {
  local int hits;
  bool leader = get_local_id(0) == 0;
  if (leader) {
    hits = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  int v = data[get_global_id(0)];
  if (v >= lo && v < hi) {
    atomic_inc(&hits);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (leader) {
    atomic_add(total, hits);
  }
}

kernel void hough_lines(global const uchar *edges, global int *votes, int width, int angles, int max_rho) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (!edges[y * width + x]) {
    return;
  }
  for (int a = 0; a < angles; a++) {
    float theta = a * M_PI_F / angles;
    int rho = (int)round(x * cos(theta) + y * sin(theta));
    atomic_inc(&votes[(rho + max_rho) * angles + a]);
  }
}

kernel void drain_job_queue(global int *cursor, global const int2 *jobs, global const float *data, global float *energy, int count) {
  int job;
  while ((job = atomic_inc(cursor)) < count) {
    float sum = 0.0f;
    for (int i = jobs[job].x; i < jobs[job].y; i++) {
      sum += data[i] * data[i];
    }
    energy[job] = sum;
  }
}

kernel void filter_with_reservation(global const uint *in, global uint *out, global uint *tail, uint mask, uint n) {
  local uint kept;
  local uint base;
  uint gid = get_global_id(0);
  uint lid = get_local_id(0);
  if (lid == 0) {
    kept = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  bool keep = gid < n && (in[gid] & mask) != 0;
  uint slot = 0;
  if (keep) {
    slot = atomic_inc(&kept);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (lid == 0) {
    base = atomic_add(tail, kept);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (keep) {
    out[base + slot] = in[gid];
  }
}

kernel void splat_depth(global const float4 *points, global uint *depth, int width, int height, float focal) {
  float4 p = points[get_global_id(0)];
  if (p.z > 0.01f) {
    int u = convert_int_rtn(focal * p.x / p.z) + width / 2;
    int v = convert_int_rtn(focal * p.y / p.z) + height / 2;
    if (u >= 0 && u < width && v >= 0 && v < height) {
      atomic_min(&depth[v * width + u], as_uint(p.z));
    }
  }
}

kernel void orientation_histogram(global const float2 *gradients, global float *features, int width, int cell) {
  int cx = get_global_id(0);
  int cy = get_global_id(1);
  float bins[9] = {0.0f};
  for (int y = cy * cell; y < (cy + 1) * cell; y++) {
    for (int x = cx * cell; x < (cx + 1) * cell; x++) {
      float2 g = gradients[y * width + x];
      int bin = (int)((atan2pi(g.y, g.x) + 1.0f) * 9.0f) % 9;
      bins[bin] += length(g);
    }
  }
  int base = 9 * (cy * get_global_size(0) + cx);
  for (int b = 0; b < 9; b++) {
    features[base + b] = bins[b];
  }
}
