// Model-written for kcode: image buffers and colour.

kernel void invert_colours(global uchar4 *pixels) {
  int i = get_global_id(0);
  pixels[i].xyz = ~pixels[i].xyz;
}

kernel void to_luma(global const float4 *rgba, global float *luma, int n) {
  int i = get_global_id(0);
  if (i < n) {
    luma[i] = dot(rgba[i].xyz, (float3)(0.299f, 0.587f, 0.114f));
  }
}

kernel void composite_over(global const float4 *front, global float4 *back) {
  int i = get_global_id(0);
  float4 top = front[i];
  back[i] = top + (1.0f - top.w) * back[i];
}

kernel void srgb_to_linear(global float *channel) {
  int i = get_global_id(0);
  float c = channel[i];
  channel[i] = c <= 0.04045f ? c / 12.92f : pow((c + 0.055f) / 1.055f, 2.4f);
}

kernel void motion_mask(global const uchar *frame, global const uchar *background, global uchar *mask, uchar threshold) {
  size_t p = get_global_id(0);
  mask[p] = abs_diff(frame[p], background[p]) > threshold ? 255 : 0;
}

kernel void rgb_to_hsv(global const float4 *rgb, global float4 *hsv) {
  int i = get_global_id(0);
  float4 c = rgb[i];
  float value = fmax(c.x, fmax(c.y, c.z));
  float chroma = value - fmin(c.x, fmin(c.y, c.z));
  float hue;
  if (chroma == 0.0f) {
    hue = 0.0f;
  } else if (value == c.x) {
    hue = fmod((c.y - c.z) / chroma + 6.0f, 6.0f);
  } else if (value == c.y) {
    hue = (c.z - c.x) / chroma + 2.0f;
  } else {
    hue = (c.x - c.y) / chroma + 4.0f;
  }
  hsv[i] = (float4)(60.0f * hue, value > 0.0f ? chroma / value : 0.0f, value, c.w);
}

kernel void nv12_to_rgba(global const uchar *luma, global const uchar2 *chroma, global uchar4 *rgba, int width) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float l = luma[y * width + x];
  float2 uv = convert_float2(chroma[(y / 2) * (width / 2) + x / 2]) - 128.0f;
  float4 colour = (float4)(l + 1.402f * uv.y, l - 0.344f * uv.x - 0.714f * uv.y, l + 1.772f * uv.x, 255.0f);
  rgba[y * width + x] = convert_uchar4_sat(colour);
}

kernel void resize_bilinear(global const float *src, global float *dst, int src_w, int src_h, int dst_w, float scale) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float u = x * scale;
  float v = y * scale;
  int x0 = min((int)u, src_w - 1);
  int y0 = min((int)v, src_h - 1);
  int x1 = min(x0 + 1, src_w - 1);
  int y1 = min(y0 + 1, src_h - 1);
  float top = mix(src[y0 * src_w + x0], src[y0 * src_w + x1], u - x0);
  float bottom = mix(src[y1 * src_w + x0], src[y1 * src_w + x1], u - x0);
  dst[y * dst_w + x] = mix(top, bottom, v - y0);
}

kernel void undistort_lens(read_only image2d_t src, sampler_t sampler, global float4 *dst, float2 centre, float k1) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float2 d = (float2)(x, y) - centre;
  float2 from = centre + d * (1.0f + k1 * dot(d, d));
  dst[y * get_global_size(0) + x] = read_imagef(src, sampler, from);
}

kernel void pack_rgb565(read_only image2d_t src, sampler_t sampler, global ushort *dst, int pitch) {
  int2 pos = (int2)(get_global_id(0), get_global_id(1));
  if (any(pos >= get_image_dim(src))) {
    return;
  }
  uint4 c = read_imageui(src, sampler, pos);
  dst[pos.y * pitch + pos.x] = (c.x >> 3) << 11 | (c.y >> 2) << 5 | c.z >> 3;
}

kernel void ordered_dither(global uchar *image, constant uchar *bayer, int width, int height) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x < width && y < height) {
    int level = bayer[(y & 3) * 4 + (x & 3)] * 16 + 8;
    int p = mad24(y, width, x);
    image[p] = image[p] >= level ? 255 : 0;
  }
}

kernel void mandelbrot(global int *escape, float2 corner, float pixel, int limit) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float2 c = corner + pixel * (float2)(x, y);
  float2 z = c;
  int iter = 0;
  while (iter < limit && dot(z, z) < 4.0f) {
    z = (float2)(z.x * z.x - z.y * z.y, 2.0f * z.x * z.y) + c;
    iter++;
  }
  escape[y * get_global_size(0) + x] = iter;
}

kernel void stereo_disparity(global const uchar *left, global const uchar *right, global uchar *disparity, int width, int window, int range) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x + window > width) {
    return;
  }
  int p = y * width + x;
  uint best_cost = UINT_MAX;
  int best = 0;
  for (int d = 0; d <= min(range, x); d++) {
    uint cost = 0;
    for (int k = 0; k < window; k++) {
      cost += abs_diff(left[p + k], right[p + k - d]);
    }
    if (cost < best_cost) {
      best_cost = cost;
      best = d;
    }
  }
  disparity[p] = best;
}

kernel void apply_palette(global const uchar *indices, global const uint *palette, global uint *rgba) {
  local uint cache[256];
  event_t copied = async_work_group_copy(cache, palette, 256, 0);
  wait_group_events(1, &copied);
  int i = get_global_id(0);
  rgba[i] = cache[indices[i]];
}
