// Gives each row the number of its nearest anchor, and strings the anchors along a short path.

// A score with an anchor's number in its last byte, so that one maximum finds both.
INLINE float tagged(float score, int anchor) { return __uint_as_float(__byte_perm(__float_as_uint(score), anchor, 0x3214)); }
INLINE u8 tag_of(float score) { return __float_as_uint(score); }

constexpr int LABEL_WARPS = ANCHORS / 32, STRETCH_TILES = STRETCH_ROWS / 16;

typedef char RowTileBytes[16][HEAD_DIM + 16];  // padded against bank conflicts

// A warp's 64 rows, as left operands.
struct Stretch {
  u32 words[STRETCH_TILES][QK_STEPS][4];
  // Its features, for this lane's channels: their sums, and how much they change from row to row.
  float sums[LANE_CHANNELS] = {}, changes[LANE_CHANNELS] = {};

  template <class RowOf> INLINE Stretch(const Side& side, RowTileBytes& staged, RowOf row_of) {
    const ChannelReader<LANE_CHANNELS> reader(side, lane_id() * LANE_CHANNELS);
#if __CUDA_ARCH__ < 1000  // NVRTC 12.8 crashes on this prefetch for sm120
    for (int row = 16 + lane_id() / 4; row < STRETCH_ROWS; row += 8)
      prefetch_quarter(side.tensor, side.first_row + row_of(row) * side.tensor.row, lane_id() % 4);
#endif
    float last[LANE_CHANNELS];
    UNROLL for (int tile = 0; tile < STRETCH_TILES; tile++) {
      float x[16][LANE_CHANNELS];
      reader.read_together(side, row_of(16 * tile + lane_id() % 16), x);
      __syncwarp();
      UNROLL for (int r = 0; r < 16; r++) {
        UNROLL for (int i = 0; i < LANE_CHANNELS; i++) {
          if (tile || r) changes[i] += fabsf(x[r][i] - last[i]);
          sums[i] += last[i] = x[r][i];
        }
        if constexpr (LANE_CHANNELS == 4) ((u32*)staged[r])[lane_id()] = pack_signed(x[r][0], x[r][1], x[r][2], x[r][3]);
        else ((u16*)staged[r])[lane_id()] = pack_signed(x[r][0], x[r][1], 0, 0);
      }
      __syncwarp();
      UNROLL for (int step = 0; step < QK_STEPS; step++)
        load_blocks(words[tile][step], shared_address(&staged[lane_id() % 16][32 * step + lane_id() / 16 * 16]));
    }
  }

  // Writes the 64 labels, and returns the sum of the best scores.
  INLINE float label(const Grouping& grouping, u8* labels) const {
    float best[STRETCH_TILES][2], sum = 0;
    UNROLL for (int tile = 0; tile < STRETCH_TILES; tile++) best[tile][0] = best[tile][1] = LOWEST;
    _Pragma("unroll 2") for (int group = 0; group < ANCHORS / 8; group++) {
      const int first = 8 * group + lane_id() % 4 * 2;
      const float4 terms = __ldg((const float4*)&grouping.terms[first]);
      const float scales[2] = {terms.x, terms.z};
      const float biases[2] = {fmaf(terms.x, -OffsetScores::ORIGIN, terms.y), fmaf(terms.z, -OffsetScores::ORIGIN, terms.w)};
      int s[STRETCH_TILES][4];
      UNROLL for (int step = 0; step < QK_STEPS; step++) {
        const uint2 b = __ldg(&grouping.pulls[group][step][lane_id()]);
        UNROLL for (int tile = 0; tile < STRETCH_TILES; tile++) {
          if (step == 0) UNROLL for (int i = 0; i < 4; i++) s[tile][i] = OffsetScores::ORIGIN_BITS;
          multiply_signed(s[tile], words[tile][step], b.x, b.y);
        }
      }
      UNROLL for (int tile = 0; tile < STRETCH_TILES; tile++)
        UNROLL for (int i = 0; i < 4; i++) {
          const float score = fmaf(OffsetScores::read(s[tile][i]), scales[i % 2], biases[i % 2]);
          best[tile][i / 2] = fmaxf(best[tile][i / 2], tagged(score, first + i % 2));
        }
    }
    UNROLL for (int r = 0; r < 2 * STRETCH_TILES; r++) {
      const float score = lane_max<1, 2>(best[r / 2][r % 2]);
      if (lane_id() % 4 == r % 4) labels[8 * r + lane_id() / 4] = tag_of(score);
      sum += score;
    }
    return lane_sum<4, 16>(sum);
  }
};

