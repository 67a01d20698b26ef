// Ranks the blocks for each band, finds from the sample rows how far down each head must go, and lists the tiles.

// A level is the log of how much a block matters to a band: of the mean square of its share of the attention.
constexpr int HIDDEN_LEVEL = 0, FOREIGN_LEVEL = 255;
constexpr float LEVELS_AN_OCTAVE = 6.4f;
constexpr int LEVELS_A_CUT = 8, CUTS = 256 / LEVELS_A_CUT;  // the error is measured with the lowest 8, 16, 24... skipped

INLINE u8* levels_of(const Call& call, const Work& work) { return call.sparse.levels + work.band(call) * call.block_count(); }

INLINE bool has_foreign_queries(const Call& call, const Work& work) {
  return work.first_row < call.sparse.groupings[call.slabs + work.local_head].foreign_rows;
}

// Adds up N values across the 8 lanes that hold the same columns, halving at each step what a lane carries.
// Lane 4 * g + t is left with the totals from N / 8 * g on.
template <int N, int BIT = 16> INLINE void sum_across_rows(float* x) {
  const bool upper = lane_id() & BIT;
  UNROLL for (int i = 0; i < N / 2; i++)
    x[i] = (upper ? x[i + N / 2] : x[i]) + __shfl_xor_sync(~0u, upper ? x[i] : x[i + N / 2], BIT);
  if constexpr (BIT > 4) sum_across_rows<N / 2, BIT / 2>(x);
}

// The last keys of one group share a block with the first of the next, whose mean hides them. So a block matters at
// least this share as much as its neighbour.
constexpr float NEIGHBOURS_SHARE = 1.f / 32;

// Goes through the summaries twice: for each row's total, and then for each block's share. The grid is (bands, heads).
extern "C" __global__ void __launch_bounds__(WARPS * 32, 16 / WARPS) rank_blocks(const __grid_constant__ Call call) {
  constexpr int RING = 4 * BLOCK_KEYS;
  __shared__ struct { PackedKeys k; Header header; float reaches[BLOCK_KEYS]; } stages[2];
  __shared__ alignas(8) float partial[WARPS][RING];
  const Work work(call, blockIdx.y, blockIdx.x * BAND_ROWS);
  if (is_featureless(call, work.slab - call.first_slab)) return;
  const int warp = threadIdx.x / 32, row = work.first_row + warp * 16 + lane_id() / 4, count = call.block_count();
  int turn = 0;
  const auto start_summaries = [&](int first) {
    const Block& block = blocks_of(call, work.slab)[count + first / BLOCK_KEYS];
    start_copy<sizeof(PackedKeys)>(&stages[turn].k, &block.k);
    start_copy<HEADER_BYTES>(&stages[turn].header, &block.header);
    start_copy<BLOCK_KEYS * 4>(stages[turn].reaches, reaches_of(call, work.slab) + first);
  };
  start_summaries(0);
  const QueryTile queries(call, work, {row, row + 8});
  finish_copies();
  const auto estimate = [&](int first, float (&x)[2][16]) {
    const auto& stage = stages[turn];
    turn ^= 1;
    start_summaries(first + BLOCK_KEYS < count ? first + BLOCK_KEYS : 0);
    queries.score(stage.k, stage.header, [&](int i, KeyScales, const float (&scores)[2]) {
      UNROLL for (int r = 0; r < 2; r++) x[r][i] = fmaf(scores[r], queries.scales[r], stage.reaches[i / 2 * 8 + lane_id() % 4 * 2 + i % 2]);
    });
  };

  float top[2] = {LOWEST, LOWEST}, total[2] = {}, x[2][16];
  for (int first = 0; first < count; first += BLOCK_KEYS, finish_copies()) {
    estimate(first, x);
    UNROLL for (int r = 0; r < 2; r++) {
      const float before = top[r];
      UNROLL for (int i = 0; i < 16; i++) top[r] = fmaxf(top[r], x[r][i]);
      total[r] *= exp2_fast(before - top[r]);
      UNROLL for (int i = 0; i < 16; i++) total[r] += exp2_fast(x[r][i] - top[r]);
    }
  }
  float shifts[2];
  UNROLL for (int r = 0; r < 2; r++) {
    const float row_top = lane_max<1, 2>(top[r]);
    shifts[r] = -row_top - __log2f(quad_sum(total[r] * exp2_fast(top[r] - row_top)));
  }

  for (int first = 0; first < count; first += BLOCK_KEYS) {
    estimate(first, x);
    float squares[16];
    UNROLL for (int i = 0; i < 16; i++) squares[i] = exp2_fast(fmaf(x[0][i], 2, 2 * shifts[0])) + exp2_fast(fmaf(x[1][i], 2, 2 * shifts[1]));
    sum_across_rows<16>(squares);
    *(float2*)&partial[warp][first % RING + 2 * lane_id()] = {squares[0], squares[1]};
    finish_copies();
    // A block waits for its right neighbour, so the last one here is left for the next turn.
    const int block = first - 1 + threadIdx.x;
    if (block >= 0 && block < (first + BLOCK_KEYS < count ? first + BLOCK_KEYS - 1 : count)) {
      float sums[3] = {};
      UNROLL for (int i = 0; i < 3; i++)
        UNROLL for (int other = 0; other < WARPS; other++) sums[i] += partial[other][min(max(block + i - 1, 0), count - 1) % RING];
      const float worth = fmaxf(sums[1], fmaxf(sums[0], sums[2]) * NEIGHBOURS_SHARE) / BAND_ROWS;
      const int level = fminf(fmaxf(FOREIGN_LEVEL + LEVELS_AN_OCTAVE * __log2f(worth), HIDDEN_LEVEL + 1), FOREIGN_LEVEL - 1);
      const bool hidden = __ldg(reaches_of(call, work.slab) + block) == -INFINITE;
      const bool foreign = has_foreign_keys(call, work.slab - call.first_slab, block);
      levels_of(call, work)[block] = hidden ? HIDDEN_LEVEL : foreign ? FOREIGN_LEVEL : level;
    }
  }
}

