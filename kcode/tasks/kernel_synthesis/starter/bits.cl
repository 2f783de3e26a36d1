// Model-written for kcode: hashing, bits and integers.

kernel void gray_code(global uint *codes) {
  uint i = get_global_id(0);
  codes[i] = i ^ (i >> 1);
}

kernel void swap_endian(global uint *words) {
  size_t i = get_global_id(0);
  uint w = words[i];
  words[i] = rotate(w & 0x00ff00ffu, 24u) | rotate(w & 0xff00ff00u, 8u);
}

kernel void zigzag_encode(global const int *in, global uint *out, int n) {
  int i = get_global_id(0);
  if (i < n) {
    out[i] = ((uint)in[i] << 1) ^ (in[i] >> 31);
  }
}

kernel void sieve_multiples(global uchar *composite, global const uint *primes, ulong limit) {
  ulong p = primes[get_global_id(0)];
  for (ulong m = p * p; m < limit; m += p) {
    composite[m] = 1;
  }
}

kernel void fibonacci_hash(global const ulong *keys, global uint *bucket, int bits) {
  int i = get_global_id(0);
  bucket[i] = (uint)((keys[i] * 0x9e3779b97f4a7c15ul) >> (64 - bits));
}

kernel void fnv1a_records(global const uchar *bytes, global const int *offsets, global uint *hashes) {
  int r = get_global_id(0);
  uint hash = 2166136261u;
  for (int p = offsets[r]; p < offsets[r + 1]; p++) {
    hash ^= bytes[p];
    hash *= 16777619u;
  }
  hashes[r] = hash;
}

kernel void crc32_blocks(global const uchar *data, global uint *checksums, int block, int count) {
  local uint table[256];
  for (uint b = get_local_id(0); b < 256; b += get_local_size(0)) {
    uint c = b;
    for (int k = 0; k < 8; k++) {
      c = (c & 1) ? (c >> 1) ^ 0xedb88320u : c >> 1;
    }
    table[b] = c;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  int id = get_global_id(0);
  if (id < count) {
    uint crc = 0xffffffffu;
    for (int i = 0; i < block; i++) {
      crc = table[(crc ^ data[id * block + i]) & 0xff] ^ (crc >> 8);
    }
    checksums[id] = ~crc;
  }
}

kernel void hash_table_insert(global const uint *keys, global const uint *values, global uint *slots, global uint *stored, uint mask) {
  int i = get_global_id(0);
  uint key = keys[i];
  uint home = (key * 2654435761u) >> 8;
  for (uint probe = 0; probe <= mask; probe++) {
    uint slot = (home + probe) & mask;
    uint previous = atomic_cmpxchg(&slots[slot], 0u, key);
    if (previous == 0 || previous == key) {
      stored[slot] = values[i];
      return;
    }
  }
}

kernel void bloom_insert(global const uint2 *hashes, global uint *filter, uint bits, int probes) {
  uint2 h = hashes[get_global_id(0)];
  for (int k = 0; k < probes; k++) {
    uint bit = (h.x + k * h.y) % bits;
    atomic_or(&filter[bit / 32], 1u << (bit % 32));
  }
}

kernel void morton_encode(global const ushort2 *cells, global uint *codes) {
  int i = get_global_id(0);
  uint2 v = convert_uint2(cells[i]);
  v = (v | (v << 8)) & 0x00ff00ffu;
  v = (v | (v << 4)) & 0x0f0f0f0fu;
  v = (v | (v << 2)) & 0x33333333u;
  v = (v | (v << 1)) & 0x55555555u;
  codes[i] = v.x | (v.y << 1);
}

kernel void modular_power(global const uint *bases, global uint *out, uint exponent, uint modulus) {
  int i = get_global_id(0);
  ulong base = bases[i] % modulus;
  ulong result = 1;
  for (; exponent != 0; exponent >>= 1) {
    if (exponent & 1) {
      result = result * base % modulus;
    }
    base = base * base % modulus;
  }
  out[i] = (uint)result;
}

kernel void reduce_fractions(global uint2 *fractions) {
  int i = get_global_id(0);
  uint a = fractions[i].x;
  uint b = fractions[i].y;
  while (b != 0) {
    uint r = a % b;
    a = b;
    b = r;
  }
  if (a > 1) {
    fractions[i] /= a;
  }
}

kernel void bignum_multiply(global const uint *a, global const uint *b, global uint *product, int limbs) {
  int id = get_global_id(0);
  global uint *out = product + 2 * id * limbs;
  for (int k = 0; k < limbs; k++) {
    out[k] = 0;
  }
  for (int i = 0; i < limbs; i++) {
    ulong carry = 0;
    for (int j = 0; j < limbs; j++) {
      carry += (ulong)a[id * limbs + i] * b[id * limbs + j] + out[i + j];
      out[i + j] = (uint)carry;
      carry >>= 32;
    }
    out[i + limbs] = (uint)carry;
  }
}

kernel void unpack_fields(global const uint *packed, global uint *out, uint width) {
  uint i = get_global_id(0);
  uint word = i * width / 32;
  uint shift = i * width % 32;
  uint value = packed[word] >> shift;
  if (shift + width > 32) {
    value |= packed[word + 1] << (32 - shift);
  }
  out[i] = value & (UINT_MAX >> (32 - width));
}
