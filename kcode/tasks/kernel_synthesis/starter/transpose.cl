// Model-written for kcode: transposes and data layout.

kernel void transpose_naive(global const float *in, global float *out, int width, int height) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x < width && y < height) {
    out[x * height + y] = in[y * width + x];
  }
}

kernel void gather(global const float *src, global const int *index, global float *dst) {
  int i = get_global_id(0);
  dst[i] = src[index[i]];
}

kernel void invert_permutation(global const uint *order, global uint *rank, uint n) {
  uint i = get_global_id(0);
  if (i < n) {
    rank[order[i]] = i;
  }
}

kernel void reverse_in_place(global int *data, int n) {
  int left = get_global_id(0);
  int right = n - 1 - left;
  if (left < right) {
    int t = data[left];
    data[left] = data[right];
    data[right] = t;
  }
}

kernel void deinterleave(global const float2 *pairs, global float *even, global float *odd) {
  size_t i = get_global_id(0);
  float2 pair = pairs[i];
  even[i] = pair.x;
  odd[i] = pair.y;
}

kernel void transpose_tiled(global const float *in, global float *out, int width, int height) {
  local float tile[16][17];
  int lx = get_local_id(0);
  int ly = get_local_id(1);
  int bx = get_group_id(0) * 16;
  int by = get_group_id(1) * 16;
  if (bx + lx < width && by + ly < height) {
    tile[ly][lx] = in[(by + ly) * width + bx + lx];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (by + lx < height && bx + ly < width) {
    out[(bx + ly) * height + by + lx] = tile[lx][ly];
  }
}

kernel void planar_to_channels_last(global const float *src, global float *dst, int channels, int pixels) {
  int p = get_global_id(0);
  int c = get_global_id(1);
  int n = get_global_id(2);
  dst[(n * pixels + p) * channels + c] = src[(n * channels + c) * pixels + p];
}

kernel void pad_matrix(global const float *src, global float *dst, int width, int height, int pad, float fill) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int sx = x - pad;
  int sy = y - pad;
  bool inside = sx >= 0 && sx < width && sy >= 0 && sy < height;
  dst[y * (width + 2 * pad) + x] = inside ? src[sy * width + sx] : fill;
}

kernel void strided_to_contiguous(global const float *src, global float *dst, constant int *shape, constant int *strides, int rank) {
  int id = get_global_id(0);
  int rest = id;
  int offset = 0;
  for (int d = rank - 1; d >= 0; d--) {
    offset += (rest % shape[d]) * strides[d];
    rest /= shape[d];
  }
  dst[id] = src[offset];
}

kernel void concat_columns(global const float *a, global const float *b, global float *out, int cols_a, int cols_b) {
  int col = get_global_id(0);
  int row = get_global_id(1);
  int target = row * (cols_a + cols_b) + col;
  if (col < cols_a) {
    out[target] = a[row * cols_a + col];
  } else {
    out[target] = b[row * cols_b + col - cols_a];
  }
}

kernel void rotate_quarter_turns(global const uint *src, global uint *dst, int n, int turns) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int from;
  switch (turns & 3) {
    case 1:
      from = (n - 1 - x) * n + y;
      break;
    case 2:
      from = (n - 1 - y) * n + n - 1 - x;
      break;
    case 3:
      from = x * n + n - 1 - y;
      break;
    default:
      from = y * n + x;
  }
  dst[y * n + x] = src[from];
}

kernel void transpose_blocks4(global const float4 *in, global float4 *out, int quads) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int src = 4 * y * quads + x;
  int dst = 4 * x * quads + y;
  float4 a = in[src];
  float4 b = in[src + quads];
  float4 c = in[src + 2 * quads];
  float4 d = in[src + 3 * quads];
  out[dst] = (float4)(a.x, b.x, c.x, d.x);
  out[dst + quads] = (float4)(a.y, b.y, c.y, d.y);
  out[dst + 2 * quads] = (float4)(a.z, b.z, c.z, d.z);
  out[dst + 3 * quads] = (float4)(a.w, b.w, c.w, d.w);
}

kernel void roll_within_group(global float *data, local float *stage, uint shift) {
  uint lid = get_local_id(0);
  uint gid = get_global_id(0);
  stage[lid] = data[gid];
  barrier(CLK_LOCAL_MEM_FENCE);
  data[gid] = stage[(lid + shift) % get_local_size(0)];
}

kernel void depth_to_space(global const float *in, global float *out, int width, int height, int factor) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int c = get_global_id(2);
  int plane = (c * factor + y % factor) * factor + x % factor;
  float value = in[(plane * height + y / factor) * width + x / factor];
  out[(c * height * factor + y) * width * factor + x] = value;
}