// Sums over the 8 sample rows of one warp, in units of the slab's typical value.
struct Curve {
  float errors[CUTS], squares[CUTS];  // each row's squared error at each cut, and the square of that
  float size;                         // each row's squared length
};

INLINE Curve* curves_of(const Call& call, int local_head) { return call.sparse.curves + local_head * (call.sparse.sample_rows / 8); }

constexpr int JUDGE_WARPS = 4;

// A thread block takes 8 sample rows, with four lanes to a row, and its warps share out the blocks. The grid is (curves, heads).
extern "C" __global__ void __launch_bounds__(JUDGE_WARPS * 32) judge_cuts(const __grid_constant__ Call call) {
  // What skipping the blocks of each cut changes in a row's sum of values (x) and of weights (y). Last, the exact sums.
  __shared__ float2 sums[JUDGE_WARPS][CUTS + 1][32];
  const int warp = threadIdx.x / 32, sample = blockIdx.x * 8 + lane_id() / 4, t = lane_id() % 4, count = call.block_count();
  const Work work(call, blockIdx.y, sample_row(call, sample) / BAND_ROWS * BAND_ROWS);
  if (is_featureless(call, work.slab - call.first_slab)) return;
  const Summary* summaries = summaries_of(call, work.slab);
  const u8* levels = levels_of(call, work);

  float top = LOWEST;
  _Pragma("unroll 4") for (int run = t; run * SAMPLE_RUN < count; run += 4) top = fmaxf(top, tops_of(call, work.local_head, run)[sample]);
  top = lane_max<1, 2>(top);
  UNROLL for (int cut = 0; cut < CUTS; cut++) sums[warp][cut][lane_id()] = {};

  float2 exact = {};
  const bool dense = has_foreign_queries(call, work);
  _Pragma("unroll 16") for (int block = warp; block < count; block += JUDGE_WARPS) {
    const Samples& noted = samples_of(call, work.local_head, block, sample);
    const u32 sketches = __ldg(&noted.sketches[lane_id()]);
    const float2 logs = __ldg(&noted.logs[lane_id() / 4]);
    const float weight = exp2_fast(logs.x - top), value = weight * __uint_as_float(sketches << 16);
    const float stand_in = exp2_fast(fminf(logs.y + __ldg(&summaries[block].bias) - top, 40.f));
    const int level = __ldg(levels + block);
    exact.x += value, exact.y += weight;
    const float skipped = !dense && level != FOREIGN_LEVEL;
    float2& change = sums[warp][level / LEVELS_A_CUT][lane_id()];
    change = {fmaf(skipped, stand_in * __uint_as_float(sketches & 0xffff0000u) - value, change.x), fmaf(skipped, stand_in - weight, change.y)};
  }
  sums[warp][CUTS][lane_id()] = exact;
  __syncthreads();
  if (warp) return;

  const auto add = [&](float2& total, int cut) {
    UNROLL for (int other = 0; other < JUDGE_WARPS; other++) total.x += sums[other][cut][lane_id()].x, total.y += sums[other][cut][lane_id()].y;
  };
  const Survey& survey = call.surveys[work.slab];
  float sketch_of_mean = 0, scales[SKETCH_CHANNELS];
  UNROLL for (int i = 0; i < SKETCH_CHANNELS; i++) sketch_of_mean += with_sign(survey.v_mean[t * SKETCH_CHANNELS + i], sample, i);
  load_floats(survey.v_scale + t * SKETCH_CHANNELS, scales);
  float2 running = {};
  add(running, CUTS);
  const float result = running.x / running.y, length = result + sketch_of_mean / typical_scale(scales);
  Curve& curve = curves_of(call, work.local_head)[blockIdx.x];
  if (const float size = lane_sum<1, 16>(length * length); lane_id() == 0) curve.size = size;
  _Pragma("unroll 4") for (int cut = 0; cut < CUTS; cut++) {
    add(running, cut);
    const float off = running.x / running.y - result, error = quad_sum(off * off);
    const float errors = lane_sum<4, 16>(error), squares = lane_sum<4, 16>(error * error);
    if (lane_id() == 0) curve.errors[cut] = errors, curve.squares[cut] = squares;
  }
}

