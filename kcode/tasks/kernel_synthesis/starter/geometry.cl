// Model-written for kcode: geometry with vector types.

kernel void normalize_packed(global float *normals) {
  size_t i = get_global_id(0);
  vstore3(normalize(vload3(i, normals)), i, normals);
}

kernel void reflect_rays(global float3 *dirs, global const float3 *normals) {
  int i = get_global_id(0);
  float3 n = normals[i];
  dirs[i] -= 2.0f * dot(dirs[i], n) * n;
}

kernel void to_polar(global float2 *points, int n) {
  int i = get_global_id(0);
  if (i < n) {
    float2 p = points[i];
    points[i] = (float2)(length(p), atan2(p.y, p.x));
  }
}

kernel void rotate_by_quaternion(global float3 *points, float4 q) {
  int i = get_global_id(0);
  float3 t = 2.0f * cross(q.xyz, points[i]);
  points[i] += q.w * t + cross(q.xyz, t);
}

kernel void face_normals(global const float3 *vertices, global const uint *indices, global float4 *faces) {
  int f = get_global_id(0);
  float3 a = vertices[indices[3 * f]];
  float3 b = vertices[indices[3 * f + 1]];
  float3 c = vertices[indices[3 * f + 2]];
  float3 n = cross(b - a, c - a);
  faces[f] = (float4)(normalize(n), 0.5f * length(n));
}

kernel void trace_spheres(global const float3 *dirs, constant float4 *spheres, global float *depth, global int *hit, float3 eye, int count) {
  int ray = get_global_id(0);
  float nearest = INFINITY;
  int which = -1;
  for (int s = 0; s < count; s++) {
    float3 offset = eye - spheres[s].xyz;
    float b = dot(offset, dirs[ray]);
    float disc = b * b - dot(offset, offset) + spheres[s].w * spheres[s].w;
    if (disc < 0.0f) {
      continue;
    }
    float t = -b - sqrt(disc);
    if (t > 0.0f && t < nearest) {
      nearest = t;
      which = s;
    }
  }
  depth[ray] = nearest;
  hit[ray] = which;
}

kernel void ray_box(global const float3 *origins, global const float3 *dirs, global float *entry, float3 lo, float3 hi) {
  int i = get_global_id(0);
  float3 t0 = (lo - origins[i]) / dirs[i];
  float3 t1 = (hi - origins[i]) / dirs[i];
  float3 near = fmin(t0, t1);
  float3 far = fmax(t0, t1);
  float enter = fmax(fmax(near.x, near.y), fmax(near.z, 0.0f));
  float leave = fmin(far.x, fmin(far.y, far.z));
  entry[i] = enter <= leave ? enter : -1.0f;
}

kernel void frustum_cull(global const float4 *bounds, constant float4 *planes, global int *visible, global int *count) {
  int i = get_global_id(0);
  float4 centre = (float4)(bounds[i].xyz, 1.0f);
  for (int p = 0; p < 6; p++) {
    if (dot(planes[p], centre) < -bounds[i].w) {
      return;
    }
  }
  visible[atomic_inc(count)] = i;
}

kernel void point_in_polygon(global const float2 *points, constant float2 *polygon, global uchar *inside, int corners) {
  int i = get_global_id(0);
  float2 p = points[i];
  float2 a = polygon[corners - 1];
  bool odd = false;
  for (int k = 0; k < corners; k++) {
    float2 b = polygon[k];
    if ((a.y > p.y) != (b.y > p.y) && p.x < a.x + (p.y - a.y) * (b.x - a.x) / (b.y - a.y)) {
      odd = !odd;
    }
    a = b;
  }
  inside[i] = odd;
}

kernel void cubic_bezier(global const float2 *control, global float2 *curve, int samples) {
  int s = get_global_id(0);
  int c = get_global_id(1);
  global const float2 *p = control + 4 * c;
  float t = (float)s / (samples - 1);
  float u = 1.0f - t;
  curve[c * samples + s] = u * u * u * p[0] + 3.0f * u * t * (u * p[1] + t * p[2]) + t * t * t * p[3];
}

kernel void box_overlap(global const float4 *boxes, global float *iou, int n) {
  int i = get_global_id(0);
  int j = get_global_id(1);
  float4 a = boxes[i];
  float4 b = boxes[j];
  float2 common = fmax(fmin(a.zw, b.zw) - fmax(a.xy, b.xy), 0.0f);
  float2 size_a = a.zw - a.xy;
  float2 size_b = b.zw - b.xy;
  float overlap = common.x * common.y;
  iou[j * n + i] = overlap / (size_a.x * size_a.y + size_b.x * size_b.y - overlap);
}

kernel void skin_vertices(global const float4 *rest, global const uchar *joints, global const float *weights, constant float4 *bones, global float3 *posed, int n) {
  int v = get_global_id(0);
  if (v >= n) {
    return;
  }
  float4 p = rest[v];
  float3 blended = (float3)(0.0f);
  for (int k = 0; k < 4; k++) {
    float w = weights[4 * v + k];
    if (w > 0.0f) {
      constant float4 *m = bones + 3 * joints[4 * v + k];
      blended += w * (float3)(dot(m[0], p), dot(m[1], p), dot(m[2], p));
    }
  }
  posed[v] = blended;
}

kernel void carve_sphere(global float *field, float4 sphere, int n) {
  int x = get_global_id(0);
  int y = get_global_id(1);
  int z = get_global_id(2);
  int voxel = (z * n + y) * n + x;
  float gap = distance((float3)(x, y, z), sphere.xyz) - sphere.w;
  field[voxel] = fmax(field[voxel], -gap);
}

kernel void haversine(global const float2 *places, global float *km, float2 home) {
  int i = get_global_id(0);
  float2 p = radians(places[i]);
  float2 q = radians(home);
  float2 s = sin(0.5f * (p - q));
  float h = s.x * s.x + cos(p.x) * cos(q.x) * s.y * s.y;
  km[i] = 12742.0f * asin(sqrt(fmin(h, 1.0f)));
}
