// Attention on mma.sync, for every card from sm75 on. Each warp owns ROW_TILES row tiles.
// One tile is held in shared memory: its V arrives during Q·K, and the next tile's K during P·V.

constexpr int THREADS = WARPS * 32, BLOCK_ROWS = WARPS * ROW_TILES * 16;
constexpr int K_BYTES = sizeof(Tile) - sizeof(Tile::v);  // with the scales and biases
constexpr int AT_ONCE = OVERLAP ? ROW_TILES : 1;  // row tiles that share one read of K

struct Shared {
  Tile tile;
  u32 q[WARPS][QK_STEPS][2 * ROW_TILES][2][32];
};

// d = a · b + c, for 16 rows, 8 columns and a depth of 32.
#if __CUDA_ARCH__ >= 800
#define MULTIPLY(NAME, TYPE)                                                                                  \
  INLINE void NAME(int (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {                                          \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." TYPE "." TYPE ".s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},"    \
        "{%0,%1,%2,%3};"                                                                                      \
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                                      \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                                      \
  }
#else
#define MULTIPLY(NAME, TYPE)                                                                                  \
  INLINE void NAME(int (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {                                          \
    UNROLL for (int i = 0; i < 4; i++)                                                                        \
      asm("mma.sync.aligned.m8n8k16.row.col.s32." TYPE "." TYPE ".s32 {%0,%1},{%2},{%3},{%0,%1};"             \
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

template <int FROM, int BYTES> INLINE void start_copy(Tile& to, const Tile& from) {
  const char* source = (const char*)&from + FROM + threadIdx.x * 16;
  asm("" : "+l"(source));  // one base and constant offsets, not a register pair for each copy
  char* target = (char*)&to + FROM + threadIdx.x * 16;
  UNROLL for (int i = 0; i < BYTES; i += THREADS * 16)
    if (i + THREADS * 16 <= BYTES || i + threadIdx.x * 16 < BYTES) {
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.cg.shared.global [%0],[%1],16;" ::"r"(shared_address(target) + i), "l"(source + i) : "memory");
#else
      *(uint4*)(target + i) = __ldg((const uint4*)(source + i));
#endif
    }
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// Scores for AT_ONCE row tiles from `first`.
INLINE void score(Scores (&s)[AT_ONCE], const Shared& shared, int first) {
  const int lane = lane_id();
  // As a left operand the four blocks come in the order 0, 2, 1, 3.
  const u32 q = shared_address(shared.q[threadIdx.x / 32]) + lane % 8 * 16 + (lane & 8) * 32 + (lane & 16) * 8;
  const u32 k = shared_address(shared.tile.k) + lane * 16;
  UNROLL for (int step = 0; step < QK_STEPS; step++) {
    u32 a[AT_ONCE][4];
    UNROLL for (int m = 0; m < AT_ONCE; m++) load_blocks(a[m], q + (step * ROW_TILES + first + m) * 512);
    UNROLL for (int j = 0; j < KEYS / 8; j += 2) {
      u32 b[4];
      load_blocks(b, k + (step * KEYS / 8 + j) * 256);
      UNROLL for (int m = 0; m < AT_ONCE; m++)
        UNROLL for (int n = 0; n < 2; n++) {
          if (step == 0) UNROLL for (int i = 0; i < 4; i++) s[m][j + n][i] = OffsetScores::ORIGIN_BITS;
          multiply_signed(s[m][j + n], a[m], b[2 * n], b[2 * n + 1]);
        }
    }
  }
}

INLINE void add_values(RowTile (&rows)[ROW_TILES], const Probabilities (&p)[ROW_TILES], const Tile& tile) {
  const u32 v = shared_address(tile.v) + lane_id() * 16;
  UNROLL for (int n = 0; n < V_GROUPS; n++) {
    int product[ROW_TILES][4] = {};
    UNROLL for (int step = 0; step < PV_STEPS; step += 2) {
      u32 b[4];
      load_blocks(b, v + (n * PV_STEPS + step) * 256);
      UNROLL for (int i = 0; i < 2; i++)
        UNROLL for (int m = 0; m < ROW_TILES; m++) multiply_unsigned(product[m], p[m].bytes[step + i], b[2 * i], b[2 * i + 1]);
    }
    UNROLL for (int m = 0; m < ROW_TILES; m++) rows[m].add(n, product[m], p[m]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) attend(const __grid_constant__ Call call) {
  extern __shared__ __align__(128) char shared_bytes[];
  Shared& shared = *(Shared*)shared_bytes;
  const Work work(call, blockIdx.x, BLOCK_ROWS);
  const int warp = threadIdx.x / 32, row = work.first_row + warp * ROW_TILES * 16;
  const int tiles = CAUSAL ? min(call.tile_count(), (work.first_row + BLOCK_ROWS + KEYS - 1) / KEYS) : call.tile_count();

  start_copy<0, K_BYTES>(shared.tile, work.tiles[0]);
  RowTile rows[ROW_TILES];
  UNROLL for (int m = 0; m < ROW_TILES; m++) rows[m].load_queries(call, work, row + 16 * m, shared.q[warp], 2 * m);

  for (int index = 0; index < tiles; index++) {
    finish_copies();
    start_copy<K_BYTES, sizeof(Tile::v)>(shared.tile, work.tiles[index]);
    Probabilities p[ROW_TILES];
    const bool biased = ROW_MASK != NONE || shared.tile.scales[0][0].biased || (CAUSAL && (index + 1) * KEYS > row + 1);
    UNROLL for (int first = 0; first < ROW_TILES; first += AT_ONCE) {
      // Scoring stands in both branches so that the compiler can weave it into the softmax.
      Scores s[AT_ONCE];
      if (biased) {
        score(s, shared, first);
        UNROLL for (int m = first; m < first + AT_ONCE; m++)
          rows[m].biased_softmax<OffsetScores>(s[m - first], shared.tile, p[m], call, work, row + 16 * m, index * KEYS);
      } else {
        score(s, shared, first);
        UNROLL for (int m = first; m < first + AT_ONCE; m++) rows[m].softmax<OffsetScores>(s[m - first], shared.tile, p[m]);
      }
      UNROLL for (int m = first; m < first + AT_ONCE; m++) rows[m].weigh(p[m]);
    }

    finish_copies();
    if (index + 1 < tiles) start_copy<0, K_BYTES>(shared.tile, work.tiles[index + 1]);
    add_values(rows, p, shared.tile);
  }
  UNROLL for (int m = 0; m < ROW_TILES; m++) rows[m].store(call, work, row + 16 * m);
}
