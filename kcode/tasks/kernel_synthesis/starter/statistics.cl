// Model-written for kcode: statistics and clustering.

kernel void standardize(global float *x, global const float *mean, global const float *sigma, int features) {
  int i = get_global_id(0);
  int f = i % features;
  x[i] = (x[i] - mean[f]) / sigma[f];
}

kernel void impute_missing(global float *x, float fallback) {
  size_t i = get_global_id(0);
  x[i] = select(x[i], fallback, isnan(x[i]));
}

kernel void box_cox(global double *x, double lambda) {
  int i = get_global_id(0);
  if (lambda == 0.0) {
    x[i] = log(x[i]);
  } else {
    x[i] = (pow(x[i], lambda) - 1.0) / lambda;
  }
}

kernel void poisson_log_likelihood(global const int *counts, global float *out, float rate) {
  int i = get_global_id(0);
  float k = counts[i];
  out[i] = k * log(rate) - rate - lgamma(k + 1.0f);
}

kernel void welford_columns(global const float *data, global float *means, global float *variances, int rows, int cols) {
  int c = get_global_id(0);
  float mean = 0.0f;
  float m2 = 0.0f;
  for (int r = 0; r < rows; r++) {
    float x = data[r * cols + c];
    float delta = x - mean;
    mean += delta / (r + 1);
    m2 += delta * (x - mean);
  }
  means[c] = mean;
  variances[c] = rows > 1 ? m2 / (rows - 1) : 0.0f;
}

kernel void fit_lines(global const float2 *points, global float2 *lines, int count) {
  int series = get_global_id(0);
  global const float2 *p = points + series * count;
  float2 mean = (float2)(0.0f);
  for (int i = 0; i < count; i++) {
    mean += p[i];
  }
  mean /= (float)count;
  float sxx = 0.0f;
  float sxy = 0.0f;
  for (int i = 0; i < count; i++) {
    float2 d = p[i] - mean;
    sxx += d.x * d.x;
    sxy += d.x * d.y;
  }
  float slope = sxx > 0.0f ? sxy / sxx : 0.0f;
  lines[series] = (float2)(slope, mean.y - slope * mean.x);
}

kernel void kmeans_assign(global const float *points, global const float *centres, global int *labels, global int *moved, int dim, int k) {
  int i = get_global_id(0);
  int best = 0;
  float best_dist = FLT_MAX;
  for (int c = 0; c < k; c++) {
    float dist = 0.0f;
    for (int d = 0; d < dim; d++) {
      float diff = points[i * dim + d] - centres[c * dim + d];
      dist += diff * diff;
    }
    if (dist < best_dist) {
      best_dist = dist;
      best = c;
    }
  }
  if (labels[i] != best) {
    labels[i] = best;
    atomic_inc(moved);
  }
}

kernel void row_entropy(global const float *probs, global float *bits, int symbols) {
  int row = get_global_id(0);
  float h = 0.0f;
  for (int s = 0; s < symbols; s++) {
    float p = probs[row * symbols + s];
    if (p > 0.0f) {
      h -= p * log2(p);
    }
  }
  bits[row] = h;
}

kernel void density_estimate(global const float *samples, global float *density, int n, float lo, float spacing, float bandwidth) {
  int g = get_global_id(0);
  float x = lo + g * spacing;
  float sum = 0.0f;
  for (int i = 0; i < n; i++) {
    float u = (x - samples[i]) / bandwidth;
    sum += exp(-0.5f * u * u);
  }
  density[g] = 0.39894228f * sum / (n * bandwidth);
}

kernel void sorted_quantiles(global const float *sorted, constant float *levels, global float *out, int n) {
  int q = get_global_id(0);
  float position = levels[q] * (n - 1);
  int below = (int)position;
  int above = min(below + 1, n - 1);
  out[q] = sorted[below] + (position - below) * (sorted[above] - sorted[below]);
}

kernel void decision_forest(global const float *samples, global const int4 *nodes, global const float *thresholds, global const int *roots, global int *votes, int features, int classes) {
  int s = get_global_id(0);
  int node = roots[get_global_id(1)];
  while (nodes[node].x >= 0) {
    int4 split = nodes[node];
    node = samples[s * features + split.x] <= thresholds[node] ? split.y : split.z;
  }
  atomic_inc(&votes[s * classes + nodes[node].w]);
}

kernel void kalman_update(global float *estimate, global float *variance, global const float *measured, float process, float noise) {
  int i = get_global_id(0);
  float prior = variance[i] + process;
  float gain = prior / (prior + noise);
  estimate[i] += gain * (measured[i] - estimate[i]);
  variance[i] = (1.0f - gain) * prior;
}

kernel void mixture_posterior(global const float *x, constant float4 *components, global float *posterior, local float *joint) {
  int k = get_local_id(0);
  float4 c = components[k];
  float z = (x[get_group_id(0)] - c.x) / c.y;
  joint[k] = c.z / c.y * exp(-0.5f * z * z);
  barrier(CLK_LOCAL_MEM_FENCE);
  float evidence = FLT_MIN;
  for (int j = 0; j < get_local_size(0); j++) {
    evidence += joint[j];
  }
  posterior[get_global_id(0)] = joint[k] / evidence;
}

kernel void covariance_to_correlation(global float *cov, global const float *variance, int n) {
  int i = get_global_id(0);
  int j = get_global_id(1);
  cov[j * n + i] *= rsqrt(variance[i] * variance[j]);
}
