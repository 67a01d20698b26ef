// The online softmax of both families. A warp works on row tiles of 16 queries; in each, lane 4 * g + t
// holds rows g and g + 8, and of every 8 columns the two from 2 * t.
//
// Probabilities are rounded to bytes against their own tile's largest, which halves the error of using the
// running maximum. So each tile's P·V is weighted as it is added up. P and V are unsigned, so the integer
// product is a valid float as it stands, 2^-149 times its value, and that weighting is one multiply-add.

constexpr float LOG2_LARGEST_BYTE = 7.99f;
constexpr float WEIGHT_BASE = 48.f;  // lifts those tiny floats into the normal range
constexpr float RESCALE_SLACK = 20.f;  // rescale only when the maximum has grown this far (as in FlashAttention 4)
constexpr float LOWEST = -3e38f;

// Which queries a block works on.
struct Work {
  int slab, batch, head, first_row;
  const Tile* tiles;

  INLINE Work(const Call& call, int index, int rows) {
    const int blocks = (call.q_len + rows - 1) / rows, local_head = index / blocks;
    slab = call.first_slab + local_head / call.group();
    batch = slab / call.kv_heads;
    head = slab % call.kv_heads * call.group() + local_head % call.group();
    first_row = (CAUSAL ? blocks - 1 - index % blocks : index % blocks) * rows;  // the longest first
    tiles = (const Tile*)call.tiles + (i64)(slab - call.first_slab) * call.tile_count();
  }
};

typedef int Scores[KEYS / 8][4];
constexpr int WORDS = PV_STEPS * 4;  // of a thread's probabilities in one row tile

// One tile's probabilities for one row tile, as the left operand of P·V.
struct Probabilities {
  u32 bytes[PV_STEPS][4];
  float top[2];    // log2 of what the largest byte stands for
  float total[2];  // this thread's bytes, without V's scale
  float mass[2];   // this thread's bytes
  float weight[2];
};

// How an integer score reads as a float: value = read(score) - ORIGIN.
struct ConvertedScores {
  static constexpr float ORIGIN = 0.f;
  static INLINE float read(int score) { return (float)score; }
};
struct OffsetScores {  // the accumulator started at the bits of 1.5 * 2^23
  static constexpr float ORIGIN = 12582912.f;
  static constexpr int ORIGIN_BITS = 0x4B400000;
  static INLINE float read(int score) { return __int_as_float(score); }
};

// What a thread remembers of its two rows. Each family keeps it where it has room.
struct alignas(16) RowScales { float q[2], reference[2]; };
struct alignas(16) RowSums { float total[2], mass[2]; };

struct RowTile {
  RowScales& scales;
  RowSums& sums;
  float out[V_GROUPS][4] = {};

  INLINE RowTile(RowScales& scales, RowSums& sums) : scales(scales), sums(sums) {}

  // Quantises this tile's queries, from `row` on, and hands each word to `put(step, row group, half, word)`.
  template <class Put> INLINE void load_queries(const Call& call, const Work& work, int row, Put put) {
    RowPart parts[2];
    UNROLL for (int r = 0; r < 2; r++) {
      const char* source = call.q.at(work.batch, work.head, min(row + 8 * r + lane_id() / 4, call.q_len - 1));
      parts[r].load(call.q, source, nullptr, call.surveys[work.slab].q_factor);
    }
    UNROLL for (int r = 0; r < 2; r++) {
      parts[r].rotate();
      const float top = lane_max<1, 2>(parts[r].largest());
      parts[r].quantise(top, [&](int step, int half, u32 word) { put(step, r, half, word); });
      scales.q[r] = top * (1.f / 127), scales.reference[r] = LOWEST;
    }
    sums = {};
  }

