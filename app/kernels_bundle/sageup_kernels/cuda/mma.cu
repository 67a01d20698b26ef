// Attention on mma.sync, for every card from sm75 on. Each warp owns one row tile.
// A step holds one tile's K and the tile before's V, so that the exponentials of the one and the P·V of the other,
// which need different units, are woven together. The next step's data arrives meanwhile.

constexpr int BLOCK_ROWS = WARPS * 16;
constexpr int HEADER_BYTES = sizeof(Tile) - sizeof(Tile::k) - sizeof(Tile::v);
// P·V is issued in shares between the exponentials; with EARLY_VALUES, one more while the maxima are found.
constexpr int WORDS_A_SHARE = 4, SHARES = WORDS / WORDS_A_SHARE + EARLY_VALUES;
constexpr bool WOVEN = HEAD_DIM <= 160;  // wider heads leave no registers for it

// Touched once a tile, so they leave the registers to the rest.
struct RowStates {
  RowScales scales[WARPS * 32];
  RowSums sums[WARPS * 32];
};

struct Shared {
  Tile stages[STAGES];
  RowStates states;
#if HEAD_DIM > 96
  uint4 queries[QK_STEPS / 2][WARPS * 32];
#endif
};

// A thread's part of the quantised queries. Wide heads have registers for only half of it.
struct Queries {
  Shared& shared;
  uint4 held[QK_STEPS];

  INLINE uint4& operator[](int step) {
#if HEAD_DIM > 96
    if (step < QK_STEPS / 2) return shared.queries[step][threadIdx.x];
#endif
    return held[step];
  }
};

template <bool VALUE> struct Flag { static constexpr bool value = VALUE; };

