// Packs the sorted keys, and makes a summary of each block: one key that stands for all 64 where they are skipped.

struct alignas(16) Summary {
  u32 k[HEAD_DIM * ELEMENT_BYTES / 4], v[HEAD_DIM * ELEMENT_BYTES / 4];  // the means, in the inputs' type
  // Centred and scaled as the values are before they are rounded. Four lanes' runs of channels lie side by side.
  float scaled_v[HEAD_DIM / 16][4][4];
  float log_count;  // log2 of how many keys it stands for, each weighted by its bias
  float bias;       // what its score is raised by where it stands in
};

INLINE Summary* summaries_of(const Call& call, int slab) { return call.sparse.summaries + (i64)(slab - call.first_slab) * call.block_count(); }

// What each summary's score is raised by where blocks are ranked, in whole tiles.
INLINE float* reaches_of(const Call& call, int slab) { return call.sparse.reaches + (i64)(slab - call.first_slab) * call.summary_tiles() * KEYS; }

// A block's gap is how far, in log2, its true weight lies above that of its mean key. Each sample warp writes its mean.
INLINE float* gaps_of(const Call& call, int local_head, int block) {
  return call.sparse.gaps + ((i64)local_head * call.block_count() + block) * (call.sparse.sample_rows / 16);
}

INLINE bool has_foreign_keys(const Call& call, int local_slab, int block) {
  return block * BLOCK_KEYS < __ldg(&call.sparse.groupings[local_slab].foreign_rows);
}

// One block of the sorted keys, numbered from 0.
struct SortedRows : SlabRows {
  const int* keys;
  INLINE const char* row(const Tensor& tensor, int i) const { return SlabRows::row(tensor, keys[i]); }
  INLINE float bias(int i) const { return SlabRows::bias(keys[i]); }
};

// Averages what was just packed, K or V. Each warp takes 16 keys.
INLINE void summarise(const SortedRows& rows, Summary& summary) {
  __shared__ float parts[PACK_WARPS][HEAD_DIM];
  const float biases[2] = {rows.bias(lane_id()), rows.bias(lane_id() + 32)};
  const float top = lane_max<1, 16>(fmaxf(fmaxf(biases[0], biases[1]), LOWEST));
  const float counts[2] = {exp2_fast(biases[0] - top), exp2_fast(biases[1] - top)}, count = lane_sum<1, 16>(counts[0] + counts[1]);
  const bool of_keys = packs_keys();
  if (of_keys && threadIdx.x == 0) summary.log_count = top + __log2f(count);

  const Tensor tensor = of_keys ? rows.k() : rows.v();
  const char* first_row = rows.SlabRows::row(tensor, 0);
  float sums[LANE_CHANNELS] = {};
  UNROLL for (int i = 0; i < 16; i++) {
    const int lane = pack_warp() % 2 * 16 + i;
    const float weight = __shfl_sync(~0u, pack_warp() < 2 ? counts[0] : counts[1], lane);
    float x[LANE_CHANNELS];
    load_channels(tensor, first_row + min(rows.keys[16 * pack_warp() + i], rows.call.kv_len - 1) * tensor.row, lane_id() * LANE_CHANNELS, x);
    if (weight > 0) UNROLL for (int n = 0; n < LANE_CHANNELS; n++) sums[n] = fmaf(x[n], weight, sums[n]);
  }
  UNROLL for (int n = 0; n < LANE_CHANNELS; n++) parts[pack_warp()][lane_id() * LANE_CHANNELS + n] = sums[n];
  __syncthreads();

  const int channel = threadIdx.x * 2;
  if (channel >= HEAD_DIM) return;
  const Survey& survey = rows.call.surveys[rows.slab];
  float means[2] = {};
  UNROLL for (int n = 0; n < 2; n++) {
    UNROLL for (int warp = 0; warp < PACK_WARPS; warp++) means[n] += parts[warp][channel + n];
    means[n] = __fdividef(means[n], fmaxf(count, 1.f));
    const int c = channel + n;
    if (!of_keys) summary.scaled_v[c % (HEAD_DIM / 4) / 4][c / (HEAD_DIM / 4)][c % 4] = (means[n] - survey.v_mean[c]) * survey.v_factor[c];
  }
  store_channels((char*)(of_keys ? summary.k : summary.v) + channel * ELEMENT_BYTES, means);
}