// The grid is (sides, TRIAL_ROWS / 128), with two warps to a thread block.
extern "C" __global__ void __launch_bounds__(64, 8) label_trial_rows(const __grid_constant__ Call call) {
  __shared__ alignas(16) RowTileBytes staged[2];
  const Side side(call, blockIdx.x);
  Grouping& grouping = side.grouping();
  const int warp = threadIdx.x / 32, number = blockIdx.y * 2 + warp;
  const Stretch stretch(side, staged[warp], [&](int row) { return spread_row(number * STRETCH_ROWS + row, TRIAL_ROWS, side.length); });
  const float nearness = stretch.label(grouping, grouping.trial_labels + number * STRETCH_ROWS);
  if (lane_id() == 0) grouping.nearness[number] = nearness;
}

// The largest of a warp's floats.
INLINE float warp_max(float x) {
#if __CUDA_ARCH__ >= 800
  const auto flipped = [](int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; };  // so that the bits sort as the floats do
  return __int_as_float(flipped(__reduce_max_sync(~0u, flipped(__float_as_int(x)))));
#else
  return lane_max<1, 16>(x);
#endif
}

// From each anchor to the nearest that is still free. One thread for each anchor.
INLINE void string_anchors(Grouping& grouping, uint4 (&places)[ANCHORS][QK_STEPS * 2]) {
  __shared__ alignas(16) float nearest[2][LABEL_WARPS];
  const int own = threadIdx.x;
  int pull[QK_STEPS * 2][4];
  UNROLL for (int i = 0; i < QK_STEPS * 4; i++) {
    const uint2 words = grouping.pulls[own / 8][i / 4][own % 8 * 4 + i % 4];
    pull[i / 4 * 2][i % 4] = words.x, pull[i / 4 * 2 + 1][i % 4] = words.y;
  }
  start_copy<sizeof(places), LABEL_WARPS>(places, grouping.places);
  const AnchorTerms terms = grouping.terms[own];
  finish_copies();
  float score = -terms.bias;  // the path starts farthest out
  int own_step = -1;
  for (int step = 0; step < ANCHORS; step++) {
    // Whatever the data holds, a free anchor beats a taken one.
    const float warp_best = warp_max(tagged(own_step < 0 ? fminf(fmaxf(score, -1e38f), 1e38f) : LOWEST, own));
    if (lane_id() == 0) nearest[step % 2][own / 32] = warp_best;
    __syncthreads();
    float bests[LABEL_WARPS];
    load_floats(nearest[step % 2], bests);
    UNROLL for (int half = LABEL_WARPS / 2; half; half /= 2)
      UNROLL for (int i = 0; i < half; i++) bests[i] = fmaxf(bests[i], bests[i + half]);
    const int current = tag_of(bests[0]);
    if (current == own) own_step = step;
    int sums[4] = {};
    UNROLL for (int i = 0; i < QK_STEPS * 2; i++) {
      const uint4 place = places[current][i];
      UNROLL for (int n = 0; n < 4; n++) sums[n] = __dp4a((int)(&place.x)[n], pull[i][n], sums[n]);
    }
    score = fmaf(sums[0] + sums[1] + sums[2] + sums[3], terms.scale, terms.bias);
  }
  grouping.steps[own] = own_step;
}

// The grid is (sides, 1 + groups of LABEL_WARPS stretches). The path takes long and little room, so it is found meanwhile.
extern "C" __global__ void __launch_bounds__(LABEL_WARPS * 32, 2) label_rows(const __grid_constant__ Call call) {
  __shared__ union {
    uint4 places[ANCHORS][QK_STEPS * 2];
    RowTileBytes staged[LABEL_WARPS];
  } shared;
  const Side side(call, blockIdx.x);
  if (is_featureless(call, side.local_slab)) return;
  if (blockIdx.y == 0) return string_anchors(side.grouping(), shared.places);
  const int warp = threadIdx.x / 32, number = (blockIdx.y - 1) * LABEL_WARPS + warp;
  if (number >= side.stretch_count()) return;
  // A short last stretch repeats its rows, so that its features stay like the others'.
  const int first = number * STRETCH_ROWS, rows = min(STRETCH_ROWS, side.length - first);
  const Stretch stretch(side, shared.staged[warp], [&](int row) { return first + (rows == STRETCH_ROWS ? row : row % rows); });
  float* features = side.stretch(number) + lane_id() * LANE_CHANNELS;
  UNROLL for (int i = 0; i < LANE_CHANNELS; i++) features[i] = stretch.sums[i], features[HEAD_DIM + i] = stretch.changes[i];
  stretch.label(side.grouping(), side.labels() + first);
}