  // `exponent(j, c)` is the log2 of the byte for column c of key group j.
  // `weave(i)` is called before word i of the WORDS, for the caller to issue other work between the exponentials.
  template <class Exponent, class Weave>
  static INLINE void round_row(const Tile& tile, int r, Probabilities& p, Exponent exponent, Weave weave) {
    UNROLL for (int half = 0; half < HALVES; half++) {
      u32 count = 0;
      UNROLL for (int j = 8 * half; j < 8 * half + 8; j += 2) {
        weave(r * WORDS / 2 + j / 2);
        const u32 word = pack_unsigned(exp2_fast(exponent(j, 0)), exp2_fast(exponent(j, 1)),
                                       exp2_fast(exponent(j + 1, 0)), exp2_fast(exponent(j + 1, 1)));
        p.bytes[j / 4][j % 4 + r] = word;
        asm("dp4a.u32.u32 %0,%1,0x01010101,%0;" : "+r"(count) : "r"(word));
      }
      const float sum = (int)count, v_inverse = tile.scales[half][lane_id() % 4].v_inverse;
      p.total[r] = half ? fmaf(sum, v_inverse, p.total[r]) : sum * v_inverse;
      p.mass[r] = half ? p.mass[r] + sum : sum;
    }
  }

  template <class Format, class Weave>
  INLINE void softmax(const Scores& s, const Tile& tile, Probabilities& p, Weave weave) const {
    float scale[2][HALVES], shift[2][HALVES];
    UNROLL for (int r = 0; r < 2; r++) {
      float top = LOWEST;
      UNROLL for (int half = 0; half < HALVES; half++) {
        const KeyScales& keys = tile.scales[half][lane_id() % 4];
        int best = max(s[8 * half][2 * r], s[8 * half][2 * r + 1]);
        UNROLL for (int j = 8 * half + 1; j < 8 * half + 8; j++) best = max(max(best, s[j][2 * r]), s[j][2 * r + 1]);
        scale[r][half] = scales.q[r] * keys.k;
        // Directed rounding, here and below: however large the scores, the best one never rounds to nothing.
        const float half_top = __fmaf_rd(Format::read(best) - Format::ORIGIN, scale[r][half], keys.v_log2);
        top = half ? fmaxf(top, half_top) : half_top;
      }
      p.top[r] = lane_max<1, 2>(top);
      UNROLL for (int half = 0; half < HALVES; half++) {
        shift[r][half] = __fsub_ru(tile.scales[half][lane_id() % 4].v_log2 + LOG2_LARGEST_BYTE, p.top[r]);
        if (Format::ORIGIN != 0.f) shift[r][half] = __fmaf_ru(scale[r][half], -Format::ORIGIN, shift[r][half]);
      }
    }
    UNROLL for (int r = 0; r < 2; r++)
      round_row(tile, r, p, [&](int j, int c) { return fmaf(Format::read(s[j][2 * r + c]), scale[r][j / 8], shift[r][j / 8]); }, weave);
  }

  // The slower form, for a tile with hidden or biased keys. `row` is the row tile's first.
  template <class Format>
  INLINE void biased_softmax(const Scores& s, const Tile& tile, Probabilities& p, const Call& call, const Work& work,
                             int row, int first_key) const {
    const int t = lane_id() % 4;
    UNROLL for (int r = 0; r < 2; r++) {
      const int own_row = row + 8 * r + lane_id() / 4;
      const char* mask_row = call.mask.at(work.batch, work.head, min(own_row, call.q_len - 1));
      float x[KEYS / 8][2], top = LOWEST;
      UNROLL for (int j = 0; j < KEYS / 8; j++) {
        if (!WGMMA && j % 8 == 0) keep_order();  // or all the loads come first, and their registers spill
        const KeyScales& keys = tile.scales[j / 8][t];
        UNROLL for (int c = 0; c < 2; c++) {
          const int column = 8 * j + 2 * t + c, key = first_key + column;
          // Volatile, or the biases of both rows are held in registers at once.
          float bias = *(const volatile float*)&tile.bias[column] + keys.v_log2;
          if (ROW_MASK != NONE) bias += load_bias(ROW_MASK, mask_row + min(key, call.kv_len - 1) * call.mask.column);
          if (CAUSAL && key > own_row) bias = -INFINITE;
          x[j][c] = fmaf(Format::read(s[j][2 * r + c]) - Format::ORIGIN, scales.q[r] * keys.k, bias);
          top = fmaxf(top, x[j][c]);
        }
      }
      p.top[r] = top = lane_max<1, 2>(top);
      round_row(tile, r, p, [&](int j, int c) { return x[j][c] - top + LOG2_LARGEST_BYTE; }, [](int) {});
    }
  }