// d = a · b + c, for 16 rows, 8 columns and a depth of 32.
#if __CUDA_ARCH__ >= 800
#define MULTIPLY(NAME, TYPE)                                                                                  \
  INLINE void NAME(int (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {                                          \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." TYPE "." TYPE ".s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},"    \
        "{%0,%1,%2,%3};"                                                                                      \
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                                      \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                                      \
  }
#else
#define MULTIPLY(NAME, TYPE)                                                                                  \
  INLINE void NAME(int (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {                                          \
    UNROLL for (int i = 0; i < 4; i++)                                                                        \
      asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." TYPE "." TYPE ".s32 {%0,%1},{%2},{%3},{%0,%1};"             \
          : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1));                    \
  }
#endif
MULTIPLY(multiply_signed, "s8")
MULTIPLY(multiply_unsigned, "u8")

// Reads four 128-byte blocks; each lane gives the address of one 16-byte row.
INLINE void load_blocks(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
}

// Copies the BYTES from offset FROM of a tile. Each warp takes one stretch, which keeps the offsets small.
template <int FROM, int BYTES> INLINE void start_copy(u32 stage, const Tile* tile) {
  constexpr int STRETCH = (BYTES + WARPS * 512 - 1) / (WARPS * 512) * 512;
  const u32 first = threadIdx.x / 32 * STRETCH + lane_id() * 16, target = stage + FROM + first;
  const char* source = (const char*)tile + FROM + first;
  UNROLL for (int i = 0; i < STRETCH; i += 512)
    if (STRETCH * WARPS == BYTES || first + i < BYTES) {
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.cg.shared.global [%0],[%1],16;" ::"r"(target + i), "l"(source + i) : "memory");
#else
      *(uint4*)__cvta_shared_to_generic(target + i) = __ldg((const uint4*)(source + i));
#endif
    }
}

INLINE void start_header(u32 stage, const Tile* tile) { start_copy<0, HEADER_BYTES>(stage, tile); }
INLINE void start_keys(u32 stage, const Tile* tile) { start_copy<HEADER_BYTES, sizeof(Tile::k)>(stage, tile); }
INLINE void start_values(u32 stage, const Tile* tile) { start_copy<sizeof(Tile) - sizeof(Tile::v), sizeof(Tile::v)>(stage, tile); }

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

INLINE void score(Scores& s, Queries& queries, const Tile& tile) {
  const u32 k = shared_address(tile.k) + lane_id() * 16;
  UNROLL for (int step = 0; step < QK_STEPS; step++) {
    if (!WOVEN && step % 2 == 0) keep_order();
    const uint4 q = queries[step];
    UNROLL for (int j = 0; j < KEYS / 8; j += 2) {
      u32 b[4];
      load_blocks(b, k + (step * KEYS / 8 + j) * 256);
      UNROLL for (int n = 0; n < 2; n++) {
        if (step == 0) UNROLL for (int i = 0; i < 4; i++) s[j + n][i] = OffsetScores::ORIGIN_BITS;
        multiply_signed(s[j + n], {q.x, q.y, q.z, q.w}, b[2 * n], b[2 * n + 1]);
      }
    }
  }
}

// One tile's P·V, cut into slices of independent instructions, which hide each other's latency.
struct ValueProduct {
  static constexpr int CHAINS = WOVEN ? 4 : 2, SLICES = (V_GROUPS + CHAINS - 1) / CHAINS * PV_STEPS;
  RowTile& rows;
  const Probabilities p;
  const Tile& tile;
  u32 b[CHAINS][4];
  int product[CHAINS][4];

  template <class Action> static INLINE void for_each_group(int slice, Action action) {
    UNROLL for (int chain = 0; chain < CHAINS; chain++)
      if (const int group = slice / PV_STEPS * CHAINS + chain; group < V_GROUPS) action(chain, group);
  }

  INLINE void load(int slice) {
    const u32 v = shared_address(tile.v) + lane_id() * 16;
    for_each_group(slice, [&](int chain, int group) { load_blocks(b[chain], v + (group * PV_STEPS + slice % PV_STEPS) * 256); });
  }

  INLINE void add(int slice) {
    for_each_group(slice, [&](int chain, int group) { rows.add(group, product[chain], p); });
  }

  // Runs the share `part` of `parts`, after load(0). A slice adds up the one before it and loads for the next.
  INLINE void run(int part, int parts) {
    UNROLL for (int slice = 0; slice < SLICES; slice++) {
      if (slice * parts / SLICES != part) continue;
      const int step = slice % PV_STEPS;
      if (step == 0 && slice > 0) add(slice - 1);
      for_each_group(slice, [&](int chain, int) {
        if (step == 0) UNROLL for (int i = 0; i < 4; i++) product[chain][i] = 0;
        multiply_unsigned(product[chain], p.bytes[step], b[chain][step % 2 * 2], b[chain][step % 2 * 2 + 1]);
      });
      if (slice == SLICES - 1) add(slice);
      else if (step % 2) load(slice + 1);
    }
  }

  INLINE void run_whole() {
    load(0);
    constexpr int PARTS = (SLICES + 3) / 4;
    UNROLL for (int part = 0; part < PARTS; part++) run(part, PARTS), keep_order();
  }
};

// An operand must lie in four neighbouring registers. For words carried round a loop the assembler arranges that
// anew at every use, unless they are first computed afresh, here with a zero that it cannot see through.
INLINE Probabilities fresh_copy(Probabilities p, const Call& call) {
  UNROLL for (int i = 0; i < WORDS; i++) p.bytes[i / 4][i % 4] ^= call.kv_len >> 31;
  return p;
}

extern "C" __global__ void __launch_bounds__(WARPS * 32, BLOCKS) attend(const __grid_constant__ Call call) {
  extern __shared__ __align__(128) char shared_bytes[];
  Shared& shared = *(Shared*)shared_bytes;
  const Work work(call, blockIdx.x, BLOCK_ROWS);
  const int row = work.first_row + threadIdx.x / 32 * 16;
  const int tiles = CAUSAL ? min(call.tile_count(), (work.first_row + BLOCK_ROWS + KEYS - 1) / KEYS) : call.tile_count();
  const int plain_tiles = ROW_MASK != NONE ? 0 : (CAUSAL ? min(call.kv_len, work.first_row + 1) : call.kv_len) / KEYS;

  const Tile* source = work.tiles;
  start_header(shared_address(shared.stages), source);
  start_keys(shared_address(shared.stages), source);
  RowTile rows(shared.states.scales[threadIdx.x], shared.states.sums[threadIdx.x]);
  Queries queries{shared};
  rows.load_queries(call, work, row, [&](int step, int group, int half, u32 word) { (&queries[step].x)[2 * half + group] = word; });
  finish_copies();

  Probabilities waiting = {};  // all zero, so the first step adds nothing, whatever its V holds
  int index = 0;
  const auto stage = [&](int index) -> const Tile& { return shared.stages[index & (STAGES - 1)]; };
  const auto step = [&](auto biased) {
    const Tile& tile = stage(index);
    ValueProduct values{rows, fresh_copy(waiting, call), tile};
    Scores s;
    Probabilities p;
    const auto start_next = [&] {
      const u32 next = shared_address(&stage(index + 1));
      start_values(next, source++);
      start_keys(next, source);  // the workspace has a spare tile at its end for the last step to read
      start_header(next, source);
    };
    if (biased.value || !WOVEN) values.run_whole();
    score(s, queries, tile);
    if (STAGES > 1) start_next();
    keep_order();
    if (biased.value) {
      rows.biased_softmax<OffsetScores>(s, tile, p, call, work, row, index * KEYS);
    } else if (!WOVEN) {
      rows.softmax<OffsetScores>(s, tile, p, [](int) {});
    } else {
      values.load(0);
      if (EARLY_VALUES) values.run(0, SHARES);
      rows.softmax<OffsetScores>(s, tile, p, [&](int word) {
        if (word % WORDS_A_SHARE) return;
        keep_order();
        values.run(word / WORDS_A_SHARE + EARLY_VALUES, SHARES);
      });
    }
    rows.weigh(p);
    waiting = p;
    if (STAGES == 1) __syncthreads(), start_next();
    index++;
    finish_copies();
  };
  while (index < tiles) {
    // With a key mask, each tile says for itself whether it is plain. The vote shows the compiler that a warp
    // agrees, so that the loop's counters can live in uniform registers.
    const bool plain = __all_sync(~0u, !stage(index).scales[0][0].biased);
    const int end = call.key_mask == NONE ? plain_tiles : min(plain_tiles, index + plain);
    if (index < end) do step(Flag<false>()); while (index < end);
    else step(Flag<true>());
  }
  ValueProduct{rows, fresh_copy(waiting, call), stage(tiles)}.run_whole();
  const Work again(call, opaque(blockIdx.x), BLOCK_ROWS);  // cheaper than holding it in registers all along
  rows.store(call, again, again.first_row + opaque(threadIdx.x) / 32 * 16);
}
