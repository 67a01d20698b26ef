// A thread block makes 16 pixels across and WARPS * ROWS down. For each chunk of each input frame it copies that patch with
// its rim to shared memory once, and every tap reads it from there. A step is one column of taps, since those share rows.

struct Shared {
  Weights weights[WEIGHT_STAGES];
  Patch patches[2];
  float scales[2][INT8 ? PATCH_PIXELS : 2];
  int sources[PATCH_PIXELS];  // each pixel's number in the frame, or -1 for zeros
};

INLINE int padded(int at, int size, bool reflects) {
  if (reflects) at = at < 0 ? -at : at == size ? size - 2 : at;
  return (u32)at < size ? at : -1;
}

INLINE void start_patch(Shared& shared, int stage, const Call& call, const char* operand, int chunk) {
  constexpr int AT_ONCE = THREADS / PIECES, COPIES = divide_up(PATCH_PIXELS, AT_ONCE), SCALES = INT8 ? divide_up(PATCH_PIXELS, THREADS) : 0;
  const u32 pixel_bytes = call.chunks * CHUNK_BYTES, pixel = threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
  // All are read first, since a read of shared memory between two copies holds up the second.
  int sources[COPIES + SCALES];
  UNROLL for (int i = 0; i < COPIES + SCALES; i++) {
    const u32 wanted = i < COPIES ? pixel + i * AT_ONCE : threadIdx.x + (i - COPIES) * THREADS;
    sources[i] = shared.sources[min(wanted, PATCH_PIXELS - 1u)];
  }
  const u32 target = shared_address(&shared.patches[stage].planes[piece][pixel]);
  const char* first = operand + chunk * CHUNK_BYTES + piece * 16;
  UNROLL for (int i = 0; i < COPIES; i++)
    if (pixel < min(AT_ONCE, PATCH_PIXELS - i * AT_ONCE))
      start_or_clear<16>(target + i * AT_ONCE * 16, first + (unsigned long long)(u32)max(sources[i], 0) * pixel_bytes, sources[i] >= 0);
  const float* scales = (const float*)(operand + (i64)call.height * call.width * (pixel_bytes + 4 * chunk));
  UNROLL for (int i = 0; i < SCALES; i++)
    if (const int source = sources[COPIES + i]; threadIdx.x + i * THREADS < PATCH_PIXELS)
      start_or_clear<4>(shared_address(&shared.scales[stage][threadIdx.x + i * THREADS]), (const char*)(scales + max(source, 0)), source >= 0);
}

struct Place {
  int block, phase, top, left;

  // Blocks that read the same patch are neighbours, so that it comes from the L2 cache.
  INLINE Place(const Call& call) {
    const u32 blocks = call.out_channels / BLOCK_CHANNELS, phases = call.time_phases * call.space_phases * call.space_phases;
    const u32 tile = blockIdx.x / (blocks * phases), across = divide_up(call.width, 16);
    block = blockIdx.x % blocks, phase = blockIdx.x / blocks % phases, top = tile / across * WARPS * ROWS, left = tile % across * 16;
  }
};

INLINE void find_sources(Shared& shared, const Call& call, const Place& place) {
  const int top = place.top - SIDE / 2 + FOLDED * (place.phase / 2 % 2), left = place.left - SIDE / 2 + FOLDED * (place.phase % 2);
  _Pragma("unroll 1") for (int pixel = threadIdx.x; pixel < PATCH_PIXELS; pixel += THREADS) {
    const int y = padded(top + pixel / PATCH_WIDTH, call.height, call.reflects), x = padded(left + pixel % PATCH_WIDTH, call.width, call.reflects);
    shared.sources[pixel] = y < 0 || x < 0 ? -1 : y * call.width + x;
  }
  __syncthreads();
}

INLINE void write(const float (&sums)[ROWS][TILES][4], const Call& call) {
  typedef Elements<STREAM, RUN> Run;
  const Place place(call);
  const int doubled = call.space_phases - 1, frame = blockIdx.y * call.time_phases + (place.phase >> 2 * doubled);
  const int top = place.top + threadIdx.x / 32 * ROWS, left = place.left + lane_id() / 4;
  const int channel = place.block * BLOCK_CHANNELS + lane_id() % 4 * RUN;
  const i64 across = call.out_channels << doubled, down = call.width * across << doubled;
  const i64 first = top * down + (place.phase >> 1 & doubled) * (down >> 1) + left * across + (place.phase & doubled) * call.out_channels + channel;
  const auto inside = [&](int i) { return top + i / 2 < call.height && left + i % 2 * 8 < call.width; };
  const auto at = [&](int i, int run) { return first + i / 2 * down + i % 2 * 8 * across + run * 4 * RUN; };
  UNROLL for (int run = 0; run < TILES / RUN_TILES; run++) {
    Run residuals[2 * ROWS] = {};
    UNROLL for (int i = 0; i < 2 * ROWS; i++)
      if (call.residuals[frame] && inside(i)) residuals[i] = Run::at(call.residuals[frame], at(i, run));
    const auto lines = Elements<FLOAT, 2 * RUN>::at(call.lines, 2 * (place.phase * call.out_channels + channel + run * 4 * RUN));
    UNROLL for (int i = 0; i < 2 * ROWS; i++) {
      float x[RUN];
      UNROLL for (int c = 0; c < RUN; c++)
        x[c] = fmaf(sums[i / 2][run * RUN_TILES + c / 2][i % 2 * 2 + c % 2], lines[2 * c] * call.factor, lines[2 * c + 1]) + residuals[i][c];
      if (inside(i)) Run::store(call.outs[frame], at(i, run), x);
    }
  }
}