  // Counts a tile in, and sets the weights for its P·V.
  INLINE void weigh(Probabilities& p) {
    float reference[2] = {scales.reference[0], scales.reference[1]};
    auto [total, mass] = sums;
    if (__any_sync(~0u, fmaxf(p.top[0] - reference[0], p.top[1] - reference[1]) > RESCALE_SLACK))
      UNROLL for (int r = 0; r < 2; r++) {
        const float next = fmaxf(reference[r], p.top[r]), shrink = exp2_fast(reference[r] - next);
        scales.reference[r] = reference[r] = next, total[r] *= shrink, mass[r] *= shrink;
        UNROLL for (int n = 0; n < V_GROUPS; n++) out[n][2 * r] *= shrink, out[n][2 * r + 1] *= shrink;
      }
    UNROLL for (int r = 0; r < 2; r++) {
      p.weight[r] = exp2_fast(p.top[r] - reference[r] + WEIGHT_BASE);
      total[r] = fmaf(p.total[r], p.weight[r], total[r]);
      mass[r] = fmaf(p.mass[r], p.weight[r], mass[r]);
    }
    sums = {{total[0], total[1]}, {mass[0], mass[1]}};
  }

  INLINE void add(int n, const int (&product)[4], const Probabilities& p) {
    UNROLL for (int i = 0; i < 4; i++) out[n][i] = fmaf(__int_as_float(product[i]), p.weight[i / 2], out[n][i]);
  }

  // A thread's two columns of every group make one run of neighbouring channels.
  INLINE void store(const Call& call, const Work& work, int row) const {
    constexpr int PIECE = V_GROUPS % 4 ? 2 : 8;
    const int first = lane_id() % 4 * 2 * V_GROUPS;
    const Survey& survey = call.surveys[work.slab];
    float norm[2], zero_point[2];
    UNROLL for (int r = 0; r < 2; r++) {
      const float sum = quad_sum(sums.total[r]);
      norm[r] = sum == 0.f ? 0.f : __fdividef(0x1p49f, sum);  // with 2^100 below, this undoes the 2^-149
      zero_point[r] = quad_sum(sums.mass[r]) * (128 * 0x1p-49f);
    }
    UNROLL for (int from = 0; from < 2 * V_GROUPS; from += PIECE) {
      float spreads[PIECE], means[PIECE];
      if (!WGMMA && from % 16 == 0) keep_order();  // or all the loads come first, and their registers spill
      load_floats(survey.v_scale + first + from, spreads);
      load_floats(survey.v_mean + first + from, means);
      UNROLL for (int r = 0; r < 2; r++) {
        float x[PIECE];
        UNROLL for (int i = 0; i < PIECE; i++) {
          const float sum = fmaf(out[(from + i) % V_GROUPS][2 * r + (from + i) / V_GROUPS], 0x1p100f, -zero_point[r]);
          x[i] = norm[r] == 0.f ? 0.f : fmaf(sum * norm[r], spreads[i], means[i]);  // a row that sees no key is zero
        }
        const int own_row = row + 8 * r + lane_id() / 4;
        const i64 offset = (((i64)work.batch * call.q_len + own_row) * call.heads + work.head) * HEAD_DIM + first + from;
        if (own_row < call.q_len) store_channels(call.out + offset * ELEMENT_BYTES, x);
      }
    }
  }
};
