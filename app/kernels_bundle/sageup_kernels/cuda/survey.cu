// Finds each channel's mean and spread from a sample of rows. Any values would give the same attention in exact
// arithmetic, and each group of keys gets a scale of its own on top, so a poor sample costs precision only.

constexpr int SAMPLES = 256, SURVEY_THREADS = 256, SURVEY_ROWS = SURVEY_THREADS / V_GROUPS;
// What rounds away beside a peak matters where the scores are spread out, and a tile is a good part of all the keys.
constexpr float PEAKED_VARIANCE = 1.5f, PEAKED_DRAW_VARIANCE = 0.1f;
constexpr int MOST_PEAKED_KEYS = 2048;
constexpr float BYTES_A_DEVIATION = 28;

INLINE int sampled_row(int sample, int length) { return length <= SAMPLES ? sample : spread_row(sample, SAMPLES, length); }

// One thread block for each slab; threadIdx.y picks Q, K or V.
extern "C" __global__ void __launch_bounds__(3 * SURVEY_THREADS) survey(const __grid_constant__ Call call) {
  __shared__ float partial[3][SURVEY_ROWS][HEAD_DIM], counts[3][SURVEY_ROWS];
  __shared__ float means[3][HEAD_DIM], spreads[3][HEAD_DIM];
  const int slab = blockIdx.x, which = threadIdx.y, lane_row = threadIdx.x / V_GROUPS, first = threadIdx.x % V_GROUPS * 8;
  const bool is_q = which == 0, reads = lane_row < SURVEY_ROWS, masked = !is_q && call.key_mask != NONE;
  const Tensor& tensor = is_q ? call.q : which == 1 ? call.k : call.v;
  const int length = is_q ? call.q_len : call.kv_len, group = is_q ? call.group() : 1;
  const int batch = slab / call.kv_heads, first_head = slab % call.kv_heads * group;

  constexpr int AT_ONCE = ELEMENT == FLOAT || !ALIGNED ? 2 : 4;
  float sums[2][8] = {}, count = 0;
  const int samples = reads ? min(length, SAMPLES) : 0;
  _Pragma("unroll 1") for (int from = lane_row; from < samples; from += AT_ONCE * SURVEY_ROWS) {
    float x[AT_ONCE][8];
    bool counted[AT_ONCE];
    UNROLL for (int n = 0; n < AT_ONCE; n++) {
      const int sample = from + n * SURVEY_ROWS;
      counted[n] = sample < samples && (!masked || !is_hidden(key_bias(call, slab, sampled_row(sample, length))));
    }
    UNROLL for (int n = 0; n < AT_ONCE; n++) {
      const int sample = min(from + n * SURVEY_ROWS, samples - 1), head = first_head + __umulhi(sample * 0x9e3779b1u, group);
      load_channels(tensor, tensor.at(batch, head, sampled_row(sample, length)), first, x[n]);
    }
    UNROLL for (int n = 0; n < AT_ONCE; n++)
      if (counted[n]) {
        count++;
        UNROLL for (int i = 0; i < 8; i++) sums[0][i] += x[n][i], sums[1][i] = fmaf(x[n][i], x[n][i], sums[1][i]);
      }
  }

  const int channel = threadIdx.x;
  float moments[2] = {};
  UNROLL for (int power = 0; power < 2; power++) {
    if (reads) {
      UNROLL for (int i = 0; i < 8; i++) partial[which][lane_row][first + i] = sums[power][i];
      if (first == 0) counts[which][lane_row] = count;
    }
    __syncthreads();
    if (channel < HEAD_DIM) {
      float total = 0;
      _Pragma("unroll 8") for (int r = 0; r < SURVEY_ROWS; r++)
        moments[power] += partial[which][r][channel], total += counts[which][r];
      moments[power] /= fmaxf(total, 1.f);
    }
    __syncthreads();
  }
  if (channel < HEAD_DIM) {
    // Q keeps its mean, so it counts as spread. Elsewhere a little of it stays, to stand above rounding noise.
    const float variance = is_q ? moments[1] : moments[1] - 0.99998f * moments[0] * moments[0];
    means[which][channel] = moments[0];
    spreads[which][channel] = sqrtf(fminf(fmaxf(variance, 1e-24f), 1e36f));
  }
  __syncthreads();
  if (channel >= QK_DIM || !is_q) return;

  // A channel's spread, drawn towards the typical one because the sample is small.
  float typical[3] = {}, spread[3];
  UNROLL for (int i = 0; i < 3; i++) {
    UNROLL for (int c = 0; c < HEAD_DIM; c += 32)
      if (c + lane_id() < HEAD_DIM) typical[i] += spreads[i][c + lane_id()] * (1.f / HEAD_DIM);
    typical[i] = lane_sum<1, 16>(typical[i]);
    const float relative = spreads[i][min(channel, HEAD_DIM - 1)] / typical[i];
    spread[i] = sqrtf(relative * relative + (i == 2 ? 0.5f : 0.125f));
  }
  float score_variance = 0, draw_variance = 0;  // over the keys: with any query, and with the mean one
  UNROLL for (int c = 0; c < HEAD_DIM; c += 32)
    if (const int own = c + lane_id(); own < HEAD_DIM) {
      const float k = spreads[1][own] * call.scale, score = spreads[0][own] * k, draw = means[0][own] * k;
      score_variance = fmaf(score, score, score_variance), draw_variance = fmaf(draw, draw, draw_variance);
    }
  const bool peaked = lane_sum<1, 16>(score_variance) > PEAKED_VARIANCE | lane_sum<1, 16>(draw_variance) > PEAKED_DRAW_VARIANCE;
  // Moving size between a channel of Q and the same channel of K leaves their product alone, and equal
  // spreads give the least rounding error (as in SmoothQuant). Random signs keep the rotation from
  // gathering an offset that all channels share into one.
  const bool real = channel < HEAD_DIM;
  const float balance = sqrtf(spread[1] / spread[0]) * (scramble(channel + 1) & 256 ? -1.f : 1.f);
  Survey& out = call.surveys[slab];
  out.q_factor[channel] = real ? balance * (LOG2E / ROTATION_GAIN) * call.scale : 0.f;
  out.q_mean[channel] = real ? means[0][channel] : 0.f;
  out.k_factor[channel] = real ? 1.f / balance : 0.f;
  out.k_mean[channel] = real ? means[1][channel] : 0.f;
  out.v_scale[channel] = spread[2] * typical[2];
  out.v_factor[channel] = 1.f / (spread[2] * typical[2]);
  // Taking off a mean that is only the sample's noise would make the smallest values larger.
  const bool offset = real && fabsf(means[2][channel]) > spreads[2][channel] * 3 * rsqrtf(SAMPLES);
  out.v_mean[channel] = offset ? means[2][channel] : 0.f;
  if (SPARSE) {
    const float q_size = spread[0] * typical[0], q_mean = means[0][channel];
    out.q_to_bytes[channel] = BYTES_A_DEVIATION * rsqrtf(q_size * q_size - q_mean * q_mean);
    out.k_to_bytes[channel] = BYTES_A_DEVIATION / (spread[1] * typical[1]);
  }
  if (channel == 0) out.peaked = !SPARSE && call.kv_len <= MOST_PEAKED_KEYS && peaked, out.irregular = false;
}
