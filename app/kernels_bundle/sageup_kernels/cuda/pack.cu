// Quantises one block of K and V, with four warps for each.

constexpr int PACK_THREADS = 256, PACK_BLOCKS = HEAD_DIM <= 64 ? 3 : HEAD_DIM <= 128 ? 2 : 1;

INLINE int pack_warp() { return threadIdx.x / 32 % 4; }
INLINE bool packs_keys() { return __all_sync(~0u, threadIdx.x < PACK_THREADS / 2); }  // the vote shows that a warp agrees

// The keys of one slab as the caller gave them.
struct SlabRows {
  const Call& call;
  int slab;
  INLINE const Tensor& k() const { return call.k; }
  INLINE const Tensor& v() const { return call.v; }
  INLINE const char* row(const Tensor& tensor, int key) const {
    return tensor.at(slab / call.kv_heads, slab % call.kv_heads, min(key, call.kv_len - 1));
  }
  INLINE float bias(int key) const { return key_bias(call, slab, key); }
};

// A thread block waits for its rows before it can do anything. So it asks for those of the one that will take its place.
INLINE int blocks_ahead() {
  int multiprocessors;
  asm("mov.u32 %0,%%nsmid;" : "=r"(multiprocessors));
  return multiprocessors * PACK_BLOCKS;
}

// Four threads to a key.
INLINE void prefetch_key(const SlabRows& rows, int key) {
  prefetch_quarter(rows.k(), rows.row(rows.k(), key), threadIdx.x % 4);
  prefetch_quarter(rows.v(), rows.row(rows.v(), key), threadIdx.x % 4);
}

// A thread holds a run of channels of the four keys, out of its warp's 16, whose probabilities its lane will hold.
struct ValuePart {
  float x[4][V_GROUPS];

  static INLINE int key(int i) { return pack_warp() * 16 + i / 2 * 8 + lane_id() % 4 * 2 + i % 2; }

  template <class Rows> INLINE void load(const Rows& rows, int first_key, const Survey& survey) {
    const int first = lane_id() / 4 * V_GROUPS;
    float means[V_GROUPS], factors[V_GROUPS];
    UNROLL for (int i = 0; i < 4; i++) load_channels(rows.v(), rows.row(rows.v(), first_key + key(i)), first, x[i]);
    load_floats(survey.v_mean + first, means);
    load_floats(survey.v_factor + first, factors);
    UNROLL for (int i = 0; i < 4; i++)
      UNROLL for (int n = 0; n < V_GROUPS; n++) x[i][n] = (x[i][n] - means[n]) * factors[n];
  }

  INLINE float largest(int i) const {
    float top = 0;
    UNROLL for (int n = 0; n < V_GROUPS; n++) top = fmaxf(top, fabsf(x[i][n]));
    return lane_max<4, 16>(top);
  }

  INLINE void quantise(const float* inverses, PackedValues& packed) const {
    const int warp = pack_warp();
    float r[4];
    UNROLL for (int i = 0; i < 4; i++) r[i] = inverses[key(i)];
    UNROLL for (int n = 0; n < V_GROUPS; n++)
      packed.pieces[n][warp / 2][warp % 2][lane_id()] = pack_unsigned(
          fmaf(x[0][n], r[0], 128.f), fmaf(x[1][n], r[1], 128.f), fmaf(x[2][n], r[2], 128.f), fmaf(x[3][n], r[3], 128.f));
  }
};

// What the warps of one block tell each other, for each key.
struct Findings {
  float draws[BLOCK_KEYS];  // its score with the mean query, in log2 units above the mean key's
  float v_tops[BLOCK_KEYS], v_inverses[BLOCK_KEYS];
  alignas(16) float k_group_tops[4][4];  // for each group of keys, from each warp
  int kind;
};

// A sink draws much attention and carries a small value, which a scale shared with larger ones would drown. Its harm
// grows with its share of the attention and with how small it is, and the slower softmax is paid for only then.
INLINE bool is_sink(float draw, float v_top, float group_top, int kv_len) {
  const float smallness = __log2f(group_top) - __log2f(2 * v_top);
  return smallness > 0 && draw + 3 * smallness > __log2f(kv_len) - 6.5f;
}

// Settles the block's kind, which is at least `least`, and V's scales. Run by one warp, with two keys to a lane.
INLINE void scale_values(const float (&biases)[2], int kv_len, int least, Findings& found) {
  float tops[2];
  UNROLL for (int i = 0; i < 2; i++) tops[i] = biases[i] == -INFINITE ? 0.f : found.v_tops[lane_id() + 32 * i];
  float group_top = lane_max<8, 16>(lane_max<1, 1>(fmaxf(tops[0], tops[1])));
  // A group's scale is folded into its probabilities, which a much smaller scale than its neighbours' would starve.
  group_top = fmaxf(group_top, lane_max<2, 4>(group_top) * 0.25f);
  bool unusual = false;
  UNROLL for (int i = 0; i < 2; i++) unusual |= biases[i] != 0.f || is_sink(found.draws[lane_id() + 32 * i], tops[i], group_top, kv_len);
  const int kind = least | (__any_sync(~0u, unusual) ? PER_KEY : PLAIN);
  UNROLL for (int i = 0; i < 2; i++) {
    const float scale = fminf(fmaxf((kind < PER_KEY ? group_top : tops[i]) * (1.f / 127), 0x1p-12f), 0x1p60f);
    // Cut to bf16, in the direction that keeps every byte in range.
    found.v_inverses[lane_id() + 32 * i] = __uint_as_float(__float_as_uint(__fdividef(1.f, scale)) & 0xffff0000u);
  }
  if (lane_id() == 0) found.kind = kind;
}

