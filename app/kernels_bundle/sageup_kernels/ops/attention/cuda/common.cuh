// What every attention kernel shares: the call's description, the layout of packed keys, and element access.
// The compiler is given HEAD_DIM, ELEMENT, ALIGNED, ROW_MASK, CAUSAL, SPARSE and the tiling (see variants.py).

constexpr float LOG2E = 1.44269504f;

struct Tensor {
  const char* data;
  i64 batch, head, row, column;  // strides in bytes
  INLINE const char* at(int b, int h, int r) const { return data + b * batch + h * head + r * row; }
};

constexpr int QK_STEPS = (HEAD_DIM + 31) / 32, QK_DIM = QK_STEPS * 32;  // a matrix instruction takes 32 bytes of depth
constexpr int PV_STEPS = KEYS / 32, V_GROUPS = HEAD_DIM / 8;
// Keys are stored in blocks. The attention loop works on a tile of one or two blocks at a time, its halves.
constexpr int BLOCK_KEYS = 64, HALVES = KEYS / BLOCK_KEYS;
constexpr int BAND_ROWS = WARPS * 16;  // a band is the queries that go through the tiles together

// What a sparse call works out before it attends. sparse_workspace.py makes room for the arrays.
struct Sparsity {
  // For the whole call.
  int* orders;
  struct Findings* findings;
  // For one round of sorting.
  struct Grouping* groupings;
  float* stretches;
  struct Label* labels;
  u32* half_sorted;
  // For one round of attending, in the same memory.
  struct Summary* summaries;
  struct Columns* columns;
  struct Samples* samples;
  float *gaps, *tops;
  struct Curve* curves;
  u8* levels;
  u32* choices;
  unsigned long long* tiles_used;  // for each head of each batch item; may be null
  int longest;                     // of the two lengths, rounded up to a multiple of 512
  int sample_rows;                 // of each head; a power of two from 128 up
  int forced_blocks;               // how many a band keeps, or 0 to keep what the error budget needs
  float budget;                    // the relative error that skipping may add to a head
};

// A slab is one K/V head of one batch item. Long calls are run in rounds of a few slabs, to save memory.
struct Call {
  Tensor q, k, v, mask;
  char* out;  // contiguous (batch, queries, heads, dim)
  struct Block* blocks;
  struct Survey* surveys;
  int heads, kv_heads, q_len, kv_len, first_slab, slabs;
  int key_mask;  // the Type of a mask that is the same for all of a slab's queries
  float scale;
#if SPARSE
  Sparsity sparse;
#endif
  INLINE int group() const { return heads / kv_heads; }
  INLINE int band_count() const { return divide_up(q_len, BAND_ROWS); }
  INLINE int tile_count() const { return divide_up(kv_len, KEYS); }
  INLINE int block_count() const { return tile_count() * HALVES; }
  // In a sparse call each slab's blocks are followed by their summaries, packed like keys.
  INLINE int summary_tiles() const { return SPARSE ? divide_up(block_count(), KEYS) : 0; }
  INLINE int slab_blocks() const { return block_count() + summary_tiles() * HALVES; }
};

// Per-channel statistics of one slab.
struct alignas(16) Survey {
  float q_factor[QK_DIM], q_mean[QK_DIM], k_factor[QK_DIM], k_mean[QK_DIM];
  float v_factor[QK_DIM], v_scale[QK_DIM], v_mean[QK_DIM];
  float q_to_bytes[QK_DIM], k_to_bytes[QK_DIM];  // for grouping: a centred channel times this fills a byte
  float v_typical;       // the mean of the channels' spreads
  float mean_draw;       // the mean key times the mean query
  int has_draws;         // whether the mean query tells the keys apart
  int peaked;            // whether the slab's blocks are at least PEAKED
  int irregular;         // whether any whole block is other than PLAIN
};

// Which form of the softmax a block needs, from the fastest on. A tile takes the slower of its halves' forms.
enum BlockKind {
  PLAIN = 0,      // no key has a bias, and groups of keys share their scales
  PEAKED = 1,     // the same, but beside the strong keys many weak ones round to zero, and still add up
  PER_KEY = 3,    // each key has its own bias and scales
  SUMMARIES = 7,  // the same, and each key stands for a block
};

