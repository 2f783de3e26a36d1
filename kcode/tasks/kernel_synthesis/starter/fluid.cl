// Model-written for kcode: fluid dynamics.

kernel void add_buoyancy(global float2 *velocity, global const float *temperature, float ambient, float lift) {
  int i = get_global_id(0);
  velocity[i].y += lift * (temperature[i] - ambient);
}

kernel void tait_pressure(global const float *density, global float *pressure, float rest, float stiffness) {
  int i = get_global_id(0);
  pressure[i] = stiffness * (pown(density[i] / rest, 7) - 1.0f);
}

kernel void no_slip(global float4 *velocity, global const uchar *solid, int cells) {
  int i = get_global_id(0);
  if (i < cells && solid[i]) {
    velocity[i] = (float4)(0.0f);
  }
}

kernel void parabolic_inflow(global float *u, int nx, int ny, float peak) {
  int y = get_global_id(0);
  float s = (y + 0.5f) / ny;
  u[y * nx] = 4.0f * peak * s * (1.0f - s);
}

kernel void apply_fluxes(global float4 *state, global const float4 *flux, float ratio) {
  int cell = get_global_id(0);
  state[cell] -= ratio * (flux[cell + 1] - flux[cell]);
}

kernel void mac_divergence(global const float *u, global const float *v, global float *divergence, int nx, int ny, float h) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x >= nx || y >= ny) {
    return;
  }
  float du = u[y * (nx + 1) + x + 1] - u[y * (nx + 1) + x];
  float dv = v[(y + 1) * nx + x] - v[y * nx + x];
  divergence[y * nx + x] = (du + dv) / h;
}

kernel void subtract_pressure_gradient(global float3 *velocity, global const float *p, int n, float scale) {
  int3 c = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
  if (all(c > 0) && all(c < n - 1)) {
    int i = (c.z * n + c.y) * n + c.x;
    float3 gradient = (float3)(p[i + 1] - p[i - 1], p[i + n] - p[i - n], p[i + n * n] - p[i - n * n]);
    velocity[i] -= scale * gradient;
  }
}

kernel void advect_dye(read_only image2d_t dye, sampler_t linear, global const float2 *velocity, global float4 *out, float dt, float fade) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int i = y * get_image_width(dye) + x;
  float2 origin = (float2)(x + 0.5f, y + 0.5f) - dt * velocity[i];
  out[i] = fade * read_imagef(dye, linear, origin);
}

kernel void lbm_collide(global float *f, constant float2 *dirs, constant float *weights, int cells, float omega) {
  int i = get_global_id(0);
  float rho = 0.0f;
  float2 u = (float2)(0.0f);
  for (int q = 0; q < 9; q++) {
    rho += f[q * cells + i];
    u += f[q * cells + i] * dirs[q];
  }
  u /= rho;
  for (int q = 0; q < 9; q++) {
    float cu = 3.0f * dot(dirs[q], u);
    float equilibrium = weights[q] * rho * (1.0f + cu + 0.5f * cu * cu - 1.5f * dot(u, u));
    f[q * cells + i] += omega * (equilibrium - f[q * cells + i]);
  }
}

kernel void lbm_stream(global const float *src, global float *dst, global const uchar *wall, constant int2 *dirs, constant int *opposite, int nx, int ny) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int q = get_global_id(2);
  int cells = nx * ny;
  int here = y * nx + x;
  int from = ((y - dirs[q].y + ny) % ny) * nx + (x - dirs[q].x + nx) % nx;
  dst[q * cells + here] = wall[from] ? src[opposite[q] * cells + here] : src[q * cells + from];
}

kernel void minmod_slopes(global const float *q, global float *slope, int n) {
  int i = get_global_id(0);
  float s = 0.0f;
  if (i > 0 && i < n - 1) {
    float left = q[i] - q[i - 1];
    float right = q[i + 1] - q[i];
    if (left * right > 0.0f) {
      s = minmag(left, right);
    }
  }
  slope[i] = s;
}

kernel void shallow_water_flux(global const float2 *state, global float2 *flux, float g) {
  int face = get_global_id(0);
  float2 l = state[face];
  float2 r = state[face + 1];
  float ul = l.y / fmax(l.x, 1e-6f);
  float ur = r.y / fmax(r.x, 1e-6f);
  float2 fl = (float2)(l.y, l.y * ul + 0.5f * g * l.x * l.x);
  float2 fr = (float2)(r.y, r.y * ur + 0.5f * g * r.x * r.x);
  float speed = fmax(fabs(ul) + sqrt(g * l.x), fabs(ur) + sqrt(g * r.x));
  flux[face] = 0.5f * (fl + fr - speed * (r - l));
}

kernel void sph_density(global const float3 *pos, global const int2 *ranges, global const int *neighbours, global float *density, float h, float mass) {
  int i = get_global_id(0);
  float sum = 0.0f;
  for (int k = ranges[i].x; k < ranges[i].y; k++) {
    float3 d = pos[neighbours[k]] - pos[i];
    float w = fmax(h * h - dot(d, d), 0.0f);
    sum += w * w * w;
  }
  density[i] = mass * sum * 315.0f / (64.0f * M_PI_F * pown(h, 9));
}

kernel void fastest_wave(global const float4 *conserved, global uint *fastest, float gamma) {
  float4 q = conserved[get_global_id(0)];
  float speed = length(q.yz) / q.x;
  float pressure = (gamma - 1.0f) * (q.w - 0.5f * q.x * speed * speed);
  float sound = sqrt(gamma * fmax(pressure, 0.0f) / q.x);
  atomic_max(fastest, as_uint(speed + sound));
}
