// Model-written for kcode: neural network layers.

kernel void add_channel_bias(global float *x, global const float *bias, int channels, int pixels) {
  int i = get_global_id(0);
  x[i] += bias[(i / pixels) % channels];
}

kernel void embedding_lookup(global const int *tokens, global const float *table, global float *out, int dim) {
  int d = get_global_id(0);
  int t = get_global_id(1);
  out[t * dim + d] = table[tokens[t] * dim + d];
}

kernel void causal_mask(global float *scores, int len) {
  int key = get_global_id(0);
  int query = get_global_id(1);
  if (key > query) {
    scores[query * len + key] = -INFINITY;
  }
}

kernel void dropout(global float *x, global const float *noise, float p) {
  int i = get_global_id(0);
  x[i] = noise[i] < p ? 0.0f : x[i] / (1.0f - p);
}

kernel void dense_relu(global const float *in, global const float *weights, global const float *bias, global float *out, int inputs, int outputs) {
  int neuron = get_global_id(0);
  int sample = get_global_id(1);
  float z = bias[neuron];
  for (int k = 0; k < inputs; k++) {
    z += weights[neuron * inputs + k] * in[sample * inputs + k];
  }
  out[sample * outputs + neuron] = fmax(z, 0.0f);
}

kernel void softmax_rows(global float *logits, int classes) {
  global float *row = logits + get_global_id(0) * classes;
  float peak = row[0];
  for (int c = 1; c < classes; c++) {
    peak = fmax(peak, row[c]);
  }
  float total = 0.0f;
  for (int c = 0; c < classes; c++) {
    row[c] = exp(row[c] - peak);
    total += row[c];
  }
  for (int c = 0; c < classes; c++) {
    row[c] /= total;
  }
}

kernel void layer_norm(global float *x, global const float *gamma, global const float *beta, local float2 *moments, float eps) {
  int d = get_local_id(0);
  int dim = get_local_size(0);
  int i = get_global_id(0);
  float v = x[i];
  moments[d] = (float2)(v, v * v);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int s = dim / 2; s > 0; s >>= 1) {
    if (d < s) {
      moments[d] += moments[d + s];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  float mean = moments[0].x / dim;
  float variance = fmax(moments[0].y / dim - mean * mean, 0.0f);
  x[i] = gamma[d] * (v - mean) * rsqrt(variance + eps) + beta[d];
}

kernel void batch_norm_inference(global float *x, global const float4 *params, int pixels, int channels, float eps) {
  int p = get_global_id(0);
  int c = get_global_id(1);
  int n = get_global_id(2);
  if (p < pixels) {
    float4 q = params[c];
    int i = (n * channels + c) * pixels + p;
    x[i] = (x[i] - q.x) / sqrt(q.y + eps) * q.z + q.w;
  }
}

kernel void max_pool(global const float *in, global float *out, global int *argmax, int width, int height, int size) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int c = get_global_id(2);
  int corner = (c * height + y * size) * width + x * size;
  int best = corner;
  for (int dy = 0; dy < size; dy++) {
    for (int dx = 0; dx < size; dx++) {
      int i = corner + dy * width + dx;
      if (in[i] > in[best]) {
        best = i;
      }
    }
  }
  int o = (c * (height / size) + y) * (width / size) + x;
  out[o] = in[best];
  argmax[o] = best;
}

kernel void conv3x3_layer(global const float *in, global const float *weights, global float *out, int channels, int size) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int filter = get_global_id(2);
  float acc = 0.0f;
  for (int c = 0; c < channels; c++) {
    for (int k = 0; k < 9; k++) {
      int sx = x + k % 3 - 1;
      int sy = y + k / 3 - 1;
      if (sx >= 0 && sx < size && sy >= 0 && sy < size) {
        acc += weights[(filter * channels + c) * 9 + k] * in[(c * size + sy) * size + sx];
      }
    }
  }
  out[(filter * size + y) * size + x] = acc;
}

kernel void lstm_cell(global const float4 *gates, global float *cell, global float *hidden, int units) {
  int i = get_global_id(0);
  if (i >= units) {
    return;
  }
  float4 z = gates[i];
  float3 gate = 1.0f / (1.0f + exp(-z.xyz));
  float c = gate.y * cell[i] + gate.x * tanh(z.w);
  cell[i] = c;
  hidden[i] = gate.z * tanh(c);
}

kernel void rotary_embedding(global float2 *q, int pairs, float base) {
  int k = get_global_id(0);
  int position = get_global_id(1);
  float angle = position * pow(base, -(float)k / pairs);
  float c;
  float s = sincos(angle, &c);
  float2 v = q[position * pairs + k];
  q[position * pairs + k] = (float2)(v.x * c - v.y * s, v.x * s + v.y * c);
}

kernel void streaming_attention(global const float4 *q, global const float4 *k, global const float4 *v, global float4 *out, float scale) {
  int t = get_global_id(0);
  float peak = -INFINITY;
  float total = 0.0f;
  float4 acc = (float4)(0.0f);
  for (int s = 0; s <= t; s++) {
    float score = scale * dot(q[t], k[s]);
    float top = fmax(peak, score);
    float fade = exp(peak - top);
    float weight = exp(score - top);
    acc = acc * fade + weight * v[s];
    total = total * fade + weight;
    peak = top;
  }
  out[t] = acc / total;
}

kernel void dequantize_int4(global const uchar *packed, global const float *scales, global float2 *weights, int group) {
  int i = get_global_id(0);
  uchar byte = packed[i];
  float low = (byte & 15) - 8;
  float high = (byte >> 4) - 8;
  weights[i] = scales[i / group] * (float2)(low, high);
}
