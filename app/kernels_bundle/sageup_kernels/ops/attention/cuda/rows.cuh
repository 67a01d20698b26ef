// What a warp carries for its 16 queries from tile to tile: the queries' scales, the running sums, and the result.
//
// Each tile's probabilities are relative to its own largest, so its P·V is weighted as it is added up. P and V are
// unsigned, so the integer product is a valid float as it stands, 2^-149 times its value, and that takes one multiply-add.

constexpr float WEIGHT_BASE = 48.f;  // lifts those tiny floats into the normal range
constexpr float RESCALE_SLACK = 20.f;  // rescale only when the maximum has grown this far (as in FlashAttention 4)

// What a thread remembers of its two rows. Each family keeps it where it has room.
struct alignas(16) RowScales { float q[2], reference[2]; };
struct alignas(16) RowSums { float total[2], mass[2]; };

// Quantises a thread's part of two queries, and hands each word to `put(step, which row, half, word)`.
template <bool KEEPS_NAN = false, class Put>
INLINE void quantise_queries(const Call& call, const Work& work, const int (&rows)[2], float (&scales)[2], Put put) {
  RowPart parts[2];
  UNROLL for (int r = 0; r < 2; r++)
    parts[r].load(call.q, call.q.at(work.batch, work.head, work.query(call, rows[r])), nullptr, call.surveys[work.slab].q_factor);
  UNROLL for (int r = 0; r < 2; r++) {
    parts[r].rotate();
    const float top = lane_max<1, 2>(parts[r].largest());
    parts[r].quantise(top, [&](int step, int half, u32 word) { put(step, r, half, word); });
    scales[r] = top * (1.f / 127) + (KEEPS_NAN ? parts[r].poison() : 0.f);
  }
}

struct RowTile {
  RowScales& scales;
  RowSums& sums;
  float out[V_GROUPS][4] = {};

  INLINE RowTile(RowScales& scales, RowSums& sums) : scales(scales), sums(sums) {}

  // Starts on the 16 queries from `row` on.
  template <class Put> INLINE void load_queries(const Call& call, const Work& work, int row, Put put) {
    const int rows[2] = {row + lane_id() / 4, row + 8 + lane_id() / 4};
    quantise_queries<true>(call, work, rows, scales.q, put);
    scales.reference[0] = scales.reference[1] = LOWEST;
    sums = {};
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

  INLINE void store(const Call& call, const Work& work, int row) const {
    const Survey& survey = call.surveys[work.slab];
    float norm[2], zero_point[2];
    int query[2];
    UNROLL for (int r = 0; r < 2; r++) {
      query[r] = work.query(call, row + 8 * r + lane_id() / 4);
      const float sum = quad_sum(sums.total[r]);
      norm[r] = sum == 0.f ? 0.f : __fdividef(0x1p49f, sum);  // with 2^100 below, this undoes the 2^-149
      zero_point[r] = quad_sum(sums.mass[r]) * (128 * 0x1p-49f);
    }
    UNROLL for (int from = 0; from < 2 * V_GROUPS; from += OUT_RUN) {
      const int first = channel_of_value(lane_id() % 4, from);
      float spreads[OUT_RUN], means[OUT_RUN];
      if (!WGMMA && from % 16 == 0) keep_order();  // or all the loads come first, and their registers spill
      load_floats(survey.v_scale + first, spreads);
      load_floats(survey.v_mean + first, means);
      UNROLL for (int r = 0; r < 2; r++) {
        float x[OUT_RUN];
        UNROLL for (int i = 0; i < OUT_RUN; i++) {
          const int run = (from + i) / V_RUN, group = run / 2 * V_RUN + (from + i) % V_RUN;
          const float sum = fmaf(out[group][2 * r + run % 2], 0x1p100f, -zero_point[r]);
          x[i] = norm[r] == 0.f ? 0.f : fmaf(sum * norm[r], spreads[i], means[i]);  // a row that sees no key is zero
        }
        const i64 offset = (((i64)work.batch * call.q_len + query[r]) * call.heads + work.head) * HEAD_DIM + first;
        if (row + 8 * r + lane_id() / 4 < call.q_len) store_channels(call.out + offset * ELEMENT_BYTES, x);
      }
    }
  }
};
