// Lays out one output channel of one phase for `convolve`. A warp takes 32 input channels of one tap at a time.

constexpr int PACK_THREADS = 256;

template <class Use> INLINE void for_weights(const Call& call, int source_channel, int phase, Use use) {
  constexpr int SOURCE_SIDE = FOLDED ? 3 : SIDE;
  const int taps = call.time_taps * SIDE * SIDE, channels = call.chunks * CHUNK_CHANNELS;
  for (int item = threadIdx.x / 32; item < divide_up(channels, 32) * taps; item += PACK_THREADS / 32) {
    const int channel = item / taps * 32 + lane_id(), time = item % taps / (SIDE * SIDE), y = item / SIDE % SIDE, x = item % SIDE;
    float weight = 0;
    if (source_channel >= 0 && channel < call.source_ins) {
      const i64 first = (((i64)source_channel * call.source_ins + channel) * call.time_taps + time) * SOURCE_SIDE * SOURCE_SIDE;
      const auto source = [&](int i) { return load_one(STREAM, call.source + (first + i) * size_of(STREAM)); };
      if (!FOLDED) weight = source(y * SIDE + x);
      // Of the three taps, those that fall on the same pixel of the undoubled frame add up.
      const auto falls_on = [](int tap, int odd) { return (tap + odd + 1) / 2 - odd; };
      UNROLL for (int i = 0; i < 9 * FOLDED; i++)
        if (falls_on(i / 3, phase / 2 % 2) == y && falls_on(i % 3, phase % 2) == x) weight += source(i);
    }
    UNROLL for (int bit = 1; bit < 32 * INT8; bit *= 2) weight = butterfly(weight, bit);
    if (channel < channels) use(weight, time, y, x, channel);
  }
}

extern "C" __global__ __launch_bounds__(PACK_THREADS) void pack(const __grid_constant__ Call call) {
  const int out = blockIdx.x, phase = blockIdx.y;
  const int source_channel = out < call.source_outs ? out * call.channel_step + phase * call.phase_step : -1;
  float peak = 1e-30f;
  if constexpr (INT8) {
    __shared__ float peaks[PACK_THREADS / 32];
    for_weights(call, source_channel, phase, [&](float weight, int, int, int, int) { peak = larger(peak, weight); });
    peak = lane_peak<1, 16>(peak);
    if (lane_id() == 0) peaks[threadIdx.x / 32] = peak;
    __syncthreads();
    UNROLL for (int i = 0; i < PACK_THREADS / 32; i++) peak = larger(peak, peaks[i]);
  }
  const float bias = call.bias && source_channel >= 0 ? load_one(STREAM, call.bias + source_channel * size_of(STREAM)) : 0.f;
  // Rotating both sides made their product 32 times too large.
  if (threadIdx.x == 0) call.lines[phase * call.out_channels + out] = {INT8 ? peak / (127 * 32) : 1.f, bias};

  const int within = out % BLOCK_CHANNELS, tile = within / (4 * RUN) * RUN_TILES + within % RUN / 2, row = within / RUN % 4 * 2 + within % 2;
  const float to_bytes = 127 / peak;
  Weights* weights = weights_of(call, phase, out / BLOCK_CHANNELS);
  for_weights(call, source_channel, phase, [&](float weight, int time, int y, int x, int channel) {
    const int byte = channel % CHUNK_CHANNELS * OPERAND_BYTES;
    char* place = &weights[(time * call.chunks + channel / CHUNK_CHANNELS) * SIDE + x].pieces[y][byte / 32][tile][byte / 16 % 2][row][byte % 16];
    if constexpr (INT8) *place = __float_as_uint(fmaf(weight, to_bytes, ROUNDER));
    else *(u16*)place = pack_pair<OPERAND>(weight, 0);
  });
}
