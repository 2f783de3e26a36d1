// Model-written for kcode: n-body and particles.

kernel void kick_drift(global float4 *pos, global float4 *vel, global const float4 *acc, float dt) {
  int i = get_global_id(0);
  vel[i] += acc[i] * dt;
  pos[i] += vel[i] * dt;
}

kernel void wrap_periodic(global float *coord, float box) {
  int i = get_global_id(0);
  coord[i] -= box * floor(coord[i] / box);
}

kernel void kinetic_energy(global const float4 *vel, global const float *mass, global float *energy) {
  int i = get_global_id(0);
  float3 v = vel[i].xyz;
  energy[i] = 0.5f * mass[i] * dot(v, v);
}

kernel void limit_speed(global float2 *vel, float top_speed) {
  int i = get_global_id(0);
  float speed = length(vel[i]);
  if (speed > top_speed) {
    vel[i] *= top_speed / speed;
  }
}

kernel void bounce_floor(global float *height, global float *speed, float restitution) {
  int i = get_global_id(0);
  if (height[i] >= 0.0f) {
    return;
  }
  height[i] = -height[i];
  speed[i] = restitution * fabs(speed[i]);
}

kernel void gravity_all_pairs(global const float4 *bodies, global float4 *acc, int n, float softening) {
  int i = get_global_id(0);
  float3 p = bodies[i].xyz;
  float3 a = (float3)(0.0f);
  for (int j = 0; j < n; j++) {
    float3 d = bodies[j].xyz - p;
    float inv = rsqrt(dot(d, d) + softening);
    a += d * (bodies[j].w * inv * inv * inv);
  }
  acc[i] = (float4)(a, 0.0f);
}

kernel void coulomb_tiled(global const float4 *charges, global float *potential, local float4 *tile, int n) {
  int gid = get_global_id(0);
  int lid = get_local_id(0);
  int size = get_local_size(0);
  float3 p = charges[gid].xyz;
  float phi = 0.0f;
  for (int base = 0; base < n; base += size) {
    tile[lid] = charges[base + lid];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < size; k++) {
      if (base + k != gid) {
        phi += tile[k].w / distance(p, tile[k].xyz);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  potential[gid] = phi;
}

kernel void lennard_jones(global const float3 *pos, global const int *neighbours, global const int *counts, global float3 *force, int n, float box, float cutoff2) {
  int i = get_global_id(0);
  if (i >= n) {
    return;
  }
  float3 f = (float3)(0.0f);
  for (int k = 0; k < counts[i]; k++) {
    float3 d = pos[i] - pos[neighbours[k * n + i]];
    d -= box * rint(d / box);
    float r2 = dot(d, d);
    if (r2 < cutoff2) {
      float inv2 = 1.0f / r2;
      float inv6 = inv2 * inv2 * inv2;
      f += d * (24.0f * inv2 * inv6 * (2.0f * inv6 - 1.0f));
    }
  }
  force[i] = f;
}

kernel void build_neighbour_list(global const float4 *pos, global int *list, global int *counts, int n, int capacity, float radius) {
  int i = get_global_id(0);
  int found = 0;
  for (int j = 0; j < n && found < capacity; j++) {
    if (j != i && fast_distance(pos[i].xyz, pos[j].xyz) < radius) {
      list[i * capacity + found++] = j;
    }
  }
  counts[i] = found;
}

kernel void boris_push(global float3 *vel, global const float3 *electric, global const float3 *magnetic, float half_step) {
  int i = get_global_id(0);
  float3 kick = half_step * electric[i];
  float3 t = half_step * magnetic[i];
  float3 s = 2.0f * t / (1.0f + dot(t, t));
  float3 v = vel[i] + kick;
  v += cross(v + cross(v, t), s);
  vel[i] = v + kick;
}

kernel void solve_kepler(global const double *mean_anomaly, global const double *eccentricity, global double *anomaly) {
  int i = get_global_id(0);
  double e = eccentricity[i];
  double x = mean_anomaly[i];
  double step;
  int tries = 0;
  do {
    step = (x - e * sin(x) - mean_anomaly[i]) / (1.0 - e * cos(x));
    x -= step;
  } while (fabs(step) > 1e-12 && ++tries < 50);
  anomaly[i] = x;
}

kernel void barnes_hut_walk(global const float4 *nodes, global const float *sizes, global const int2 *links, global const float3 *pos, global float3 *acc, float theta) {
  int i = get_global_id(0);
  float3 total = (float3)(0.0f);
  int node = 0;
  while (node >= 0) {
    float3 d = nodes[node].xyz - pos[i];
    float r = sqrt(dot(d, d) + 1e-6f);
    int child = links[node].x;
    if (child < 0 || sizes[node] < theta * r) {
      total += nodes[node].w * d / (r * r * r);
      node = links[node].y;
    } else {
      node = child;
    }
  }
  acc[i] = total;
}

kernel void project_springs(global float3 *pos, global const int2 *springs, global const float *rest, float stiffness) {
  int s = get_global_id(0);
  int2 ends = springs[s];
  float3 d = pos[ends.y] - pos[ends.x];
  float3 fix = normalize(d) * (0.5f * stiffness * (length(d) - rest[s]));
  pos[ends.x] += fix;
  pos[ends.y] -= fix;
}

kernel void flock(global const float4 *boids, global float2 *steer, int n, float sight, float3 gains) {
  int i = get_global_id(0);
  float4 me = boids[i];
  float4 mean = (float4)(0.0f);
  float2 avoid = (float2)(0.0f);
  int seen = 0;
  for (int j = 0; j < n; j++) {
    float4 rel = boids[j] - me;
    float r = length(rel.xy);
    if (r == 0.0f || r > sight) {
      continue;
    }
    mean += rel;
    avoid -= rel.xy / (r * r);
    seen++;
  }
  mean /= (float)max(seen, 1);
  steer[i] = gains.x * mean.xy + gains.y * mean.zw + gains.z * avoid;
}
