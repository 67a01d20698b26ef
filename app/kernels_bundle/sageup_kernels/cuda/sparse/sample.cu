// Attends from some sample rows of each head to every block, and notes what each block and its summary contribute.
//
// Whole vectors would take too much room. Each lane of a row keeps one sum of its own channels under random signs,
// and the squares of those four numbers add up to the vector's squared length on average.

// For 8 sample rows and one block.
struct Samples {
  u32 sketches[32];  // two bf16 for each of a row's four lanes: the row's mean of the block's values, and the summary's value
  float2 logs[8];    // log2 of the block's weight, and the score of its mean key
};

INLINE Samples& samples_of(const Call& call, int local_head, int block, int sample) {
  return call.sparse.samples[((i64)local_head * call.block_count() + block) * (call.sparse.sample_rows / 8) + sample / 8];
}

// In the sorted order, so that every kind of query has its share of the samples.
INLINE int sample_row(const Call& call, int sample) { return spread_row(sample, call.sparse.sample_rows, call.q_len); }

constexpr int SKETCH_CHANNELS = HEAD_DIM / 4;  // of one lane, from lane_id() % 4 * SKETCH_CHANNELS on

// The two rows of a thread share their signs.
INLINE float with_sign(float x, int sample, int i) {
  const u32 seed = (sample / 16 * 8 + sample % 8) * 4 + lane_id() % 4, signs = scramble(2 * seed + 1 + i / 16);
  return signs >> i % 16 + 8 & 1 ? -x : x;
}

// The mean of V's channel scales, from each lane's part of them.
INLINE float typical_scale(const float (&scales)[SKETCH_CHANNELS]) {
  float sum = 0;
  UNROLL for (int i = 0; i < SKETCH_CHANNELS; i++) sum += scales[i];
  return quad_sum(sum) / HEAD_DIM;
}

// Sixteen queries, scored against a block in shared memory.
struct QueryTile {
  u32 words[QK_STEPS][4];
  float scales[2];

  INLINE QueryTile(const Call& call, const Work& work, const int (&rows)[2]) {
    quantise_queries(call, work, rows, scales, [&](int step, int r, int half, u32 word) { words[step][2 * half + r] = word; });
  }

  // Adds the products with a block's keys to `s`.
  INLINE void multiply(const PackedKeys& keys, int (&s)[8][4]) const {
    const u32 first = shared_address(keys.pieces[PackedKeys::index(0, lane_id() / 16)]) + lane_id() % 16 * 16;
    UNROLL for (int step = 0; step < QK_STEPS; step++)
      UNROLL for (int j = 0; j < 8; j += 2) {
        u32 b[4];
        load_blocks(b, first + PackedKeys::index(step, j) * sizeof(Pieces));
        UNROLL for (int n = 0; n < 2; n++) multiply_signed(s[j + n], words[step], b[2 * n], b[2 * n + 1]);
      }
  }

  // Calls `visit(i, the key's scales, its scores)` for this thread's 16 keys. The scores still lack the two rows' scales.
  template <class Visit> INLINE void score(const PackedKeys& keys, const Header& header, Visit visit) const {
    int s[8][4] = {};
    multiply(keys, s);
    UNROLL for (int j = 0; j < 8; j++) {
      const KeyPair pair = header.pairs[4 * j + lane_id() % 4];
      UNROLL for (int c = 0; c < 2; c++) {
        const float scores[2] = {s[j][c] * pair.keys[c].k(), s[j][2 + c] * pair.keys[c].k()};
        visit(2 * j + c, pair.keys[c], scores);
      }
    }
  }
};

// The softmax of two rows over one block. All but the bytes are this thread's part of a sum.
struct BlockSoftmax {
  u32 bytes[2][4], counts[2] = {};
  float shift[2];  // added to a score to get the log2 of its probability; the same in all four lanes
  float total[2] = {}, mean_score[2] = {};

