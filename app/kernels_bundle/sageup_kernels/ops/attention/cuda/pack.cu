// Quantises K and V. Two thread blocks, neighbours along x, take one block of keys: the first its K and the second its V.

constexpr int PACK_WARPS = 4, PACK_THREADS = PACK_WARPS * 32;
// As many on a multiprocessor as fit without spilling.
constexpr int PACK_BLOCKS = HEAD_DIM <= 64 ? 6 : HEAD_DIM == 128 ? 4 : HEAD_DIM < 128 ? 3 : 2;

INLINE int pack_warp() { return threadIdx.x / 32; }
INLINE bool packs_keys() { return blockIdx.x % 2 == 0; }
INLINE int pack_item() { return blockIdx.x / 2; }

// 64 keys of a slab, from `first` on, as the caller gave them. Other kinds of rows have the same members.
struct SlabRows {
  const Call& call;
  int slab, first;
  KeyMask mask{call, slab};

  INLINE const Tensor& k() const { return call.k; }
  INLINE const Tensor& v() const { return call.v; }
  INLINE const char* k_row(int key) const { return row(call.k, key); }
  INLINE const char* v_row(int key) const { return row(call.v, key); }
  INLINE float bias(int key) const { return mask.bias(first + key); }

  INLINE const char* row(const Tensor& tensor, int key) const {
    return tensor.at(slab / call.kv_heads, slab % call.kv_heads, min(first + key, call.kv_len - 1));
  }
};

// A thread holds one column of every group of V, for the four keys, out of its warp's 16, whose probabilities its lane will hold.
struct ValuePart {
  float x[4][V_GROUPS];

  static INLINE int key(int i) { return pack_warp() * 16 + i / 2 * 8 + lane_id() % 4 * 2 + i % 2; }

  template <class Rows> INLINE void load(const Rows& rows, const Survey& survey) {
    UNROLL for (int from = 0; from < V_GROUPS; from += V_RUN) {
      const int first = v_channel(lane_id() / 4, from);
      float given[4][V_RUN], means[V_RUN], factors[V_RUN];
      UNROLL for (int i = 0; i < 4; i++) load_channels(rows.v(), rows.v_row(key(i)), first, given[i]);
      load_floats(survey.v_mean + first, means);
      load_floats(survey.v_factor + first, factors);
      UNROLL for (int i = 0; i < 4; i++)
        UNROLL for (int n = 0; n < V_RUN; n++) x[i][from + n] = (given[i][n] - means[n]) * factors[n];
    }
  }

  INLINE float largest(int i) const {
    float top = 0;
    UNROLL for (int n = 0; n < V_GROUPS; n++) top = larger(top, x[i][n]);
    return lane_peak<4, 16>(top);
  }

  // Lane n of the warp holds the inverse scale of the key n after the nearest multiple of 32.
  INLINE void quantise(float inverse, PackedValues& packed) const {
    const int warp = pack_warp();
    float r[4];
    UNROLL for (int i = 0; i < 4; i++) r[i] = __shfl_sync(~0u, inverse, key(i) % 32);
    UNROLL for (int n = 0; n < V_GROUPS; n++)
      packed.pieces[n][warp / 2][warp % 2][lane_id()] = pack_unsigned(
          fmaf(x[0][n], r[0], 128.f), fmaf(x[1][n], r[1], 128.f), fmaf(x[2][n], r[2], 128.f), fmaf(x[3][n], r[3], 128.f));
  }
};

// A sink draws much attention and carries a small value, which a scale shared with larger ones would drown. Its harm
// grows with its share of the attention and with how small it is, and the slower softmax is paid for only then.
INLINE bool is_sink(float draw, float smallness, int kv_len) {
  return smallness > 0 && draw + 3 * smallness > __log2f(kv_len) - 6.5f;
}

// Each key's score with the mean query, in log2 units above the mean key's.
template <class Rows> INLINE void find_draws(const Call& call, const Rows& rows, const Survey& survey, float* draws) {
  const int key = threadIdx.x / 4;
  const char* const own_rows[2] = {rows.k_row(key), rows.k_row(key + 32)};
  float sums[2] = {};
  _Pragma("unroll 1") for (int from = 0; from < QK_DIM; from += 64)  // more at once would spill
    UNROLL for (int step = 0; step < 2 && step < QK_STEPS; step++) {
      const int first = from + 32 * step + lane_id() % 4 * 8;
      float x[8], q_mean[8];
      load_floats(survey.q_mean + min(first, HEAD_DIM - 8), q_mean);
      UNROLL for (int r = 0; r < 2; r++) {
        load_channels(rows.k(), own_rows[r], min(first, HEAD_DIM - 8), x);
        if (HEAD_DIM % 64 == 0 || first < HEAD_DIM) UNROLL for (int i = 0; i < 8; i++) sums[r] = fmaf(x[i], q_mean[i], sums[r]);
      }
    }
  UNROLL for (int r = 0; r < 2; r++)
    if (const float draw = quad_sum(sums[r]) - survey.mean_draw; lane_id() % 4 == 0) draws[key + 32 * r] = draw * call.scale * LOG2E;
  __syncthreads();
}

// Bytes cannot hold the NaN of a visible key or value, so it reaches the result through the slab's queries.
INLINE void pass_on(float poison, float bias, Survey& survey) {
  if (poison != 0.f && !is_hidden(bias)) survey.q_factor[0] = poison;
}

