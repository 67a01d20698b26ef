// Rows of Q and K are rotated before rounding, so that no channel stands out (as in FlashAttention 3).
// Four neighbouring lanes share a row: lane t holds channels 32 * step + 8 * t and the seven after it.

constexpr bool BUTTERFLY_ACROSS_STEPS = (QK_STEPS & (QK_STEPS - 1)) == 0;
constexpr float ROTATION_GAIN = BUTTERFLY_ACROSS_STEPS ? QK_DIM : 32;  // on a product of two rotated rows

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
        if (!(i & bit)) {
          float &a = x[i / 8][i % 8], &b = x[(i | bit) / 8][(i | bit) % 8];
          const float difference = a - b;
          a += b, b = difference;
        }
    if (!BUTTERFLY_ACROSS_STEPS) {  // no Hadamard matrix has this size, so reflect instead
      UNROLL for (int i = 0; i < 8; i++) {
        float sum = 0;
        UNROLL for (int step = 0; step < QK_STEPS; step++) sum += x[step][i];
        UNROLL for (int step = 0; step < QK_STEPS; step++) x[step][i] -= sum * (2.f / QK_STEPS);
      }
    }
    UNROLL for (int bit = 1; bit < 4; bit *= 2) {
      const float sign = lane_id() & bit ? -1.f : 1.f;
      UNROLL for (int step = 0; step < QK_STEPS; step++)
        UNROLL for (int i = 0; i < 8; i++) x[step][i] = fmaf(x[step][i], sign, __shfl_xor_sync(~0u, x[step][i], bit));
    }
  }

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
