// Model-written for kcode: stencils.

kernel void forward_difference(global const float *u, global float *du, float dx, int n) {
  int i = get_global_id(0);
  if (i + 1 < n) {
    du[i] = (u[i + 1] - u[i]) / dx;
  }
}

kernel void heat_ring(global const float *u, global float *next, float rate, int n) {
  int i = get_global_id(0);
  next[i] = mix(u[i], 0.5f * (u[(i + 1) % n] + u[(i + n - 1) % n]), rate);
}

kernel void neumann_edges(global float *grid, int width) {
  global float *row = grid + get_global_id(0) * width;
  row[0] = row[1];
  row[width - 1] = row[width - 2];
}

kernel void elementary_automaton(global const uchar *cells, global uchar *next, uint rule) {
  int i = get_global_id(0) + 1;
  int pattern = cells[i - 1] << 2 | cells[i] << 1 | cells[i + 1];
  next[i] = (rule >> pattern) & 1;
}

kernel void jacobi5(global const float *in, global float *out, int nx, int ny) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x < 1 || y < 1 || x >= nx - 1 || y >= ny - 1) {
    return;
  }
  int i = y * nx + x;
  out[i] = 0.25f * (in[i - 1] + in[i + 1] + in[i - nx] + in[i + nx]);
}

kernel void laplacian7(global const float *u, global float *lap, int nx, int ny, float inv_h2) {
  int x = get_global_id(0) + 1;
  int y = get_global_id(1) + 1;
  int z = get_global_id(2) + 1;
  int slab = nx * ny;
  int c = z * slab + y * nx + x;
  float sum = u[c - 1] + u[c + 1] + u[c - nx] + u[c + nx] + u[c - slab] + u[c + slab];
  lap[c] = (sum - 6.0f * u[c]) * inv_h2;
}

kernel void red_black_sor(global float *phi, global const float *rhs, int n, int colour, float omega) {
  int row = get_global_id(1) + 1;
  int col = 2 * get_global_id(0) + 1 + ((row + colour) & 1);
  if (row < n - 1 && col < n - 1) {
    int i = row * n + col;
    float target = (phi[i - 1] + phi[i + 1] + phi[i - n] + phi[i + n] - rhs[i]) / 4.0f;
    phi[i] += omega * (target - phi[i]);
  }
}

kernel void game_of_life(global const uchar *board, global uchar *next, int w, int h) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int alive = board[y * w + x];
  int count = -alive;
  for (int dy = -1; dy <= 1; dy++) {
    for (int dx = -1; dx <= 1; dx++) {
      count += board[((y + dy + h) % h) * w + (x + dx + w) % w];
    }
  }
  next[y * w + x] = count == 3 || (alive && count == 2);
}

kernel void wave_high_order(global const float *now, global float *old, global const float *speed2, constant float *coeff, int radius) {
  int i = get_global_id(0) + radius;
  float lap = coeff[0] * now[i];
  for (int r = 1; r <= radius; r++) {
    lap += coeff[r] * (now[i - r] + now[i + r]);
  }
  old[i] = 2.0f * now[i] - old[i] + speed2[i] * lap;
}

kernel void multigrid_prolong(global const double *coarse, global double *fine) {
  int i = get_global_id(0);
  int j = i >> 1;
  if (i & 1) {
    fine[i] += 0.5 * (coarse[j] + coarse[j + 1]);
  } else {
    fine[i] += coarse[j];
  }
}

kernel void gray_scott(global const float2 *state, global float2 *next, int n, float2 diffusion, float feed, float decay, float dt) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  if (x == 0 || y == 0 || x >= n - 1 || y >= n - 1) {
    return;
  }
  int i = y * n + x;
  float2 c = state[i];
  float2 lap = state[i - 1] + state[i + 1] + state[i - n] + state[i + n] - 4.0f * c;
  float rate = c.x * c.y * c.y;
  float2 reaction = (float2)(feed * (1.0f - c.x) - rate, rate - (feed + decay) * c.y);
  next[i] = c + dt * (diffusion * lap + reaction);
}

kernel void smooth_with_halo(global const float *in, global float *out, local float *tile, int n) {
  int gid = get_global_id(0);
  int t = get_local_id(0) + 1;
  tile[t] = in[min(gid, n - 1)];
  if (t == 1) {
    tile[0] = in[clamp(gid - 1, 0, n - 1)];
  }
  if (t == get_local_size(0)) {
    tile[t + 1] = in[min(gid + 1, n - 1)];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (gid < n) {
    out[gid] = 0.25f * tile[t - 1] + 0.5f * tile[t] + 0.25f * tile[t + 1];
  }
}

kernel void heat_march_z(global const float *in, global float *out, int nx, int ny, int nz, float k) {
  int slab = nx * ny;
  int i = (get_global_id(1) + 1) * nx + get_global_id(0) + 1;
  float below = in[i];
  float centre = in[i + slab];
  for (int z = 1; z < nz - 1; z++) {
    i += slab;
    float above = in[i + slab];
    float ring = in[i - 1] + in[i + 1] + in[i - nx] + in[i + nx];
    out[i] = centre + k * (ring + above + below - 6.0f * centre);
    below = centre;
    centre = above;
  }
}

kernel void fdtd_magnetic(global const float *ez, global float *hx, global float *hy, int nx, float courant) {
  int i = get_global_id(1) * nx + get_global_id(0);
  hx[i] -= courant * (ez[i + nx] - ez[i]);
  hy[i] += courant * (ez[i + 1] - ez[i]);
}