  INLINE void of_plain_block(const QueryTile& queries, const Block& block) {
    const GroupScales group = block.header.groups[lane_id() % 4];
    int s[8][4];
    UNROLL for (int i = 0; i < 32; i++) s[i / 4][i % 4] = OffsetScores::ORIGIN_BITS;
    queries.multiply(block.k, s);
    UNROLL for (int r = 0; r < 2; r++) {
      int best = 0;
      u32 sum = -16u * OffsetScores::ORIGIN_BITS;
      UNROLL for (int i = 0; i < 16; i++) best = max(best, s[i / 2][2 * r + i % 2]), sum += s[i / 2][2 * r + i % 2];
      const float scale = queries.scales[r] * group.k;
      shift[r] = __fsub_ru(LOG2_LARGEST_BYTE, lane_max<1, 2>(__fmaf_rd(best - OffsetScores::ORIGIN_BITS, scale, group.v_log2)));
      const float offset = __fmaf_ru(scale, -OffsetScores::ORIGIN, __fadd_ru(group.v_log2, shift[r]));
      UNROLL for (int word = 0; word < 4; word++) {
        float e[4];
        UNROLL for (int i = 0; i < 4; i++) e[i] = exp2_fast(fmaf(OffsetScores::read(s[2 * word + i / 2][2 * r + i % 2]), scale, offset));
        bytes[word / 2][word % 2 * 2 + r] = round_and_count(e, counts[r]);
      }
      total[r] = (int)counts[r] * group.v_inverse, mean_score[r] = (int)sum * scale / BLOCK_KEYS;
    }
  }

  INLINE void of_any_block(const QueryTile& queries, const Block& block, float log_count) {
    float x[2][16], v_inverses[16], top[2] = {LOWEST, LOWEST};
    queries.score(block.k, block.header, [&](int i, KeyScales key, const float (&scores)[2]) {
      const float part = exp2_fast(key.bias - log_count) * (v_inverses[i] = key.v_inverse());
      UNROLL for (int r = 0; r < 2; r++) {
        mean_score[r] = fmaf(part, scores[r], mean_score[r]);
        top[r] = fmaxf(top[r], x[r][i] = fmaf(scores[r], queries.scales[r], key.bias));
      }
    });
    UNROLL for (int r = 0; r < 2; r++) {
      shift[r] = __fsub_rd(LOG2_LARGEST_BYTE, lane_max<1, 2>(top[r])), mean_score[r] *= queries.scales[r];
      UNROLL for (int word = 0; word < 4; word++) {
        float e[4];
        UNROLL for (int i = 0; i < 4; i++) total[r] = fmaf(e[i] = exp2_fast(x[r][4 * word + i] + shift[r]), v_inverses[4 * word + i], total[r]);
        bytes[word / 2][word % 2 * 2 + r] = round_and_count(e, counts[r]);
      }
    }
  }
};

INLINE u32 bfloat_pair(float low, float high) {
  return __byte_perm(__float_as_uint(low) + 0x8000, __float_as_uint(high) + 0x8000, 0x7632);
}

constexpr int SAMPLE_WARPS = 4, SAMPLE_RUN = 16;

// The largest log_weight of each sample row in one run of blocks.
INLINE float* tops_of(const Call& call, int local_head, int run) {
  return call.sparse.tops + ((i64)local_head * divide_up(call.block_count(), SAMPLE_RUN) + run) * call.sparse.sample_rows;
}

