// Model-written for kcode: random numbers and sampling.

kernel void lcg_uniform(global uint *state, global float *out) {
  int i = get_global_id(0);
  state[i] = state[i] * 1664525u + 1013904223u;
  out[i] = (state[i] >> 8) / 16777216.0f;
}

kernel void xorshift_advance(global ulong *state) {
  size_t i = get_global_id(0);
  ulong x = state[i];
  x ^= x << 13;
  x ^= x >> 7;
  x ^= x << 17;
  state[i] = x;
}

kernel void exponential_variates(global float *samples, float lambda, int n) {
  int i = get_global_id(0);
  if (i < n) {
    samples[i] = -log1p(-samples[i]) / lambda;
  }
}

kernel void roll_dice(global const uint *noise, global uchar *faces, uint sides) {
  int i = get_global_id(0);
  faces[i] = 1 + mul_hi(noise[i], sides);
}

kernel void stochastic_round(global const float *in, global const float *uniforms, global int *out) {
  int i = get_global_id(0);
  float whole = floor(in[i]);
  out[i] = (int)whole + (uniforms[i] < in[i] - whole);
}

kernel void box_muller(global const float2 *uniforms, global float2 *normals, float mean, float sigma) {
  int i = get_global_id(0);
  float2 u = uniforms[i];
  float radius = sigma * sqrt(-2.0f * log(fmax(u.x, FLT_MIN)));
  float angle = 2.0f * M_PI_F * u.y;
  normals[i] = mean + radius * (float2)(cos(angle), sin(angle));
}

kernel void halton(global float *points, constant uint *primes, int dims) {
  int i = get_global_id(0);
  int d = get_global_id(1);
  uint base = primes[d];
  float scale = 1.0f;
  float value = 0.0f;
  for (uint rest = i + 1; rest > 0; rest /= base) {
    scale /= base;
    value += scale * (rest % base);
  }
  points[i * dims + d] = value;
}

kernel void poisson_counts(global uint *seeds, global const float *rate, global int *counts) {
  int i = get_global_id(0);
  uint s = seeds[i];
  float limit = exp(-rate[i]);
  float product = 1.0f;
  int k = -1;
  do {
    s = s * 1664525u + 1013904223u;
    product *= s * 0x1p-32f;
    k++;
  } while (product > limit);
  counts[i] = k;
  seeds[i] = s;
}

kernel void shuffle_decks(global uchar *decks, global const ulong *seeds, int cards) {
  int id = get_global_id(0);
  global uchar *deck = decks + id * cards;
  ulong s = seeds[id];
  for (int i = cards - 1; i > 0; i--) {
    s = s * 6364136223846793005ul + 1;
    int j = (s >> 33) % (i + 1);
    uchar card = deck[i];
    deck[i] = deck[j];
    deck[j] = card;
  }
}

kernel void alias_sample(global const float *accept, global const int *alias, global const float *uniforms, global int *picks, int n) {
  int i = get_global_id(0);
  float scaled = uniforms[i] * n;
  int column = min((int)scaled, n - 1);
  picks[i] = scaled - column < accept[column] ? column : alias[column];
}

kernel void philox_pairs(global uint2 *out, uint key, uint stream) {
  uint id = get_global_id(0);
  uint2 counter = (uint2)(id, stream);
  for (int r = 0; r < 10; r++) {
    uint high = mul_hi(counter.x, 0xd256d193u);
    counter = (uint2)(high ^ key ^ counter.y, counter.x * 0xd256d193u);
    key += 0x9e3779b9u;
  }
  out[id] = counter;
}

kernel void ising_metropolis(global char *spins, global const float *uniforms, int n, int parity, float beta) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (((x + y) & 1) != parity) {
    return;
  }
  int site = y * n + x;
  int field = spins[y * n + (x + 1) % n] + spins[y * n + (x + n - 1) % n];
  field += spins[((y + 1) % n) * n + x] + spins[((y + n - 1) % n) * n + x];
  float cost = 2.0f * spins[site] * field;
  if (cost <= 0.0f || uniforms[site] < exp(-beta * cost)) {
    spins[site] = -spins[site];
  }
}

kernel void value_noise(global const float *lattice, global float *out, int octaves, float frequency) {
  int i = get_global_id(0);
  float amplitude = 0.5f;
  float sum = 0.0f;
  for (int o = 0; o < octaves; o++) {
    float x = i * frequency;
    int cell = (int)x;
    float t = smoothstep(0.0f, 1.0f, x - cell);
    sum += amplitude * mix(lattice[cell & 255], lattice[(cell + 1) & 255], t);
    frequency *= 2.0f;
    amplitude *= 0.5f;
  }
  out[i] = sum;
}

kernel void monte_carlo_disc(global const uint2 *seeds, global uint *inside, local uint *tally, int trials) {
  int lid = get_local_id(0);
  uint2 s = seeds[get_global_id(0)];
  uint hits = 0;
  for (int t = 0; t < trials; t++) {
    s ^= s << 13;
    s ^= s >> 17;
    s ^= s << 5;
    float2 p = convert_float2(s) * 0x1p-32f;
    hits += dot(p, p) <= 1.0f;
  }
  tally[lid] = hits;
  for (int span = get_local_size(0) / 2; span > 0; span /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lid < span) {
      tally[lid] += tally[lid + span];
    }
  }
  if (lid == 0) {
    atomic_add(inside, tally[0]);
  }
}
