// The convolution on mma.sync, for every card from sm75 on.

INLINE void start_weights(Weights& to, const Weights* from) {
  const u32 target = shared_address(&to) + 16 * threadIdx.x;
  const char* source = (const char*)from + 16 * threadIdx.x;
  UNROLL for (int first = 0; first < sizeof(Weights); first += 16 * THREADS)
    if (first + 16 * THREADS <= sizeof(Weights) || first + 16 * threadIdx.x < sizeof(Weights)) start_piece(target + first, source + first);
}

struct Sums {
  float values[ROWS][TILES][4];
  float surplus[ROWS][2];

  // Each INT8 pixel has its own scale, so a tap's whole-number sum is scaled before it joins the others. It starts from the
  // bits of ROUNDER, and so is a float already. What that adds is taken off again in `settle`.
  INLINE void add_column(const Weights& weights, const Patch& patch, const float* scales, int first_pixel) {
    const u32 rows = shared_address(&patch.planes[lane_id() / 16][first_pixel + lane_id() % 16]);
    const u32 columns = shared_address(&weights) + 16 * lane_id();
    u32 a[ROWS + SIDE - 1][STEPS][4], b[2][STEPS][4];
    float scale[ROWS + SIDE - 1][2];
    int whole[2][ROWS][4];
    const auto load_row = [&](int r) {
      UNROLL for (int k = 0; k < STEPS; k++) load_blocks(a[r][k], rows + (2 * k * PLANE_PIXELS + r * PATCH_WIDTH) * 16);
      UNROLL for (int h = 0; h < 2 * INT8; h++) scale[r][h] = scales[first_pixel + r * PATCH_WIDTH + 8 * h + lane_id() / 4];
    };
    const auto load_pair = [&](int pair) {
      UNROLL for (int k = 0; k < STEPS; k++) load_blocks(b[pair % 2][k], columns + ((2 * pair / TILES * STEPS + k) * TILES + 2 * pair % TILES) * 256);
    };
    load_pair(0);
    UNROLL for (int r = 0; r < ROWS; r++) load_row(r);
    // While one tile is multiplied, the operands of later ones are loaded and the sums of the one before are scaled.
    UNROLL for (int turn = 0; turn < SIDE * TILES + INT8; turn++) {
      const int y = turn / TILES, n = turn % TILES;
      if (y < SIDE) {
        if (turn % 2 == 0 && turn + 2 < SIDE * TILES) load_pair(turn / 2 + 1);
        if (n == TILES - 1 && y + 1 < SIDE) load_row(y + ROWS);
        UNROLL for (int i = 0; i < 4 * ROWS * INT8; i++) whole[turn % 2][i / 4][i % 4] = __float_as_int(ROUNDER);
        UNROLL for (int k = 0; k < STEPS; k++)
          UNROLL for (int r = 0; r < ROWS; r++) {
            const u32* tile = b[turn / 2 % 2][k] + turn % 2 * 2;
            if constexpr (INT8) multiply_signed(whole[turn % 2][r], a[y + r][k], tile[0], tile[1]);
            else multiply_pairs<OPERAND>(values[r][n], a[y + r][k], tile[0], tile[1]);
          }
      }
      if (INT8 && turn > 0) {
        UNROLL for (int r = 0; r < ROWS; r++) {
          const float(&row_scale)[2] = scale[(turn - 1) / TILES + r];
          float(&sums)[4] = values[r][(turn - 1) % TILES];
          UNROLL for (int i = 0; i < 4; i++) sums[i] = fmaf(__int_as_float(whole[(turn - 1) % 2][r][i]), row_scale[i / 2], sums[i]);
          if (n == 0) surplus[r][0] += row_scale[0], surplus[r][1] += row_scale[1];
        }
      }
      if (INT8) keep_order();
    }
  }

  // After each patch, before the surplus has grown so large that it would crowd out the sums' bits.
  INLINE void settle() {
    UNROLL for (int r = 0; r < ROWS * INT8; r++) {
      UNROLL for (int i = 0; i < 4 * TILES; i++) values[r][i / 4][i % 4] = fmaf(surplus[r][i % 4 / 2], -ROUNDER, values[r][i / 4][i % 4]);
      surplus[r][0] = surplus[r][1] = 0;
    }
  }
};

extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void convolve(const __grid_constant__ Call call) {
  Shared& shared = dynamic_shared<Shared>();
  const Place place(call);
  int time = 0, chunk = 0;
  while (!call.operands[blockIdx.y][time]) time++;
  const Weights* weights = weights_of(call, place.phase, place.block) + time * call.chunks * SIDE;
  start_weights(shared.weights[0], weights);
  find_sources(shared, call, place);
  start_patch(shared, 0, call, call.operands[blockIdx.y][time], 0);

  Sums sums = {};
  for (int stage = 0, step = 0; time < call.time_taps; stage ^= 1) {
    if (++chunk == call.chunks) chunk = 0, time++;
    _Pragma("unroll 1") for (int x = 0; x < SIDE; x++, step ^= 1) {
      finish_copies();
      if (x + 1 < SIDE || time < call.time_taps) start_weights(shared.weights[step ^ 1], ++weights);
      if (x == 0 && time < call.time_taps) start_patch(shared, stage ^ 1, call, call.operands[blockIdx.y][time], chunk);
      sums.add_column(shared.weights[step], shared.patches[stage], shared.scales[stage], threadIdx.x / 32 * ROWS * PATCH_WIDTH + x);
    }
    sums.settle();
  }
  write(sums.values, call);
}
