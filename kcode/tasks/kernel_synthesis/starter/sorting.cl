// Model-written for kcode: sorting and selection.

kernel void sort_pairs(global int2 *pairs) {
  int i = get_global_id(0);
  int2 p = pairs[i];
  pairs[i] = p.x <= p.y ? p : p.yx;
}

kernel void float_to_sort_key(global const float *in, global uint *keys) {
  int i = get_global_id(0);
  uint bits = as_uint(in[i]);
  keys[i] = (bits >> 31) ? ~bits : bits | 0x80000000u;
}

kernel void first_unsorted(global const int *keys, global int *position, int n) {
  int i = get_global_id(0) + 1;
  if (i < n && keys[i - 1] > keys[i]) {
    atomic_min(position, i);
  }
}

kernel void counting_sort_place(global const uchar *keys, global uint *cursor, global uint *order) {
  uint i = get_global_id(0);
  uint slot = atomic_dec(&cursor[keys[i]]) - 1;
  order[slot] = i;
}

kernel void bitonic_step(global int *keys, uint stage, uint stride) {
  uint i = get_global_id(0);
  uint partner = i ^ stride;
  if (partner > i) {
    int a = keys[i];
    int b = keys[partner];
    bool ascending = (i & stage) == 0;
    if ((a > b) == ascending) {
      keys[i] = b;
      keys[partner] = a;
    }
  }
}

kernel void rank_sort(global const float *in, global float *out, int n) {
  int i = get_global_id(0);
  float key = in[i];
  int rank = 0;
  for (int j = 0; j < n; j++) {
    if (in[j] < key || (in[j] == key && j < i)) {
      rank++;
    }
  }
  out[rank] = key;
}

kernel void insertion_sort_rows(global int *data, int len) {
  global int *row = data + get_global_id(0) * len;
  for (int i = 1; i < len; i++) {
    int key = row[i];
    int j = i;
    while (j > 0 && row[j - 1] > key) {
      row[j] = row[j - 1];
      j--;
    }
    row[j] = key;
  }
}

kernel void merge_runs(global const int *in, global int *out, int run, int n) {
  int start = get_global_id(0) * 2 * run;
  int mid = min(start + run, n);
  int end = min(mid + run, n);
  int a = start;
  int b = mid;
  for (int k = start; k < end; k++) {
    if (a < mid && (b >= end || in[a] <= in[b])) {
      out[k] = in[a++];
    } else {
      out[k] = in[b++];
    }
  }
}

kernel void radix_split(global const uint *in, global const uint *ones_before, global uint *out, uint bit, uint n) {
  uint i = get_global_id(0);
  if (i >= n) {
    return;
  }
  uint key = in[i];
  uint zeros = n - ones_before[n];
  uint target = (key >> bit) & 1 ? zeros + ones_before[i] : i - ones_before[i];
  out[target] = key;
}

kernel void odd_even_local(global float *data, local float *items) {
  int t = get_local_id(0);
  int n = get_local_size(0);
  items[t] = data[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int phase = 0; phase < n; phase++) {
    if ((t + phase) % 2 == 0 && t + 1 < n) {
      float low = fmin(items[t], items[t + 1]);
      items[t + 1] = fmax(items[t], items[t + 1]);
      items[t] = low;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  data[get_global_id(0)] = items[t];
}

kernel void bitonic_sort_block(global uint *keys, global uint *values) {
  local uint2 items[128];
  uint t = get_local_id(0);
  uint gid = get_global_id(0);
  items[t] = (uint2)(keys[gid], values[gid]);
  for (uint k = 2; k <= 128; k <<= 1) {
    for (uint j = k >> 1; j > 0; j >>= 1) {
      barrier(CLK_LOCAL_MEM_FENCE);
      uint2 mine = items[t];
      uint2 other = items[t ^ j];
      bool keep_low = ((t & k) == 0) == ((t & j) == 0);
      barrier(CLK_LOCAL_MEM_FENCE);
      if (keep_low ? other.x < mine.x : other.x > mine.x) {
        items[t] = other;
      }
    }
  }
  keys[gid] = items[t].x;
  values[gid] = items[t].y;
}

kernel void top_k_rows(global const float *scores, global float *best, global int *ids, int cols, int k) {
  int row = get_global_id(0);
  best += row * k;
  ids += row * k;
  for (int i = 0; i < k; i++) {
    best[i] = -INFINITY;
    ids[i] = -1;
  }
  for (int c = 0; c < cols; c++) {
    float s = scores[row * cols + c];
    if (s <= best[k - 1]) {
      continue;
    }
    int p = k - 1;
    for (; p > 0 && best[p - 1] < s; p--) {
      best[p] = best[p - 1];
      ids[p] = ids[p - 1];
    }
    best[p] = s;
    ids[p] = c;
  }
}

kernel void heapify_level(global int *heap, int first, int n) {
  int node = first + get_global_id(0);
  int value = heap[node];
  while (2 * node + 1 < n) {
    int child = 2 * node + 1;
    if (child + 1 < n && heap[child + 1] > heap[child]) {
      child++;
    }
    if (heap[child] <= value) {
      break;
    }
    heap[node] = heap[child];
    node = child;
  }
  heap[node] = value;
}

kernel void radix_select(global const uint *keys, global uint *kth, int len, int k) {
  int row = get_global_id(0);
  uint answer = 0;
  for (int bit = 31; bit >= 0; bit--) {
    uint trial = answer | (1u << bit);
    int smaller = 0;
    for (int i = 0; i < len; i++) {
      smaller += keys[row * len + i] < trial;
    }
    if (smaller <= k) {
      answer = trial;
    }
  }
  kth[row] = answer;
}
