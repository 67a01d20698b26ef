// Rows of Q and K are rotated before rounding, so that no channel stands out (as in FlashAttention 3).
// Four neighbouring lanes share a row: lane t holds channels 32 * step + 8 * t and the seven after it.

constexpr bool BUTTERFLY_ACROSS_STEPS = (QK_STEPS & (QK_STEPS - 1)) == 0;
constexpr float ROTATION_GAIN = BUTTERFLY_ACROSS_STEPS ? QK_DIM : 32;  // on a product of two rotated rows

INLINE void butterfly(float& a, float& b) {
  const float difference = a - b;
  a += b, b = difference;
}

// The scale that takes `top` to 127, rounded up to bf16.
INLINE float bfloat_scale(float top) { return __uint_as_float(__float_as_uint(fminf(top, 1e30f) * (1.f / 127)) + 0xffff & 0xffff0000u); }

struct RowPart {
  float x[QK_STEPS][8];

  // `mean` may be null.
  INLINE void load(const Tensor& tensor, const char* row, const float* mean, const float* factor) {
    UNROLL for (int step = 0; step < QK_STEPS; step++) {
      const int first = step * 32 + lane_id() % 4 * 8;
      float factors[8], means[8] = {};
      // Channels past the end repeat the last ones, and their factor is zero.
      load_channels(tensor, row, HEAD_DIM == QK_DIM ? first : min(first, HEAD_DIM - 8), x[step]);
      load_floats(factor + first, factors);
      if (mean) load_floats(mean + first, means);
      UNROLL for (int i = 0; i < 8; i++) x[step][i] = (x[step][i] - means[i]) * factors[i];
    }
  }

  INLINE void rotate() {
    constexpr int SPAN = BUTTERFLY_ACROSS_STEPS ? QK_STEPS * 8 : 8;
    UNROLL for (int bit = 1; bit < SPAN; bit *= 2)
      UNROLL for (int i = 0; i < QK_STEPS * 8; i++)
        if (!(i & bit)) butterfly(x[i / 8][i % 8], x[(i | bit) / 8][(i | bit) % 8]);
    if (!BUTTERFLY_ACROSS_STEPS) {  // no Hadamard matrix has this size, so reflect instead
      UNROLL for (int i = 0; i < 8; i++) {
        float sum = 0;
        UNROLL for (int step = 0; step < QK_STEPS; step++) sum += x[step][i];
        UNROLL for (int step = 0; step < QK_STEPS; step++) x[step][i] -= sum * (2.f / QK_STEPS);
      }
    }
    // Every value now holds all of its lane's channels, so two lanes mix by swapping only half of their values.
    UNROLL for (int bit = 1; bit < 4; bit *= 2)
      UNROLL for (int step = 0; step < QK_STEPS; step++)
        UNROLL for (int i = 0; i < 4; i++) butterfly(x[step][i], x[step][i + 4] = __shfl_xor_sync(~0u, x[step][i + 4], bit));
  }

  // After rotating: zero, or NaN if the row was not finite. Each value then holds a part of every channel.
  INLINE float poison() const { return 0.f * x[0][0]; }

  INLINE float largest() const {
    float top = 1e-30f;
    UNROLL for (int step = 0; step < QK_STEPS; step++)
      UNROLL for (int i = 0; i < 8; i++) top = fmaxf(top, fabsf(x[step][i]));
    return top;
  }

  // Hands `put(step, half, word)` this lane's word of each piece of the operand, with `top` as 127.
  template <class Put> INLINE void quantise(float top, Put put) const {
    const float r = __fdividef(127.f, top);
    UNROLL for (int step = 0; step < QK_STEPS; step++)
      UNROLL for (int half = 0; half < 2; half++) {
        const float* four = x[step] + 4 * half;
        put(step, half, pack_signed(four[0] * r, four[1] * r, four[2] * r, four[3] * r));
      }
  }
};