// The grid is (blocks, slabs, 2).
extern "C" __global__ void __launch_bounds__(PACK_THREADS, PACK_BLOCKS) pack_sorted(const __grid_constant__ Call call) {
  __shared__ int keys[BLOCK_KEYS];
  const int slab = call.first_slab + blockIdx.y, place = blockIdx.x * BLOCK_KEYS + threadIdx.x;
  if (threadIdx.x < BLOCK_KEYS) keys[threadIdx.x] = place < call.kv_len ? order_of(call, blockIdx.y)[place] : place;
  __syncthreads();
  const SortedRows rows{{call, slab}, keys};
  pack_block(call, slab, rows, 0, PLAIN, blockIdx.x);
  if (!is_featureless(call, blockIdx.y)) summarise(rows, summaries_of(call, slab)[blockIdx.x]);
}

// The summaries of a slab, as keys.
struct SummaryRows {
  const Summary* summaries;
  int count;
  INLINE Tensor k() const { return {(const char*)summaries->k, 0, 0, sizeof(Summary), ELEMENT_BYTES}; }
  INLINE Tensor v() const { return {(const char*)summaries->v, 0, 0, sizeof(Summary), ELEMENT_BYTES}; }
  INLINE const char* row(const Tensor& tensor, int block) const { return tensor.at(0, 0, min(block, count - 1)); }
  INLINE float bias(int block) const { return block < count ? summaries[block].bias : -INFINITE; }
};

// Runs after the sample rows have measured the gaps. The grid is (blocks of summaries, slabs, 2).
extern "C" __global__ void __launch_bounds__(PACK_THREADS, PACK_BLOCKS) pack_summaries(const __grid_constant__ Call call) {
  const int slab = call.first_slab + blockIdx.y, first = blockIdx.x * BLOCK_KEYS, block = first + threadIdx.x;
  if (is_featureless(call, blockIdx.y)) return;
  Summary* summaries = summaries_of(call, slab);
  const bool sets_bias = !packs_keys() && threadIdx.x < BLOCK_KEYS;  // the biases are packed with V
  if (sets_bias && block < call.block_count()) {
    float gap = 0;
    for (int head = 0; head < call.group(); head++)
      _Pragma("unroll 8") for (int first_warp = 0; first_warp < call.sparse.sample_rows / 16; first_warp += 4) {
        float gaps[4];
        load_floats(gaps_of(call, blockIdx.y * call.group() + head, block) + first_warp, gaps);
        gap += gaps[0] + gaps[1] + gaps[2] + gaps[3];
      }
    gap = fmaxf(gap / (call.sparse.sample_rows / 16 * call.group()), 0.f);
    Summary& summary = summaries[block];
    // The queries that skip a block are those that see little in it, so half of the mean gap serves them best.
    summary.bias = summary.log_count + gap / 2;
    // For normal scores this root is their standard deviation within the block. Its best keys lie well above its mean.
    const float reach = 2.5f * fmaxf(sqrtf(2 * LOG2E * gap), gap);
    // Foreign keys are kept anyway, and their wide reach would make all other blocks look like nothing.
    reaches_of(call, slab)[block] = summary.log_count + (has_foreign_keys(call, blockIdx.y, block) ? 0.f : reach);
  } else if (sets_bias) {
    reaches_of(call, slab)[block] = -INFINITE;
  }
  __syncthreads();
  pack_block(call, slab, SummaryRows{summaries, call.block_count()}, first, SUMMARIES, call.block_count() + blockIdx.x);
}
