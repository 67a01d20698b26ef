// What every kernel shares: the call's description, the packed tile's layout and element access.
// The compiler is given HEAD_DIM, ELEMENT, ALIGNED, ROW_MASK, CAUSAL and the tiling (see variants.py).

typedef unsigned u32;
typedef long long i64;
#define UNROLL _Pragma("unroll")
#define INLINE __device__ __forceinline__
#define INFINITE __int_as_float(0x7f800000)

enum Type { NONE, BOOL, HALF, BFLOAT, FLOAT };
constexpr float LOG2E = 1.44269504f;

struct Tensor {
  const char* data;
  i64 batch, head, row, column;  // strides in bytes
  INLINE const char* at(int b, int h, int r) const { return data + b * batch + h * head + r * row; }
};

// A slab is one K/V head of one batch item. Long calls are run a few slabs at a time, to save memory.
struct Call {
  Tensor q, k, v, mask;
  char* out;  // contiguous (batch, queries, heads, dim)
  char* tiles;
  struct Survey* surveys;
  int heads, kv_heads, q_len, kv_len, first_slab, slabs;
  int key_mask;  // the Type of a mask that is the same for all of a slab's queries
  float scale;
  INLINE int tile_count() const { return (kv_len + KEYS - 1) / KEYS; }
  INLINE int group() const { return heads / kv_heads; }
};

constexpr int QK_STEPS = (HEAD_DIM + 31) / 32, QK_DIM = QK_STEPS * 32;  // a matrix instruction takes 32 bytes of depth
constexpr int PV_STEPS = KEYS / 32, V_GROUPS = HEAD_DIM / 8;
constexpr int HALVES = KEYS / 64;

// Per-channel statistics of one slab.
struct Survey {
  float q_factor[QK_DIM], k_factor[QK_DIM], k_mean[QK_DIM], v_factor[QK_DIM], v_scale[QK_DIM], v_mean[QK_DIM];
};

// The scales of the 16 keys, out of 64, whose scores land in one thread.
struct alignas(16) KeyScales {
  float k, v_log2, v_inverse;
  int biased;  // whether any key of the tile has a bias
};

// Operands are stored as blocks of 8 rows by 16 bytes, which both ldmatrix and wgmma read without bank conflicts.
struct Tile {
  KeyScales scales[2][4];
  float bias[KEYS];                     // from a key mask, in log2 units; minus infinity past the last key
  u32 k[QK_STEPS][KEYS / 8][2][32];     // signed
  u32 v[V_GROUPS][PV_STEPS][2][32];     // unsigned, 128 is zero; row g of group n is channel g * V_GROUPS + n
};

INLINE int lane_id() { return threadIdx.x & 31; }
INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// The assembler moves nothing across this otherwise idle instruction. Left alone, it bunches up the work of one
// unit while the others wait.
INLINE void keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

// The same value, but nothing computed from it earlier is reused.
INLINE u32 opaque(u32 x) { return __shfl_sync(~0u, x, lane_id()); }

INLINE float exp2_fast(float x) {
  asm volatile("ex2.approx.ftz.f32 %0,%0;" : "+f"(x));
  return x;
}

// The largest value among the lanes that differ only in the bits from FIRST to LAST.
template <int FIRST, int LAST> INLINE float lane_max(float x) {
  UNROLL for (int bit = FIRST; bit <= LAST; bit *= 2) x = fmaxf(x, __shfl_xor_sync(~0u, x, bit));
  return x;
}

INLINE float quad_sum(float x) {
  x += __shfl_xor_sync(~0u, x, 1);
  return x + __shfl_xor_sync(~0u, x, 2);
}

// Rounds and saturates four floats into one word. From sm86 on this compiles to two instructions.
#define PACK_BYTES(NAME, TYPE)                                                                              \
  INLINE u32 NAME(float a, float b, float c, float d) {                                                     \
    u32 word;                                                                                               \
    asm("{.reg .b32 high; cvt.pack.sat." TYPE ".s32.b32 high,%4,%3,0; cvt.pack.sat." TYPE                   \
        ".s32.b32 %0,%2,%1,high;}"                                                                          \
        : "=r"(word)                                                                                        \
        : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)), "r"(__float2int_rn(d)));  \
    return word;                                                                                            \
  }
PACK_BYTES(pack_signed, "s8")
PACK_BYTES(pack_unsigned, "u8")

INLINE float half_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0,%1;" : "=f"(x) : "h"(bits));
  return x;
}

INLINE float load_one(int type, const char* at) {
  if (type == FLOAT) return __ldg((const float*)at);
  const unsigned short bits = __ldg((const unsigned short*)at);
  return type == HALF ? half_to_float(bits) : __uint_as_float((u32)bits << 16);
}

// A mask entry as a bias in log2 units. A finite entry stays finite, as it does in PyTorch.
INLINE float load_bias(int type, const char* at) {
  if (type == BOOL) return __ldg(at) ? 0.f : -INFINITE;
  const float x = load_one(type, at);
  return x == -INFINITE ? x : fmaxf(x, -1e38f) * LOG2E;
}

INLINE float key_bias(const Call& call, int slab, int key) {
  if (key >= call.kv_len) return -INFINITE;
  if (call.key_mask == NONE) return 0.f;
  const char* row = call.mask.at(slab / call.kv_heads, slab % call.kv_heads * call.group(), 0);
  return load_bias(call.key_mask, row + key * call.mask.column);
}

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

// Reads N survey values from a multiple of N.
template <int N> INLINE void load_floats(const float* at, float (&x)[N]) {
  struct alignas(N % 4 ? 4 : 16) Floats { float values[N]; };
  const Floats floats = *(const Floats*)at;
  UNROLL for (int i = 0; i < N; i++) x[i] = floats.values[i];
}

INLINE u32 narrow_pair(float low, float high) {
  u32 word;
  if (ELEMENT == HALF) {
    // Rounding may carry a value at the very end of fp16's range past it.
    low = fminf(fmaxf(low, -65504.f), 65504.f), high = fminf(fmaxf(high, -65504.f), 65504.f);
    asm("{.reg .b16 a,b; cvt.rn.f16.f32 a,%1; cvt.rn.f16.f32 b,%2; mov.b32 %0,{a,b};}" : "=r"(word) : "f"(low), "f"(high));
  } else {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0,%2,%1;" : "=r"(word) : "f"(low), "f"(high));
#else
    const auto rounded = [](u32 bits) { return bits + 0x7fff + (bits >> 16 & 1); };
    word = __byte_perm(rounded(__float_as_uint(low)), rounded(__float_as_uint(high)), 0x7632);
#endif
  }
  return word;
}

template <int N> INLINE void store_channels(char* at, const float (&x)[N]) {
  Run<N> run;
  UNROLL for (int i = 0; i < N * ELEMENT_BYTES / 4; i++) {
    if constexpr (ELEMENT == FLOAT) run.words[i] = __float_as_uint(x[i]);
    else run.words[i] = narrow_pair(x[2 * i], x[2 * i + 1]);
  }
  *(Run<N>*)at = run;
}
