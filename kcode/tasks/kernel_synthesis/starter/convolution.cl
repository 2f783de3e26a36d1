// Model-written for kcode: convolution and image filters.

kernel void unsharp_mask(global float *image, global const float *blurred, float amount) {
  int i = get_global_id(0);
  image[i] += amount * (image[i] - blurred[i]);
}

kernel void conv_three_taps(global const float *in, global float *out, float3 taps) {
  int i = get_global_id(0);
  out[i] = dot(vload3(0, in + i), taps);
}

kernel void overlap_add(global float *out, global const float *tails, int block, int overlap) {
  int k = get_global_id(0);
  int b = get_global_id(1);
  out[(b + 1) * block + k] += tails[b * overlap + k];
}

kernel void gaussian_taps(global float *taps, int radius, float sigma) {
  int i = get_global_id(0);
  float t = (i - radius) / sigma;
  taps[i] = exp(-0.5f * t * t) / (sigma * sqrt(2.0f * M_PI_F));
}

kernel void full_convolution(global const float *a, global const float *b, global float *out, int na, int nb) {
  int i = get_global_id(0);
  int first = max(0, i - nb + 1);
  int last = min(i, na - 1);
  float sum = 0.0f;
  for (int k = first; k <= last; k++) {
    sum += a[k] * b[i - k];
  }
  out[i] = sum;
}

kernel void conv2d_valid(global const float *in, constant float *mask, global float *out, int width, int size) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float acc = 0.0f;
  for (int r = 0; r < size; r++) {
    for (int c = 0; c < size; c++) {
      acc += mask[r * size + c] * in[(y + r) * width + x + c];
    }
  }
  out[y * get_global_size(0) + x] = acc;
}

kernel void blur_image_rows(read_only image2d_t src, sampler_t sampler, constant float *weights, global float4 *dst, int radius) {
  int2 pos = (int2)(get_global_id(0), get_global_id(1));
  float4 sum = (float4)(0.0f);
  for (int k = -radius; k <= radius; k++) {
    sum += weights[k + radius] * read_imagef(src, sampler, pos + (int2)(k, 0));
  }
  dst[pos.y * get_image_width(src) + pos.x] = sum;
}

kernel void sobel(global const uchar *in, global uchar *edges, int w, int h) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x > 0 && y > 0 && x < w - 1 && y < h - 1) {
    int i = y * w + x;
    int falling = in[i + w + 1] - in[i - w - 1];
    int rising = in[i - w + 1] - in[i + w - 1];
    float gx = falling + rising + 2 * (in[i + 1] - in[i - 1]);
    float gy = falling - rising + 2 * (in[i + w] - in[i - w]);
    edges[i] = convert_uchar_sat(hypot(gx, gy));
  }
}

kernel void bilateral_filter(global const float *in, global float *out, int w, int h, int radius, float space, float range) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float centre = in[y * w + x];
  float sum = 0.0f;
  float total = 0.0f;
  for (int dy = -radius; dy <= radius; dy++) {
    for (int dx = -radius; dx <= radius; dx++) {
      float v = in[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
      float diff = v - centre;
      float weight = exp(-space * (dx * dx + dy * dy) - range * diff * diff);
      sum += weight * v;
      total += weight;
    }
  }
  out[y * w + x] = sum / total;
}

kernel void erode_offsets(global const uchar *in, global uchar *out, constant int *offsets, int count, int margin) {
  int i = get_global_id(0) + margin;
  uchar lowest = 255;
  for (int k = 0; k < count && lowest > 0; k++) {
    lowest = min(lowest, in[i + offsets[k]]);
  }
  out[i] = lowest;
}

kernel void sliding_box_columns(global const float *in, global float *out, int width, int height, int window) {
  int x = get_global_id(0);
  float sum = 0.0f;
  for (int y = 0; y < height; y++) {
    sum += in[y * width + x];
    if (y >= window) {
      sum -= in[(y - window) * width + x];
    }
    out[y * width + x] = sum / min(y + 1, window);
  }
}

kernel void median_of_three(global const short *in, global short *out) {
  int i = get_global_id(0);
  short lo = min(in[i], in[i + 1]);
  short hi = max(in[i], in[i + 1]);
  out[i] = clamp(in[i + 2], lo, hi);
}

kernel void conv1d_local(global const float *in, constant float *taps, global float *out, local float *window, int n, int count) {
  int lid = get_local_id(0);
  int size = get_local_size(0);
  int base = get_group_id(0) * size;
  for (int i = lid; i < size + count - 1; i += size) {
    window[i] = base + i < n ? in[base + i] : 0.0f;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (base + lid >= n) {
    return;
  }
  float acc = 0.0f;
  for (int k = 0; k < count; k++) {
    acc = fma(taps[k], window[lid + k], acc);
  }
  out[base + lid] = acc;
}

kernel void causal_dilated_conv(global const float *in, global const float *weights, global float *out, int steps, int taps, int dilation) {
  int t = get_global_id(0);
  int channel = get_global_id(1);
  float sum = 0.0f;
  for (int k = 0; k < taps; k++) {
    int past = t - k * dilation;
    if (past < 0) {
      break;
    }
    sum += weights[channel * taps + k] * in[channel * steps + past];
  }
  out[channel * steps + t] = sum;
}
