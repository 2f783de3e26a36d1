// Model-written for kcode: finance.

kernel void call_payoff(global const float *spot, global float *payoff, float strike) {
  int i = get_global_id(0);
  payoff[i] = fmax(spot[i] - strike, 0.0f);
}

kernel void log_returns(global const double *price, global double *returns, int days) {
  int t = get_global_id(0);
  if (t > 0 && t < days) {
    returns[t - 1] = log(price[t] / price[t - 1]);
  }
}

kernel void compound_balance(global float *balance, global const float *rate, int months) {
  int account = get_global_id(0);
  balance[account] *= pown(1.0f + rate[account] / 12.0f, months);
}

kernel void forward_rates(global const float *discount, global float *forward, float tenor) {
  int i = get_global_id(0);
  float growth = discount[i] / discount[i + 1];
  forward[i] = (growth - 1.0f) / tenor;
}

kernel void black_scholes(global const float *spot, global const float *strike, global const float *years, global float *call, global float *put, float rate, float vol, int n) {
  int i = get_global_id(0);
  if (i >= n) {
    return;
  }
  float spread = vol * sqrt(years[i]);
  float present = strike[i] * exp(-rate * years[i]);
  float d1 = log(spot[i] / present) / spread + 0.5f * spread;
  float d2 = d1 - spread;
  float n1 = 0.5f * erfc(-d1 * M_SQRT1_2_F);
  float n2 = 0.5f * erfc(-d2 * M_SQRT1_2_F);
  call[i] = spot[i] * n1 - present * n2;
  put[i] = call[i] - spot[i] + present;
}

kernel void american_put_tree(global const float2 *options, global float *price, local float *value, float up, float p, float discount) {
  int j = get_local_id(0);
  int steps = get_local_size(0) - 1;
  float2 option = options[get_group_id(0)];
  value[j] = fmax(option.y - option.x * pown(up, 2 * j - steps), 0.0f);
  for (int t = steps - 1; t >= 0; t--) {
    barrier(CLK_LOCAL_MEM_FENCE);
    float hold = j <= t ? discount * mix(value[j], value[j + 1], p) : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    value[j] = fmax(hold, option.y - option.x * pown(up, 2 * j - t));
  }
  if (j == 0) {
    price[get_group_id(0)] = value[0];
  }
}

kernel void asian_knock_out(global const float *normals, global float *payoff, float spot, float strike, float ceiling, float drift, float vol, int steps) {
  int path = get_global_id(0);
  float sum = 0.0f;
  for (int t = 0; t < steps; t++) {
    spot *= exp(drift + vol * normals[path * steps + t]);
    if (spot >= ceiling) {
      payoff[path] = 0.0f;
      return;
    }
    sum += spot;
  }
  payoff[path] = fdim(sum / steps, strike);
}

kernel void max_drawdown(global const float *equity, global float *worst, int days, int funds) {
  int fund = get_global_id(0);
  float peak = equity[fund];
  float loss = 0.0f;
  for (int d = 1; d < days; d++) {
    float value = equity[d * funds + fund];
    peak = fmax(peak, value);
    loss = fmax(loss, 1.0f - value / peak);
  }
  worst[fund] = loss;
}

kernel void internal_rate(global const float *flows, global float *irr, int periods) {
  int id = get_global_id(0);
  float lo = -0.9f;
  float hi = 10.0f;
  for (int iter = 0; iter < 32; iter++) {
    float mid = 0.5f * (lo + hi);
    float npv = 0.0f;
    for (int t = periods - 1; t >= 0; t--) {
      npv = npv / (1.0f + mid) + flows[id * periods + t];
    }
    if (npv > 0.0f) {
      lo = mid;
    } else {
      hi = mid;
    }
  }
  irr[id] = lo;
}

kernel void progressive_tax(global const float *income, global float *tax, constant float2 *brackets, int count) {
  int i = get_global_id(0);
  float left = income[i];
  float owed = 0.0f;
  while (count--) {
    if (left > brackets[count].x) {
      owed += (left - brackets[count].x) * brackets[count].y;
      left = brackets[count].x;
    }
  }
  tax[i] = owed;
}

kernel void heston_step(global float2 *state, global const float2 *noise, float rate, float kappa, float theta, float xi, float rho, float dt) {
  int i = get_global_id(0);
  float2 z = noise[i];
  float variance = fmax(state[i].y, 0.0f);
  float shock = sqrt(variance * dt);
  float correlated = rho * z.x + sqrt(1.0f - rho * rho) * z.y;
  state[i].x *= exp((rate - 0.5f * variance) * dt + shock * z.x);
  state[i].y += kappa * (theta - variance) * dt + xi * shock * correlated;
}

kernel void ticks_to_candles(global const float *price, global const float *volume, global const int *starts, global float4 *candles, global float *vwap) {
  int bar = get_global_id(0);
  float first = price[starts[bar]];
  float4 candle = (float4)(first);
  float traded = 0.0f;
  float turnover = 0.0f;
  for (int t = starts[bar]; t < starts[bar + 1]; t++) {
    candle.y = fmax(candle.y, price[t]);
    candle.z = fmin(candle.z, price[t]);
    candle.w = price[t];
    traded += volume[t];
    turnover += volume[t] * price[t];
  }
  candles[bar] = candle;
  vwap[bar] = traded > 0.0f ? turnover / traded : first;
}

kernel void accrual_fraction(global const int *days, global const uchar *convention, global float *fraction) {
  int i = get_global_id(0);
  float year;
  switch (convention[i]) {
    case 0:
      year = 360.0f;
      break;
    case 1:
      year = 365.0f;
      break;
    default:
      year = 252.0f;
      break;
  }
  fraction[i] = days[i] / year;
}

kernel void loan_payment(global const float *principal, global float *payment, float rate, int periods) {
  int i = get_global_id(0);
  float annuity = rate == 0.0f ? periods : -expm1(-periods * log1p(rate)) / rate;
  payment[i] = principal[i] / annuity;
}
