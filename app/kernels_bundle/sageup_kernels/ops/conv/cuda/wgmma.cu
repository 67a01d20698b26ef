// The convolution on Hopper's wgmma, for 16-bit operands. It adds in the order of mma.cu, and so gives the same bits.

static_assert(!INT8 && WARPS % 4 == 0 && (TILES == 12 || TILES == 16));

#define NEXT_16 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define MULTIPLY_AS(TYPE, WIDTH, PLACES, ...)                                                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" WIDTH "k16.f32." TYPE "." TYPE " {" PLACES ",1,1,1,0;" \
               : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define MULTIPLY_ROW(...)                                       \
  if constexpr (OPERAND == HALF) MULTIPLY_AS("f16", __VA_ARGS__); \
  else MULTIPLY_AS("bf16", __VA_ARGS__)

INLINE void multiply_row(float (&d)[TILES][4], const u32 (&a)[4], unsigned long long b) {
#if TILES == 12
  MULTIPLY_ROW("96", FIRST_32 "," NEXT_16 "},{%48,%49,%50,%51},%52", GROUPS_8("+f", d, 0),
               GROUP("+f", d, 8), GROUP("+f", d, 9), GROUP("+f", d, 10), GROUP("+f", d, 11));
#else
  MULTIPLY_ROW("128", FIRST_32 "," NEXT_32 "},{%64,%65,%66,%67},%68", GROUPS_8("+f", d, 0), GROUPS_8("+f", d, 8));
#endif
}

// The weights come by bulk copies, two steps ahead. Copied by the threads, they would hold up the reads of the patch.
struct WeightRing {
  Shared& shared;
  Barrier* landed;
  const Weights *next, *end;
  RingPosition<WEIGHT_STAGES> at;

  INLINE void start(u32 to) {
    if (next < end && threadIdx.x < 32 && is_elected()) {
      expect_bytes<sizeof(Weights)>(shared_address(landed + to));
      start_bulk_copy<sizeof(Weights)>(shared.weights + to, next, shared_address(landed + to));
    }
    next++;
  }

  // All warps must have finished the step before.
  INLINE const Weights& take() {
    start(at.stage ? at.stage - 1 : WEIGHT_STAGES - 1);
    landed[at.stage].wait(at.parity);
    const Weights& weights = shared.weights[at.stage];
    at.advance();
    return weights;
  }
};

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void convolve(const __grid_constant__ Call call) {
  __shared__ Barrier landed[WEIGHT_STAGES];
  Shared& shared = dynamic_shared<Shared>();
  const Place place(call);
  int time = 0, chunk = 0;
  while (!call.operands[blockIdx.y][time]) time++;
  const Weights* weights = weights_of(call, place.phase, place.block);
  WeightRing ring{shared, landed, weights + time * call.chunks * SIDE, weights + call.time_taps * call.chunks * SIDE};
  if (threadIdx.x < WEIGHT_STAGES) landed[threadIdx.x].init(1);
  publish_shared_writes();
  find_sources(shared, call, place);
  UNROLL for (int stage = 0; stage + 1 < WEIGHT_STAGES; stage++) ring.start(stage);
  start_patch(shared, 0, call, call.operands[blockIdx.y][time], 0);

  float sums[ROWS][TILES][4] = {};
  const int first_pixel = threadIdx.x / 32 * ROWS * PATCH_WIDTH + lane_id() % 16;
  for (int stage = 0; time < call.time_taps; stage ^= 1) {
    if (++chunk == call.chunks) chunk = 0, time++;
    UNROLL for (int x = 0; x < SIDE; x++) {
      if (x == 0) finish_copies();
      else __syncthreads();
      const u32 rows = shared_address(&shared.patches[stage].planes[lane_id() / 16][first_pixel + x]);
      u32 a[ROWS + SIDE - 1][STEPS][4];
      UNROLL for (int k = 0; k < STEPS; k++)
        UNROLL for (int r = 0; r < ROWS + SIDE - 1; r++) load_blocks(a[r][k], rows + (2 * k * PLANE_PIXELS + r * PATCH_WIDTH) * 16);
      const auto b = describe(shared_address(&ring.take()), 256);
      begin_matrix_work();
      UNROLL for (int y = 0; y < SIDE; y++)
        UNROLL for (int k = 0; k < STEPS; k++)
          UNROLL for (int r = 0; r < ROWS; r++) multiply_row(sums[r], a[y + r][k], b + (y * STEPS + k) * TILES * 16);
      commit_matrix_work();
      if (x == 0 && time < call.time_taps) start_patch(shared, stage ^ 1, call, call.operands[blockIdx.y][time], chunk);
      finish_matrix_work();
      // Keeps the compiler from reading the sums any sooner.
      UNROLL for (int i = 0; i < ROWS * TILES; i++) asm volatile("" : GROUP("+f", sums[i / TILES], i % TILES)::"memory");
    }
  }
  write(sums, call);
}