// A warp takes 16 sample rows through a run of blocks. The grid is (groups of SAMPLE_WARPS, runs, heads).
extern "C" __global__ void __launch_bounds__(SAMPLE_WARPS * 32, 3) sample_blocks(const __grid_constant__ Call call) {
  __shared__ Block blocks[2];
  __shared__ Summary summaries[2];
  const Work work(call, blockIdx.z, 0);
  if (is_featureless(call, work.slab - call.first_slab)) return;
  const auto start_block = [&](int index) {
    start_copy<sizeof(Block), SAMPLE_WARPS>(&blocks[index % 2], blocks_of(call, work.slab) + index);
    start_copy<sizeof(Summary), SAMPLE_WARPS>(&summaries[index % 2], summaries_of(call, work.slab) + index);
  };
  const int begin = blockIdx.y * SAMPLE_RUN, end = min(begin + SAMPLE_RUN, call.block_count());
  start_block(begin);
  const int warp = blockIdx.x * SAMPLE_WARPS + threadIdx.x / 32, sample = warp * 16 + lane_id() / 4, t = lane_id() % 4;
  const QueryTile queries(call, work, {sample_row(call, sample), sample_row(call, sample + 8)});
  float signed_scales[SKETCH_CHANNELS], sum_of_scales = 0, run_top[2] = {LOWEST, LOWEST};
  load_floats(call.surveys[work.slab].v_scale + t * SKETCH_CHANNELS, signed_scales);
  // Sketches are in units of the typical scale. As in softmax.cuh, P·V is read as a float 2^-149 times its value.
  const float per_unit = 1.f / typical_scale(signed_scales);
  UNROLL for (int i = 0; i < SKETCH_CHANNELS; i++) sum_of_scales += signed_scales[i] = with_sign(signed_scales[i] * per_unit, sample, i) * 0x1p100f;

  for (int index = begin; index < end; index++) {
    finish_copies();
    if (index + 1 < end) start_block(index + 1);
    const Block& block = blocks[index % 2];
    const Summary& summary = summaries[index % 2];
    const float log_count = fmaxf(summary.log_count, LOWEST);
    BlockSoftmax p;
    if (__all_sync(~0u, block.header.groups[0].kind == PLAIN)) p.of_plain_block(queries, block);
    else p.of_any_block(queries, block, log_count);

    float sketch[2] = {}, summary_sketch = 0;
    UNROLL for (int n = 0; n < V_GROUPS; n++) {
      u32 b[4];
      int product[4] = {};
      load_blocks(b, shared_address(block.v.pieces[n]) + lane_id() * 16);
      UNROLL for (int step = 0; step < 2; step++) multiply_unsigned(product, p.bytes[step], b[2 * step], b[2 * step + 1]);
      UNROLL for (int i = 0; i < 4; i++) sketch[i / 2] = fmaf(__int_as_float(product[i]), signed_scales[i % 2 * V_GROUPS + n], sketch[i / 2]);
    }
    UNROLL for (int from = 0; from < SKETCH_CHANNELS; from += 4) {
      float values[4];
      load_floats(summary.scaled_v[from / 4][t], values);
      UNROLL for (int i = 0; i < 4; i++) summary_sketch = fmaf(values[i], signed_scales[from + i], summary_sketch);
    }
    summary_sketch *= 0x1p-100f;

    float gap = 0;
    UNROLL for (int r = 0; r < 2; r++) {
      const float total = quad_sum(p.total[r]), mass = quad_sum((int)p.counts[r]), mean_score = quad_sum(p.mean_score[r]);
      const float log_weight = total > 0 ? __log2f(total) - p.shift[r] : -INFINITE;
      const float own_sketch = __fdividef(sketch[r] * 0x1p49f - mass * (sum_of_scales * (128 * 0x1p-100f)), total);
      Samples& out = samples_of(call, work.local_head, index, sample + 8 * r);
      out.sketches[lane_id()] = total > 0 ? bfloat_pair(own_sketch, summary_sketch) : 0;
      if (t == 0) out.logs[lane_id() / 4] = {log_weight, mean_score};
      run_top[r] = fmaxf(run_top[r], log_weight);
      gap += is_hidden(log_count) ? 0.f : log_weight - log_count - mean_score;
    }
    gap = lane_sum<4, 16>(gap);
    if (lane_id() == 0) gaps_of(call, work.local_head, index)[warp] = gap / 16;
  }
  if (t < 2) tops_of(call, work.local_head, blockIdx.y)[sample + 8 * t] = t ? run_top[1] : run_top[0];
}