// Also settles the block's kind and returns it. Each warp works that out for itself, with two keys to a lane.
template <class Rows> INLINE int pack_values(const Call& call, const Rows& rows, Survey& survey, int least, Block& block) {
  __shared__ float all_tops[BLOCK_KEYS], draws[BLOCK_KEYS];
  ValuePart values;
  values.load(rows, survey);
  const bool has_draws = survey.has_draws;
  const float biases[2] = {rows.bias(lane_id()), rows.bias(lane_id() + 32)};
  UNROLL for (int i = 0; i < 4; i++)
    if (const float top = values.largest(i); lane_id() < 4) all_tops[ValuePart::key(i)] = top;
  __syncthreads();

  const float tops[2] = {all_tops[lane_id()], all_tops[lane_id() + 32]};
  UNROLL for (int i = 0; i < 2; i++) pass_on(0.f * tops[i], biases[i], survey);
  float group_top = lane_max<8, 16>(lane_max<1, 1>(fmaxf(tops[0], tops[1])));
  // A group's scale is folded into its probabilities, which a much smaller scale than its neighbours' would starve.
  group_top = fmaxf(group_top, lane_max<2, 4>(group_top) * 0.25f);
  int kind = least | (__any_sync(~0u, biases[0] != 0.f || biases[1] != 0.f) ? PER_KEY : PLAIN);
  if (kind < PER_KEY && __any_sync(~0u, 2 * fminf(tops[0], tops[1]) < group_top)) {
    if (has_draws) find_draws(call, rows, survey, draws);
    bool sink = false;
    UNROLL for (int i = 0; i < 2; i++)
      sink |= is_sink(has_draws ? draws[lane_id() + 32 * i] : 0.f, __log2f(group_top) - __log2f(2 * tops[i]), call.kv_len);
    if (__any_sync(~0u, sink)) kind = PER_KEY;
  }

  const bool upper = pack_warp() >= 2;
  const float top = kind < PER_KEY ? group_top : upper ? tops[1] : tops[0], scale = fminf(fmaxf(top * (1.f / 127), 0x1p-12f), 0x1p60f);
  const u32 inverse_bits = __float_as_uint(__fdividef(1.f, scale)) & 0xffff0000u;  // rounded down to bf16, so no byte overflows
  const float inverse = __uint_as_float(inverse_bits), v_log2 = -__log2f(inverse);
  values.quantise(inverse, block.v);
  if (const int key = 32 * upper + lane_id(); pack_warp() % 2 == 0) {
    KeyScales& own = block.header.pairs[key / 2].keys[key % 2];
    own.bias = (upper ? biases[1] : biases[0]) + v_log2;
    ((u16*)&own.pair)[0] = inverse_bits >> 16;
    if (key < 8 && key % 2 == 0) {
      GroupScales& group = block.header.groups[key / 2];
      group.v_log2 = v_log2, group.v_inverse = inverse, group.kind = kind;
    }
  }
  return kind;
}

// Where any key has a bias, each has its own scale. So whatever a hidden key holds stays out of the others'.
template <class Rows> INLINE void pack_keys(const Rows& rows, Survey& survey, int least, Block& block) {
  __shared__ alignas(16) float warp_tops[4][PACK_WARPS];  // of each group of keys
  const int key = pack_warp() * 16 + lane_id() / 4, group = lane_id() / 8;
  RowPart keys[2];
  UNROLL for (int r = 0; r < 2; r++) keys[r].load(rows.k(), rows.k_row(key + 8 * r), survey.k_mean, survey.k_factor);
  float tops[2];
  bool per_key = least >= PER_KEY;
  UNROLL for (int r = 0; r < 2; r++) {
    keys[r].rotate();
    tops[r] = lane_max<1, 2>(keys[r].largest());
    const float bias = rows.bias(key + 8 * r);
    per_key |= bias != 0.f;
    pass_on(keys[r].poison(), bias, survey);
  }
  if (const float top = lane_max<4, 4>(fmaxf(tops[0], tops[1])); lane_id() % 8 == 0) warp_tops[group][pack_warp()] = top;
  per_key = __syncthreads_count(per_key);

  float group_tops[PACK_WARPS];
  load_floats(warp_tops[group], group_tops);
  UNROLL for (int r = 0; r < 2; r++) {
    const float top = per_key ? tops[r] : fmaxf(fmaxf(group_tops[0], group_tops[1]), fmaxf(group_tops[2], group_tops[3]));
    const float scale = bfloat_scale(top);
    keys[r].quantise(scale * 127, [&](int step, int half, u32 word) {
      block.k.pieces[PackedKeys::index(step, 2 * pack_warp() + r)][half][lane_id()] = word;
    });
    if (lane_id() % 4 == 0) ((u16*)&block.header.pairs[key / 2 + 4 * r].keys[key % 2].pair)[1] = __float_as_uint(scale) >> 16;
    if (r == 0 && pack_warp() == 0 && lane_id() % 8 == 0) block.header.groups[group].k = scale;
  }
}

// Packs `rows` as a slab's block number `index`, whose kind is then at least `least`.
template <class Rows> INLINE void pack_block(const Call& call, int slab, const Rows& rows, int least, int index) {
  Survey& survey = call.surveys[slab];
  Block& block = blocks_of(call, slab)[index];
  if (packs_keys()) return pack_keys(rows, survey, least, block);
  const int kind = pack_values(call, rows, survey, least, block);
  if (threadIdx.x == 0 && kind != PLAIN && (index + 1) * BLOCK_KEYS <= call.kv_len) survey.irregular = true;
}

#if !SPARSE
// Slabs vary fastest along x, since heads are neighbours in memory.
extern "C" __global__ void __launch_bounds__(PACK_THREADS, PACK_BLOCKS) pack(const __grid_constant__ Call call) {
  const int slab = call.first_slab + pack_item() % call.slabs, index = pack_item() / call.slabs;
  pack_block(call, slab, SlabRows{call, slab, index * BLOCK_KEYS}, !packs_keys() && call.surveys[slab].peaked ? PEAKED : PLAIN, index);
}
#endif
