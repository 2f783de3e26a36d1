// Model-written for kcode: signal processing.

kernel void hann_window(global float *frames, int size) {
  int i = get_global_id(0);
  frames[i] *= 0.5f - 0.5f * cospi(2.0f * (i % size) / (size - 1));
}

kernel void power_decibels(global const float2 *spectrum, global float *db) {
  int k = get_global_id(0);
  db[k] = 10.0f * log10(dot(spectrum[k], spectrum[k]) + 1e-20f);
}

kernel void mix_pcm(global short8 *bus, global const short8 *track, int n) {
  int i = get_global_id(0);
  if (i < n) {
    bus[i] = add_sat(bus[i], track[i]);
  }
}

kernel void linear_chirp(global float *wave, float start, float sweep, float rate) {
  int i = get_global_id(0);
  float t = i / rate;
  wave[i] = sinpi(t * (2.0f * start + sweep * t));
}

kernel void zero_stuff(global const float *in, global float *out, int factor) {
  int i = get_global_id(0);
  out[i] = i % factor == 0 ? factor * in[i / factor] : 0.0f;
}

kernel void real_dft(global const float *x, global float2 *spectrum, int n) {
  int k = get_global_id(0);
  float re = 0.0f;
  float im = 0.0f;
  for (int t = 0; t < n; t++) {
    float angle = 2.0f * M_PI_F * k * t / n;
    re += x[t] * cos(angle);
    im -= x[t] * sin(angle);
  }
  spectrum[k] = (float2)(re, im);
}

kernel void fft_butterfly(global float2 *data, int span) {
  int id = get_global_id(0);
  int k = id & (span - 1);
  int i = 2 * id - k;
  float angle = -M_PI_F * k / span;
  float c = cos(angle);
  float s = sin(angle);
  float2 odd = data[i + span];
  float2 t = (float2)(c * odd.x - s * odd.y, s * odd.x + c * odd.y);
  data[i + span] = data[i] - t;
  data[i] += t;
}

kernel void bit_reverse_order(global const float2 *in, global float2 *out, int bits) {
  uint i = get_global_id(0);
  uint reversed = 0;
  for (int b = 0; b < bits; b++) {
    reversed = (reversed << 1) | ((i >> b) & 1);
  }
  out[reversed] = in[i];
}

kernel void biquad(global float *samples, global float2 *state, constant float *c, int frames, int channels) {
  int ch = get_global_id(0);
  float2 z = state[ch];
  for (int t = 0; t < frames; t++) {
    float x = samples[t * channels + ch];
    float y = c[0] * x + z.x;
    z.x = c[1] * x - c[3] * y + z.y;
    z.y = c[2] * x - c[4] * y;
    samples[t * channels + ch] = y;
  }
  state[ch] = z;
}

kernel void haar_pyramid(global float *data, local float *work) {
  int t = get_local_id(0);
  int n = get_local_size(0);
  work[t] = data[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  while (n > 1) {
    n /= 2;
    float a = 0.0f;
    float b = 0.0f;
    if (t < n) {
      a = work[2 * t];
      b = work[2 * t + 1];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t < n) {
      work[t] = (a + b) * M_SQRT1_2_F;
      work[n + t] = (a - b) * M_SQRT1_2_F;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  data[get_global_id(0)] = work[t];
}

kernel void dct8x8(global float *image, constant float *basis, int width) {
  local float block[8][8];
  local float rows[8][8];
  int u = get_local_id(0);
  int v = get_local_id(1);
  int p = get_global_id(1) * width + get_global_id(0);
  block[v][u] = image[p];
  barrier(CLK_LOCAL_MEM_FENCE);
  float sum = 0.0f;
  for (int k = 0; k < 8; k++) {
    sum += basis[u * 8 + k] * block[v][k];
  }
  rows[v][u] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  sum = 0.0f;
  for (int k = 0; k < 8; k++) {
    sum += basis[v * 8 + k] * rows[k][u];
  }
  image[p] = sum;
}

kernel void find_peaks(global const float *x, global float *positions, global int *count, float level, int n) {
  int i = get_global_id(0);
  if (i < 1 || i >= n - 1) {
    return;
  }
  float a = x[i - 1];
  float b = x[i];
  float c = x[i + 1];
  if (b > level && b > a && b >= c) {
    positions[atomic_inc(count)] = i + 0.5f * (a - c) / (a - 2.0f * b + c);
  }
}

kernel void unwrap_phase(global float *phase, int len) {
  int start = get_global_id(0) * len;
  for (int i = start + 1; i < start + len; i++) {
    float jump = remainder(phase[i] - phase[i - 1], 2.0f * M_PI_F);
    phase[i] = phase[i - 1] + jump;
  }
}

kernel void delay_and_sum(global const float *recordings, constant float2 *sensors, global float *image, int count, int samples, float pitch, float slowness) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  float2 point = pitch * (float2)(x, y);
  float sum = 0.0f;
  for (int s = 0; s < count; s++) {
    float delay = distance(point, sensors[s]) * slowness;
    int t = (int)delay;
    if (t + 1 < samples) {
      global const float *trace = recordings + s * samples;
      sum += mix(trace[t], trace[t + 1], delay - t);
    }
  }
  image[y * get_global_size(0) + x] = sum / count;
}