template <class Rows> INLINE void pack_values(const Rows& rows, int first_key, const Survey& survey, int kv_len, int least, Findings& found, Block& block) {
  const float biases[2] = {rows.bias(first_key + lane_id()), rows.bias(first_key + lane_id() + 32)};
  ValuePart values;
  values.load(rows, first_key, survey);
  UNROLL for (int i = 0; i < 4; i++)
    if (const float top = values.largest(i); lane_id() < 4) found.v_tops[ValuePart::key(i)] = top;
  meet_all();
  if (__all_sync(~0u, pack_warp() == 0)) scale_values(biases, kv_len, least, found);
  meet_all();
  values.quantise(found.v_inverses, block.v);
  if (pack_warp() < 2) {
    const int key = pack_warp() * 32 + lane_id();
    const float inverse = found.v_inverses[key], v_log2 = -__log2f(inverse);
    KeyScales& own = block.header.pairs[key / 2].keys[key % 2];
    own.bias = (pack_warp() ? biases[1] : biases[0]) + v_log2;
    ((u16*)&own.pair)[0] = __float_as_uint(inverse) >> 16;
    if (key < 8 && key % 2 == 0) {
      GroupScales& group = block.header.groups[key / 2];
      group.v_log2 = v_log2, group.v_inverse = inverse, group.kind = found.kind;
    }
  }
}

// A hidden key makes its block PER_KEY, so whatever it holds stays out of the others' scales.
template <class Rows> INLINE void pack_keys(const Rows& rows, int first_key, const Survey& survey, Findings& found, Block& block) {
  const int key = pack_warp() * 16 + lane_id() / 4, group = lane_id() / 8;
  RowPart keys[2];
  UNROLL for (int r = 0; r < 2; r++)
    keys[r].load(rows.k(), rows.row(rows.k(), first_key + key + 8 * r), survey.k_mean, survey.k_factor);
  UNROLL for (int r = 0; r < 2; r++)
    if (const float draw = keys[r].dot(survey.k_draw); lane_id() % 4 == 0) found.draws[key + 8 * r] = draw;
  meet_all();
  float tops[2];
  UNROLL for (int r = 0; r < 2; r++) keys[r].rotate(), tops[r] = lane_max<1, 2>(keys[r].largest());
  if (const float top = lane_max<4, 4>(fmaxf(tops[0], tops[1])); lane_id() % 8 == 0) found.k_group_tops[group][pack_warp()] = top;
  meet_all();
  float group_tops[4];
  load_floats(found.k_group_tops[group], group_tops);
  UNROLL for (int r = 0; r < 2; r++) {
    const float top = found.kind < PER_KEY ? fmaxf(fmaxf(group_tops[0], group_tops[1]), fmaxf(group_tops[2], group_tops[3])) : tops[r];
    const u32 scale = __float_as_uint(fminf(top, 1e30f) * (1.f / 127)) + 0xffff & 0xffff0000u;  // rounded up to bf16
    keys[r].quantise(__uint_as_float(scale) * 127, [&](int step, int half, u32 word) {
      block.k.pieces[PackedKeys::index(step, 2 * pack_warp() + r)][half][lane_id()] = word;
    });
    if (lane_id() % 4 == 0) ((u16*)&block.header.pairs[key / 2 + 4 * r].keys[key % 2].pair)[1] = scale >> 16;
    if (r == 0 && pack_warp() == 0 && lane_id() % 8 == 0) block.header.groups[group].k = __uint_as_float(scale);
  }
}

// Packs the 64 of `rows` from `first_key` on, and returns the block's kind, which is at least `least`.
template <class Rows> INLINE int pack_block(const Call& call, int slab, const Rows& rows, int first_key, int least, Block& block) {
  __shared__ Findings found;
  if (packs_keys()) pack_keys(rows, first_key, call.surveys[slab], found, block);
  else pack_values(rows, first_key, call.surveys[slab], call.kv_len, least, found, block);
  return found.kind;
}

INLINE void note_kind(const Call& call, int slab, int block, int kind) {
  if (threadIdx.x == 0 && kind != PLAIN && (block + 1) * BLOCK_KEYS <= call.kv_len) call.surveys[slab].irregular = true;
}

#if !SPARSE
// One thread block for each block of keys. Slabs vary fastest, since heads are neighbours in memory.
extern "C" __global__ void __launch_bounds__(PACK_THREADS, PACK_BLOCKS) pack(const __grid_constant__ Call call) {
  const int slab = call.first_slab + blockIdx.x % call.slabs, index = blockIdx.x / call.slabs;
  if (const int later = blockIdx.x + blocks_ahead(); later < gridDim.x)
    prefetch_key({call, call.first_slab + later % call.slabs}, later / call.slabs * BLOCK_KEYS + threadIdx.x / 4);
  const int least = call.surveys[slab].peaked ? PEAKED : PLAIN;
  note_kind(call, slab, index, pack_block(call, slab, SlabRows{call, slab}, index * BLOCK_KEYS, least, blocks_of(call, slab)[index]));
}
#endif