// The lowest level that a head must keep. A warp works it out, with a lane for each cut.
INLINE int lowest_kept_level(const Call& call, int local_head) {
  static_assert(CUTS == 32);
  float errors = 0, squares = 0, size = 0;
  _Pragma("unroll 16") for (int i = 0; i < call.sparse.sample_rows / 8; i++) {
    const Curve& curve = curves_of(call, local_head)[i];
    errors += curve.errors[lane_id()], squares += curve.squares[lane_id()], size += curve.size;
  }
  // Where a few of the sample rows carry the error, the sample says less about the rest. So two standard errors are added.
  const float doubt = 2 * sqrtf(fmaxf(squares - errors * errors / call.sparse.sample_rows, 0.f));
  // The log2 of the squared error at this lane's cut, over the budget.
  const float load = __log2f((errors + doubt) / (size * call.sparse.budget * call.sparse.budget));
  // Rows that miss their one strong key can be too rare for the sample, and still break the budget. Higher cuts show
  // them, so every cut that is over the budget has a say, on the rule that a cut less halves the squared error.
  const float cuts = load <= 0 ? CUTS : fmaxf(lane_id() + 1 - load, 0.f);  // NaN allows none
  return min(max((int)(-lane_max<1, 16>(-cuts) * LEVELS_A_CUT), HIDDEN_LEVEL + 1), FOREIGN_LEVEL);
}

constexpr int LIST_WARPS = 8;

// One warp for each band. The grid is (groups of bands, heads).
extern "C" __global__ void __launch_bounds__(LIST_WARPS * 32) list_tiles(const __grid_constant__ Call call) {
  const Work work(call, blockIdx.y, (blockIdx.x * LIST_WARPS + threadIdx.x / 32) * BAND_ROWS);
  if (work.first_row >= call.q_len) return;
  const int count = call.block_count();
  const u8* levels = levels_of(call, work);
  const bool featureless = is_featureless(call, work.slab - call.first_slab);
  const auto level_of = [&](int block) { return block >= count ? -1 : featureless ? FOREIGN_LEVEL : __ldg(levels + block); };
  const auto count_from = [&](int level) {
    int found = 0;
    _Pragma("unroll 8") for (int first = 0; first < count; first += 32) found += level_of(first + lane_id()) >= level;
    return (int)lane_sum<1, 16>(found);
  };

  const int visible = count_from(HIDDEN_LEVEL + 1);
  int wanted = featureless ? visible : call.sparse.forced_blocks;
  if (!wanted) {
    wanted = count_from(lowest_kept_level(call, work.local_head));
    // Summaries take time and add error, so skipping a few blocks is not worth it.
    if (wanted + 2 * call.summary_tiles() * HALVES + count / 16 >= visible) wanted = visible;
  }
  if (wanted > visible || has_foreign_queries(call, work)) wanted = visible;
  wanted = divide_up(max(wanted, 1), HALVES) * HALVES;

  int last_level = 0;  // of the kept blocks; not all that have it may fit
  for (int bit = 128; bit; bit /= 2)
    if (count_from(last_level + bit) >= wanted) last_level += bit;
  int ties_left = wanted - count_from(last_level + 1);

  const Choice choice(call, work);
  int listed = wanted < visible ? call.summary_tiles() * HALVES : 0;
  for (int i = lane_id(); i < listed; i += 32) choice.blocks()[i] = count + i;
  const u32 earlier = (1u << lane_id()) - 1;
  for (int word = 0; word < choice.bit_words; word++) {
    const int block = 32 * word + lane_id(), level = level_of(block);
    const u32 ties = __ballot_sync(~0u, level == last_level);
    const bool keep = level > last_level || (level == last_level && __popc(ties & earlier) < ties_left);
    const u32 kept = __ballot_sync(~0u, keep);
    if (keep) choice.blocks()[listed + __popc(kept & earlier)] = block;
    if (lane_id() == 0) choice.kept_bits()[word] = kept;
    ties_left -= __popc(ties), listed += __popc(kept);
  }
  if (lane_id() < HALVES) choice.blocks()[listed + lane_id()] = 0;  // the attention loop reads a tile ahead
  if (lane_id() == 0) {
    choice.length() = listed / HALVES;
    if (call.sparse.tiles_used) atomicAdd(call.sparse.tiles_used + work.batch * call.heads + work.head, listed / HALVES);
  }
}
