// Quantises K and V in one pass over them.
//
// Means and channel scales come from a sample of rows. Any values would give the same attention in exact
// arithmetic, and each group of keys gets a scale of its own on top, so a poor sample costs precision only.

constexpr int SAMPLES = 256, SURVEY_THREADS = 256, SURVEY_ROWS = SURVEY_THREADS / V_GROUPS;

// 24 well-mixed bits.
INLINE u32 scramble(u32 x) {
  x *= 0x9e3779b1u;
  return (x ^ x >> 15) * 0x85ebca6bu >> 8;
}

// Evenly spread, with jitter so that no period in the data is missed.
INLINE int sampled_row(int sample, int length) {
  return length <= SAMPLES ? sample : __umulhi(sample << 24 | scramble(sample), length);
}

// One block for each slab; threadIdx.y picks Q, K or V.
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
      counted[n] = sample < samples && (!masked || key_bias(call, slab, sampled_row(sample, length)) > -1e4f);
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
    UNROLL for (int bit = 1; bit < 32; bit *= 2) typical[i] += __shfl_xor_sync(~0u, typical[i], bit);
    const float relative = spreads[i][min(channel, HEAD_DIM - 1)] / typical[i];
    spread[i] = sqrtf(relative * relative + (i == 2 ? 0.5f : 0.125f));
  }
  // Moving size between a channel of Q and the same channel of K leaves their product alone, and equal
  // spreads give the least rounding error (as in SmoothQuant). Random signs keep the rotation from
  // gathering an offset that all channels share into one.
  const bool real = channel < HEAD_DIM;
  const float balance = sqrtf(spread[1] / spread[0]) * (scramble(channel + 1) & 256 ? -1.f : 1.f);
  Survey& out = call.surveys[slab];
  out.q_factor[channel] = real ? balance * (LOG2E / ROTATION_GAIN) * call.scale : 0.f;
  out.k_factor[channel] = real ? 1.f / balance : 0.f;
  out.k_mean[channel] = real ? means[1][channel] : 0.f;
  out.v_scale[channel] = spread[2] * typical[2];
  out.v_factor[channel] = 1.f / (spread[2] * typical[2]);
  out.v_mean[channel] = real ? means[2][channel] : 0.f;
}

constexpr int PACK_WARPS = KEYS / 16;
typedef float WarpTops[PACK_WARPS][4];

INLINE float half_top(const WarpTops& tops, int half, int owner) {
  float top = 0;
  UNROLL for (int warp = 0; warp < 4; warp++) top = fmaxf(top, tops[half * 4 + warp][owner]);
  return top;
}

// Hidden keys count for nothing in a scale, whatever they hold; what is stored for them is never used.
INLINE void pack_keys(const Call& call, int slab, int first_key, Tile& tile, WarpTops& tops) {
  const int warp = threadIdx.x / 32, g = lane_id() / 4, owner = g / 2;
  const Survey& survey = call.surveys[slab];
  const int key = first_key + warp * 16 + g;
  RowPart rows[2];
  UNROLL for (int r = 0; r < 2; r++) {
    const char* row = call.k.at(slab / call.kv_heads, slab % call.kv_heads, min(key + 8 * r, call.kv_len - 1));
    rows[r].load(call.k, row, survey.k_mean, survey.k_factor);
  }
  float top = 1e-30f;
  bool biased = false;
  UNROLL for (int r = 0; r < 2; r++) {
    const float bias = key_bias(call, slab, key + 8 * r);
    rows[r].rotate();
    if (bias != -INFINITE) top = fmaxf(top, rows[r].largest());
    if (lane_id() % 4 == 0) tile.bias[key + 8 * r - first_key] = bias;
    biased |= bias != 0.f;
  }
  top = lane_max<1, 4>(top);
  if (lane_id() % 8 == 0) tops[warp][owner] = top;
  biased = __syncthreads_or(biased);
  top = half_top(tops, warp / 4, owner);
  UNROLL for (int r = 0; r < 2; r++)
    rows[r].quantise(top, [&](int step, int half, u32 word) { tile.k[step][2 * warp + r][half][lane_id()] = word; });
  if (warp % 4 == 0 && lane_id() % 8 == 0) {
    tile.scales[warp / 4][owner].k = top * (1.f / 127);
    tile.scales[warp / 4][owner].biased = biased;
  }
}

// A thread packs the four keys of its warp's 16 whose probabilities the same lane will hold.
INLINE void pack_values(const Call& call, int slab, int first_key, Tile& tile, WarpTops& tops) {
  const int warp = threadIdx.x / 32, t = lane_id() % 4, first = lane_id() / 4 * V_GROUPS;
  const auto key = [&](int i) { return first_key + warp * 16 + i / 2 * 8 + 2 * t + i % 2; };
  float x[4][V_GROUPS], means[V_GROUPS], factors[V_GROUPS], top = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const char* row = call.v.at(slab / call.kv_heads, slab % call.kv_heads, min(key(i), call.kv_len - 1));
    load_channels(call.v, row, first, x[i]);
  }
  load_floats(call.surveys[slab].v_mean + first, means);
  load_floats(call.surveys[slab].v_factor + first, factors);
  UNROLL for (int i = 0; i < 4; i++) {
    float row_top = 0;
    UNROLL for (int n = 0; n < V_GROUPS; n++) {
      x[i][n] = (x[i][n] - means[n]) * factors[n];
      row_top = fmaxf(row_top, fabsf(x[i][n]));
    }
    if (key_bias(call, slab, key(i)) != -INFINITE) top = fmaxf(top, row_top);
  }
  top = lane_max<4, 16>(top);
  if (lane_id() < 4) tops[warp][t] = top;
  __syncthreads();

  // A group's scale is folded into its probabilities, which a much smaller scale than its neighbours' would starve.
  float tile_top = 0;
  UNROLL for (int half = 0; half < HALVES; half++) tile_top = fmaxf(tile_top, half_top(tops, half, t));
  top = fmaxf(half_top(tops, warp / 4, t), lane_max<1, 2>(tile_top) * 0.25f);
  const float scale = fminf(fmaxf(top * (1.f / 127), 0x1p-12f), 0x1p60f), r = 1.f / scale;
  UNROLL for (int n = 0; n < V_GROUPS; n++)
    tile.v[n][warp / 2][warp % 2][lane_id()] =
        pack_unsigned(fmaf(x[0][n], r, 128.f), fmaf(x[1][n], r, 128.f), fmaf(x[2][n], r, 128.f), fmaf(x[3][n], r, 128.f));
  if (warp % 4 == 0 && lane_id() < 4) {
    tile.scales[warp / 4][t].v_log2 = __log2f(scale);
    tile.scales[warp / 4][t].v_inverse = r;
  }
}

// One block for each tile of K and each tile of V. Slabs vary fastest, since heads are neighbours in memory.
extern "C" __global__ void __launch_bounds__(PACK_WARPS * 32, HEAD_DIM <= 128 ? 2 : 1) pack(const __grid_constant__ Call call) {
  __shared__ WarpTops tops;
  const int slab = blockIdx.x % call.slabs, index = blockIdx.x / call.slabs;
  Tile& tile = ((Tile*)call.tiles)[(i64)slab * call.tile_count() + index];
  if (blockIdx.y == 0) pack_keys(call, call.first_slab + slab, index * KEYS, tile, tops);
  else pack_values(call, call.first_slab + slab, index * KEYS, tile, tops);
}