// The scales of the 16 keys of a block whose scores land in one thread.
struct alignas(16) GroupScales {
  float k, v_log2, v_inverse;
  int kind;  // of the whole block
};

// The same for one key. Every block has these too, since a plain one may share a tile with another kind.
struct KeyScales {
  float bias;  // in log2 units, with that of V's scale added; minus infinity for a hidden key
  u32 pair;    // two bf16
  INLINE float k() const { return __uint_as_float(pair & 0xffff0000u); }
  INLINE float v_inverse() const { return __uint_as_float(pair << 16); }
};
struct alignas(16) KeyPair { KeyScales keys[2]; };

struct alignas(128) Header {
  GroupScales groups[4];
  KeyPair pairs[BLOCK_KEYS / 2];
};
constexpr int HEADER_BYTES = sizeof(Header::groups) + sizeof(Header::pairs);

// Operands are stored in pieces of 8 rows by 16 bytes, which both ldmatrix and wgmma read without bank conflicts.
typedef u32 Pieces[2][32];  // 8 rows by 32 bytes
struct PackedKeys {         // signed
  Pieces pieces[QK_STEPS * 8];
  // wgmma needs the groups of 8 keys evenly spaced across both halves of a tile.
  static constexpr INLINE int index(int step, int group) { return WGMMA ? group * QK_STEPS + step : step * 8 + group; }
};
struct PackedValues {  // unsigned, 128 is zero
  Pieces pieces[V_GROUPS][2];
};

// Which channel stands where in V. Lane t of a row ends up with columns 2 * t and 2 * t + 1 of each group. The four lanes
// take turns with runs of channels, so that together they read and write whole sectors of memory.
constexpr int V_RUN = V_GROUPS % 8 ? V_GROUPS & -V_GROUPS : 8;  // so many groups hold neighbouring channels in one column
constexpr int OUT_RUN = V_RUN < 8 ? 2 * V_RUN : 8;              // and a lane has so many neighbouring channels

// A lane's values are numbered run by run, each run of its first column before that of its second.
INLINE int channel_of_value(int t, int number) { return (number / OUT_RUN * 4 + t) * OUT_RUN + number % OUT_RUN; }
INLINE int v_channel(int column, int group) {
  return channel_of_value(column / 2, (group / V_RUN * 2 + column % 2) * V_RUN + group % V_RUN);
}

struct Block {
  Header header;
  PackedKeys k;
  PackedValues v;
};

// In shared memory.
struct Tile {
  PackedKeys k[HALVES];
  PackedValues v[HALVES];
  Header headers[HALVES];
  INLINE int kind() const { return headers[0].groups[0].kind | headers[HALVES - 1].groups[0].kind; }
};

INLINE Block* blocks_of(const Call& call, int slab) { return call.blocks + (i64)(slab - call.first_slab) * call.slab_blocks(); }

