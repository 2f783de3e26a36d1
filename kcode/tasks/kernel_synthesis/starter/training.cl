// Model-written for kcode: activations, losses and optimisers.

kernel void leaky_relu(global float *x, float slope, int n) {
  int i = get_global_id(0);
  if (i < n && x[i] < 0.0f) {
    x[i] *= slope;
  }
}

kernel void gelu(global const float *in, global float *out) {
  int i = get_global_id(0);
  float x = in[i];
  out[i] = 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
}

kernel void tanh_backward(global const float *y, global float *grad) {
  size_t i = get_global_id(0);
  grad[i] *= 1.0f - y[i] * y[i];
}

kernel void swiglu(global const float4 *gate, global float4 *up) {
  int i = get_global_id(0);
  float4 g = gate[i];
  up[i] *= g / (1.0f + native_exp(-g));
}

kernel void soft_threshold(global float *w, float lambda) {
  int i = get_global_id(0);
  w[i] = copysign(fmax(fabs(w[i]) - lambda, 0.0f), w[i]);
}

kernel void sgd_momentum(global float *w, global float *velocity, global const float *grad, float lr, float momentum, int nesterov, int n) {
  for (int i = get_global_id(0); i < n; i += get_global_size(0)) {
    float v = momentum * velocity[i] + grad[i];
    velocity[i] = v;
    w[i] -= lr * (nesterov ? grad[i] + momentum * v : v);
  }
}

kernel void adamw(global float *w, global float *m, global float *v, global const float *grad, float lr, float beta1, float beta2, float decay, int t, int n) {
  int i = get_global_id(0);
  if (i >= n) {
    return;
  }
  float g = grad[i];
  m[i] = beta1 * m[i] + (1.0f - beta1) * g;
  v[i] = beta2 * v[i] + (1.0f - beta2) * g * g;
  float m_hat = m[i] / (1.0f - pown(beta1, t));
  float v_hat = v[i] / (1.0f - pown(beta2, t));
  w[i] -= lr * (m_hat / (sqrt(v_hat) + 1e-8f) + decay * w[i]);
}

kernel void sparse_adagrad(global float *table, global float *history, global const int *rows, global const float *grad, int dim, float lr) {
  int d = get_global_id(0);
  int k = get_global_id(1);
  int i = rows[k] * dim + d;
  float g = grad[k * dim + d];
  history[i] += g * g;
  table[i] -= lr * g * rsqrt(history[i] + 1e-10f);
}

kernel void huber_loss(global const float *predicted, global const float *target, global float *loss, global float *grad, float delta) {
  int i = get_global_id(0);
  float error = predicted[i] - target[i];
  if (fabs(error) <= delta) {
    loss[i] = 0.5f * error * error;
    grad[i] = error;
  } else {
    loss[i] = delta * (fabs(error) - 0.5f * delta);
    grad[i] = delta * sign(error);
  }
}

kernel void cross_entropy_backward(global float *probs, global const int *labels, global float *loss, int classes, float smoothing) {
  int c = get_global_id(0);
  int row = get_global_id(1);
  int i = row * classes + c;
  float target = smoothing / classes;
  if (c == labels[row]) {
    loss[row] = -log(fmax(probs[i], 1e-12f));
    target += 1.0f - smoothing;
  }
  probs[i] -= target;
}

kernel void activate(global float *x, int kind) {
  int i = get_global_id(0);
  float v = x[i];
  switch (kind) {
    case 0:
      v = clamp(v, 0.0f, 6.0f);
      break;
    case 1:
      v = v > 0.0f ? v : expm1(v);
      break;
    case 2:
      v = v > 20.0f ? v : log1p(exp(v));
      break;
    default:
      return;
  }
  x[i] = v;
}

kernel void clip_sample_gradients(global float *grad, int dim, float max_norm) {
  local float squares[64];
  int lane = get_local_id(0);
  global float *g = grad + get_group_id(0) * dim;
  squares[lane] = 0.0f;
  for (int i = lane; i < dim; i += 64) {
    squares[lane] += g[i] * g[i];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  float total = 0.0f;
  for (int k = 0; k < 64; k++) {
    total += squares[k];
  }
  if (total > max_norm * max_norm) {
    float scale = max_norm * rsqrt(total);
    for (int i = lane; i < dim; i += 64) {
      g[i] *= scale;
    }
  }
}

kernel void unscale_gradients(global const float *scaled, global float *grad, global int *overflow, float inverse) {
  int i = get_global_id(0);
  grad[i] = scaled[i] * inverse;
  if (!isfinite(grad[i])) {
    overflow[0] = 1;
  }
}

kernel void triplet_loss(global const float *embeddings, global const int4 *triplets, global float *loss, int dim, float margin) {
  int i = get_global_id(0);
  int4 start = triplets[i] * dim;
  float near = 0.0f;
  float far = 0.0f;
  for (int d = 0; d < dim; d++) {
    float anchor = embeddings[start.x + d];
    float p = anchor - embeddings[start.y + d];
    float q = anchor - embeddings[start.z + d];
    near += p * p;
    far += q * q;
  }
  loss[i] = fmax(sqrt(near) - sqrt(far) + margin, 0.0f);
}
