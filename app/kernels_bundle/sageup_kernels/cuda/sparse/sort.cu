// Turns the labels into an order: foreign rows first, then the rest along the anchors' path, and hidden keys last.
//
// A prompt or a sound track is a run of tokens unlike the picture around it. Samples miss so few rows, and summaries
// made for the picture's queries serve them badly. So such runs are found by their features, and never skipped.

constexpr int SORT_WARPS = 32, SORT_THREADS = SORT_WARPS * 32;

constexpr float ODD = 2.2f, VERY_ODD = 3.2f;
// A picture's means change from place to place. Queries whose means are this close to the average of all have no place in it.
constexpr float PLACELESS = 0.2f;

// A stretch's oddness is the mean square of its features' standard scores, so 1 on average.
INLINE void rate_stretches(const Side& side) {
  constexpr int PARTS = SORT_THREADS / FEATURES;
  __shared__ float2 partial[PARTS][FEATURES];
  __shared__ alignas(16) float centres[FEATURES], weights[FEATURES];
  const int count = side.stretch_count(), feature = threadIdx.x % FEATURES;
  const float origin = side.stretch(0)[feature];
  float sum = 0, squares = 0;
  _Pragma("unroll 32") for (int stretch = threadIdx.x / FEATURES; stretch < count; stretch += PARTS) {
    const float x = side.stretch(stretch)[feature] - origin;
    sum += x, squares = fmaf(x, x, squares);
  }
  partial[threadIdx.x / FEATURES][feature] = {sum, squares};
  __syncthreads();
  sum = squares = 0;
  UNROLL for (int part = 0; part < PARTS; part++) sum += partial[part][feature].x, squares += partial[part][feature].y;
  const float variance = (squares - sum * sum / count) / count;
  const bool varies = threadIdx.x < FEATURES && variance > 1e-6f;
  const int varying = __syncthreads_count(varies);
  if (threadIdx.x < FEATURES) centres[feature] = origin + sum / count, weights[feature] = varies ? 1.f / (variance * varying) : 0.f;
  __syncthreads();
  for (int from = 0; from < count; from += SORT_THREADS / 4) {
    const int stretch = from + threadIdx.x / 4;
    float parts[2] = {};  // of the means, and of the changes
    UNROLL for (int part = 0; part < 2; part++)
      _Pragma("unroll 4") for (int i = 0; i < HEAD_DIM; i += 16) {
        const int first = part * HEAD_DIM + i + lane_id() % 4 * 4;
        float x[4];
        load_floats(side.stretch(min(stretch, count - 1)) + first, x);
        UNROLL for (int n = 0; n < 4; n++) x[n] -= centres[first + n], parts[part] = fmaf(x[n] * x[n], weights[first + n], parts[part]);
      }
    const float of_means = quad_sum(parts[0]);
    float oddness = of_means + quad_sum(parts[1]);
    if (!side.is_keys && varying && of_means < PLACELESS) oddness = fmaxf(oddness, (ODD + VERY_ODD) / 2);
    if (lane_id() % 4 == 0 && stretch < count) side.stretch(stretch)[FEATURES] = oddness;
  }
  __syncthreads();
}

// One very odd stretch, or two odd ones in a row. Its neighbours may hold the run's ends, so they count too.
INLINE bool is_foreign(const Side& side, int stretch) {
  float oddness[5];
  UNROLL for (int i = 0; i < 5; i++) {
    const int other = stretch + i - 2;
    oddness[i] = other >= 0 && other < side.stretch_count() ? side.stretch(other)[FEATURES] : 0.f;
  }
  bool foreign = false;
  UNROLL for (int i = 1; i < 4; i++) foreign |= oddness[i] > (fmaxf(oddness[i - 1], oddness[i + 1]) > ODD ? ODD : VERY_ODD);
  return foreign;
}

constexpr int FOREIGN_BIN = 0, HIDDEN_BIN = ANCHORS + 1, BINS = ANCHORS + 2;

// A stable counting sort, so the same input gives the same order. Each warp takes one run of rows. The grid is (sides).
extern "C" __global__ void __launch_bounds__(SORT_THREADS) sort_rows(const __grid_constant__ Call call) {
  __shared__ int places[SORT_WARPS][BINS], totals[BINS];
  __shared__ u8 steps[ANCHORS];
  const Side side(call, blockIdx.x);
  if (is_featureless(call, side.local_slab)) {
    for (int row = threadIdx.x; row < side.length; row += SORT_THREADS) order_of(call, side.index)[row] = row;
    return;
  }
  if (threadIdx.x < ANCHORS) steps[threadIdx.x] = side.grouping().steps[threadIdx.x];
  rate_stretches(side);

  const int warp = threadIdx.x / 32, bin = threadIdx.x, run = divide_up(side.stretch_count(), SORT_WARPS);
  // Calls `visit(row, bin)` in the whole warp, after loading for several stretches at once. Rows not of this run have bin -1.
  const auto for_each_row = [&](auto visit) {
    constexpr int AT_ONCE = 8;
    const int end = min((warp + 1) * run * STRETCH_ROWS, side.length);
    for (int stretch = warp * run; stretch * STRETCH_ROWS < end; stretch += AT_ONCE) {
      const int first = stretch * STRETCH_ROWS + lane_id();
      int labels[2 * AT_ONCE];
      UNROLL for (int i = 0; i < 2 * AT_ONCE; i++) labels[i] = __ldg(side.labels() + min(first + 32 * i, end - 1));
      const u32 foreign = __ballot_sync(~0u, is_foreign(side, stretch + lane_id() % AT_ONCE));
      UNROLL for (int i = 0; i < 2 * AT_ONCE; i++) {
        const int row = first + 32 * i;
        visit(row, row >= end ? -1 : side.hides(row) ? HIDDEN_BIN : foreign >> i / 2 & 1 ? FOREIGN_BIN : 1 + steps[labels[i]]);
      }
    }
  };

  for (int i = lane_id(); i < BINS; i += 32) places[warp][i] = 0;
  __syncwarp();
  for_each_row([&](int, int bin) { if (bin >= 0) atomicAdd(&places[warp][bin], 1); });
  __syncthreads();
  if (bin < BINS) {
    int total = 0;
    for (int other = 0; other < SORT_WARPS; other++) total += places[other][bin];
    totals[bin] = total;
    if (bin == FOREIGN_BIN) side.grouping().foreign_rows = total;
  }
  __syncthreads();
  if (bin < BINS) {
    int place = 0;
    _Pragma("unroll 16") for (int before = 0; before < bin; before++) place += totals[before];
    for (int other = 0; other < SORT_WARPS; other++) {
      const int count = places[other][bin];
      places[other][bin] = place, place += count;
    }
  }
  __syncthreads();
  for_each_row([&](int row, int bin) {
    const u32 peers = __match_any_sync(~0u, bin), earlier = peers & (1u << lane_id()) - 1;
    const int place = bin >= 0 ? places[warp][bin] : 0;
    __syncwarp();
    if (bin >= 0) {
      order_of(call, side.index)[place + __popc(earlier)] = row;
      if (!earlier) places[warp][bin] = place + __popc(peers);
    }
    __syncwarp();
  });
}