// For an address that went through shared memory, where the compiler lost track of it.
INLINE const char* in_global_memory(const char* address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

// The same value, but nothing computed from it earlier is reused.
INLINE u32 opaque(u32 x) { return __shfl_sync(~0u, x, lane_id()); }
INLINE const char* opaque(const char* x) { return (const char*)__shfl_sync(~0u, (i64)x, lane_id()); }

INLINE float quad_sum(float x) { return lane_sum<1, 2>(x); }

// Row `sample` of `count`, a power of two, that are evenly spread, with jitter so that no period in the data is missed.
INLINE int spread_row(int sample, int count, int length) {
  const int spare_bits = __clz(count) + 1;
  return __umulhi(sample << spare_bits | scramble(sample) << 8 >> 32 - spare_bits, length);
}

// A mask entry as a bias in log2 units. A finite entry stays finite, as it does in PyTorch.
INLINE float load_bias(int type, const char* at) {
  if (type == BOOL) return __ldg(at) ? 0.f : -INFINITE;
  const float x = load_one(type, at);
  return x == -INFINITE ? x : fmaxf(x, -1e38f) * LOG2E;
}

// The biases of one slab's keys.
struct KeyMask {
  const Call& call;
  const char* row;

  INLINE KeyMask(const Call& call, int slab) : call(call), row(call.mask.at(slab / call.kv_heads, slab % call.kv_heads * call.group(), 0)) {}

  INLINE float bias(int key) const {
    if (key >= call.kv_len) return -INFINITE;
    return call.key_mask == NONE ? 0.f : load_bias(call.key_mask, row + key * call.mask.column);
  }
};

// A key that no score can bring back. Whatever it holds must stay out of means and samples.
INLINE bool is_hidden(float bias) { return bias < -1e4f; }

constexpr int ELEMENT_BYTES = ELEMENT == FLOAT ? 4 : 2;

// N elements that are moved in the widest pieces that divide them.
template <int N> struct alignas(N * ELEMENT_BYTES % 16 ? N * ELEMENT_BYTES & -(N * ELEMENT_BYTES) : 16) Run {
  u32 words[N * ELEMENT_BYTES / 4];
};

// Reads N channels from `first`, which is a multiple of N.
template <int N> INLINE void load_channels(const Tensor& tensor, const char* row, int first, float (&x)[N]) {
  if constexpr (ALIGNED && N % 2 == 0) {
    const Run<N> run = *(const Run<N>*)(row + first * ELEMENT_BYTES);
    UNROLL for (int i = 0; i < N; i++) {
      const u32 word = run.words[i * ELEMENT_BYTES / 4];
      if (ELEMENT == FLOAT) x[i] = __uint_as_float(word);
      else if (ELEMENT == HALF) x[i] = half_to_float(i % 2 ? word >> 16 : word);
      else x[i] = __uint_as_float(i % 2 ? word & 0xffff0000u : word << 16);
    }
  } else {
    UNROLL for (int i = 0; i < N; i++) x[i] = load_one(ELEMENT, row + (first + i) * tensor.column);
  }
}

// Starts a row on its way into the L2 cache. With SHARERS threads to a row, `part` says which of them this is.
template <int SHARERS = 1> INLINE void prefetch_row(const Tensor& tensor, const char* row, int part = 0) {
  constexpr int LINE = 128 / ELEMENT_BYTES;
  UNROLL for (int first = 0; first < HEAD_DIM; first += SHARERS * LINE)
    if (const int channel = first + part * LINE; channel < HEAD_DIM)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + channel * (ALIGNED ? ELEMENT_BYTES : tensor.column)));
}

// Reads N survey values from a multiple of N.
template <int N> INLINE void load_floats(const float* at, float (&x)[N]) {
  struct alignas(N % 4 ? 4 : 16) Floats { float values[N]; };
  const Floats floats = *(const Floats*)at;
  UNROLL for (int i = 0; i < N; i++) x[i] = floats.values[i];
}

INLINE u32 narrow_pair(float low, float high) {
  // Rounding may carry a value at the very end of fp16's range past it. A NaN stays.
  const auto in_range = [](float x) { return ELEMENT == HALF && fabsf(x) > 65504.f ? copysignf(65504.f, x) : x; };
  return pack_pair<ELEMENT>(in_range(low), in_range(high));
}

template <int N> INLINE void store_channels(char* at, const float (&x)[N]) {
  Run<N> run;
  UNROLL for (int i = 0; i < N * ELEMENT_BYTES / 4; i++) {
    if constexpr (ELEMENT == FLOAT) run.words[i] = __float_as_uint(x[i]);
    else run.words[i] = narrow_pair(x[2 * i], x[2 * i + 1]);
  }
  *(Run<N>*)at = run;
}

// Each of the COPIERS warps takes one stretch of the BYTES, which keeps the offsets small.
template <int BYTES, int COPIERS = WARPS> INLINE void start_copy(const void* to, const void* from) {
  constexpr int STRETCH = divide_up(BYTES, COPIERS * 512) * 512;
  const u32 first = threadIdx.x / 32 * STRETCH + lane_id() * 16, target = shared_address(to) + first;
  const char* source = (const char*)from + first;
  UNROLL for (int i = 0; i < STRETCH; i += 512)
    if (STRETCH * COPIERS == BYTES || first + i < BYTES) start_piece(target + i, source + i);
}
