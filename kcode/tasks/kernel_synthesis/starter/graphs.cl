// Model-written for kcode: graphs and trees.

kernel void init_distances(global int *dist, int source, int n) {
  int v = get_global_id(0);
  if (v < n) {
    dist[v] = v == source ? 0 : INT_MAX;
  }
}

kernel void count_degrees(global const int2 *edges, global int *degree) {
  int2 e = edges[get_global_id(0)];
  atomic_inc(&degree[e.x]);
  atomic_inc(&degree[e.y]);
}

kernel void find_roots(global const int *parent, global int *root) {
  int v = get_global_id(0);
  int r = v;
  while (parent[r] != r) {
    r = parent[r];
  }
  root[v] = r;
}

kernel void closure_step(global uchar *reach, int n, int via) {
  int to = get_global_id(0);
  int from = get_global_id(1);
  reach[from * n + to] |= reach[from * n + via] & reach[via * n + to];
}

kernel void bfs_expand(global const int *offsets, global const int *adjacent, global const int *frontier, global int *level, global int *next, global int *next_size, int depth) {
  int v = frontier[get_global_id(0)];
  for (int e = offsets[v]; e < offsets[v + 1]; e++) {
    int u = adjacent[e];
    if (atomic_cmpxchg(&level[u], -1, depth + 1) == -1) {
      next[atomic_inc(next_size)] = u;
    }
  }
}

kernel void relax_edges(global const int *src, global const int *dst, global const int *weight, global int *dist, global int *changed, int edges) {
  int e = get_global_id(0);
  if (e >= edges || dist[src[e]] == INT_MAX) {
    return;
  }
  int candidate = dist[src[e]] + weight[e];
  if (atomic_min(&dist[dst[e]], candidate) > candidate) {
    *changed = 1;
  }
}

kernel void floyd_warshall(global float *dist, global int *hop, int n, int k) {
  int j = get_global_id(0);
  int i = get_global_id(1);
  float through = dist[i * n + k] + dist[k * n + j];
  if (through < dist[i * n + j]) {
    dist[i * n + j] = through;
    hop[i * n + j] = hop[i * n + k];
  }
}

kernel void pagerank_pull(global const int *offsets, global const int *sources, global const int *out_degree, global const float *rank, global float *next, float damping, int n) {
  int v = get_global_id(0);
  if (v < n) {
    float incoming = 0.0f;
    for (int e = offsets[v]; e < offsets[v + 1]; e++) {
      int u = sources[e];
      incoming += rank[u] / out_degree[u];
    }
    next[v] = (1.0f - damping) / n + damping * incoming;
  }
}

kernel void list_ranking(global const int2 *links, global int2 *jumped) {
  int i = get_global_id(0);
  int2 link = links[i];
  if (link.x >= 0) {
    link.y += links[link.x].y;
    link.x = links[link.x].x;
  }
  jumped[i] = link;
}

kernel void greedy_colour(global const int *offsets, global const int *adjacent, global const uint *priority, global const int *colour, global int *next) {
  int v = get_global_id(0);
  next[v] = colour[v];
  if (colour[v] >= 0) {
    return;
  }
  ulong used = 0;
  for (int e = offsets[v]; e < offsets[v + 1]; e++) {
    int u = adjacent[e];
    if (colour[u] >= 0) {
      used |= 1ul << colour[u];
    } else if (priority[u] > priority[v] || (priority[u] == priority[v] && u > v)) {
      return;
    }
  }
  int pick = 0;
  while (used & 1) {
    used >>= 1;
    pick++;
  }
  next[v] = pick;
}

kernel void triangles_bitset(global const ulong *adjacency, global const int2 *edges, global uint *total, int words) {
  int2 e = edges[get_global_id(0)];
  uint common = 0;
  for (int w = 0; w < words; w++) {
    common += popcount(adjacency[e.x * words + w] & adjacency[e.y * words + w]);
  }
  if (common) {
    atomic_add(total, common);
  }
}

kernel void lowest_common_ancestor(global const int *parent, global const int *depth, global const int2 *queries, global int *answer) {
  int q = get_global_id(0);
  int a = queries[q].x;
  int b = queries[q].y;
  while (a != b) {
    if (depth[a] > depth[b]) {
      a = parent[a];
    } else {
      b = parent[b];
    }
  }
  answer[q] = a;
}

kernel void force_layout(global const float2 *pos, global const int *offsets, global const int *adjacent, global float2 *next, int n, float ideal, float heat) {
  int v = get_global_id(0);
  float2 p = pos[v];
  float2 push = (float2)(0.0f);
  for (int u = 0; u < n; u++) {
    float2 d = p - pos[u];
    push += d * ideal * ideal / (dot(d, d) + 1e-4f);
  }
  for (int e = offsets[v]; e < offsets[v + 1]; e++) {
    float2 d = pos[adjacent[e]] - p;
    push += d * length(d) / ideal;
  }
  next[v] = p + normalize(push) * fmin(length(push), heat);
}

kernel void viterbi_step(global const float *previous, global const float *transition, global const float *emission, global float *score, global int *back, local float *cache, int states) {
  int s = get_local_id(0);
  int base = get_group_id(0) * states;
  cache[s] = previous[base + s];
  barrier(CLK_LOCAL_MEM_FENCE);
  float best = -INFINITY;
  int from = 0;
  for (int p = 0; p < states; p++) {
    float candidate = cache[p] + transition[p * states + s];
    if (candidate > best) {
      best = candidate;
      from = p;
    }
  }
  score[base + s] = best + log(emission[base + s]);
  back[base + s] = from;
}
