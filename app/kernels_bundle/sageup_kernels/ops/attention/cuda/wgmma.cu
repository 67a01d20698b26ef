// Attention on Hopper's wgmma. A block stays on its multiprocessor and takes one piece of work after another.
// One producer thread streams tiles through a ring by bulk copies. Each consumer warpgroup owns 64 queries;
// they run out of step, so that one's softmax overlaps another's matrix work.

constexpr int CONSUMERS = WARPS / 4;
constexpr int CONSUMER_REGISTERS = 160, PRODUCER_REGISTERS = 32;
static_assert(CONSUMERS == 3 && KEYS == 128 && (HEAD_DIM == 64 || HEAD_DIM == 128) && ROW_MASK == NONE && !CAUSAL);

struct Shared {
  Tile tiles[STAGES];
  u32 q[CONSUMERS][QK_STEPS][8][2][32];
  Barrier full[STAGES], empty[STAGES];
};

#define SCORE_STEP(K, ADD)                                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 {" FIRST_32 "," NEXT_32 "},%64,%65," ADD ";" \
               : GROUPS_8(K, s, 0), GROUPS_8(K, s, 8) : "l"(a), "l"(b))
#define VALUE_STEP(K, ADD)                                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32.u8.u8 {" FIRST_32 "},{%32,%33,%34,%35},%36," ADD ";" \
               : GROUPS_8(K, product, 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

typedef int Product[8][4];  // 64 channels of P·V
constexpr int PRODUCTS = HEAD_DIM / 64;

// Also keeps the compiler from reading `result` any sooner.
template <int N> INLINE void await(int (&result)[N][4]) {
  finish_matrix_work();
  UNROLL for (int n = 0; n < N; n++) asm volatile("" : GROUP("+r", result, n)::"memory");
}

INLINE void start_scores(Scores& s, u32 queries, const Tile& tile) {
  begin_matrix_work();
  UNROLL for (int step = 0; step < QK_STEPS; step++) {
    const auto a = describe(queries, 256) + step * 64 * 2, b = describe(shared_address(tile.k), QK_STEPS * 256) + step * 16;
    if (step == 0) SCORE_STEP("=r", "0");
    else SCORE_STEP("+r", "1");
  }
  commit_matrix_work();
}

INLINE void start_product(Product& product, const Probabilities& p, const Tile& tile, int part) {
  begin_matrix_work();
  UNROLL for (int step = 0; step < PV_STEPS; step++) {
    const u32* a = p.bytes[step];
    const auto b = describe(shared_address(tile.v), 512) + ((step / 2 * V_GROUPS + part * 8) * 2 + step % 2) * 16;
    if (step == 0) VALUE_STEP("=r", "0");
    else VALUE_STEP("+r", "1");
  }
  commit_matrix_work();
}

INLINE int work_count(const Call& call) { return call.band_count() * call.group() * call.slabs; }

INLINE void produce(const Call& call, Shared& shared) {
  constexpr int TILE_BYTES = HALVES * (sizeof(PackedKeys) + sizeof(PackedValues) + HEADER_BYTES);
  RingPosition<STAGES> ring;
  for (int band = blockIdx.x; band < work_count(call); band += gridDim.x) {
    const Walk walk(call, Work::at(call, band));
    _Pragma("unroll 1") for (int index = 0; index < walk.length; index++, ring.advance()) {
      const u32 numbers[HALVES] = {walk.block_at(2 * index), walk.block_at(2 * index + 1)};
      shared.empty[ring.stage].wait(ring.parity ^ 1);
      const u32 full = shared_address(&shared.full[ring.stage]);
      expect_bytes<TILE_BYTES>(full);
      Tile& tile = shared.tiles[ring.stage];
      UNROLL for (int half = 0; half < HALVES; half++) {
        const Block& block = walk.blocks[numbers[half]];
        start_bulk_copy<sizeof(PackedKeys)>(&tile.k[half], &block.k, full);
        start_bulk_copy<sizeof(PackedValues)>(&tile.v[half], &block.v, full);
        start_bulk_copy<HEADER_BYTES>(&tile.headers[half], &block.header, full);
      }
    }
  }
}

struct Consumer {
  const Call& call;
  Shared& shared;
  const int id;
  RingPosition<STAGES> ring;

  INLINE const Tile& tile() const { return shared.tiles[ring.stage]; }
  INLINE void meet() const { asm volatile("bar.sync %0,128;" ::"r"(id + 1) : "memory"); }

  // Waits for the next tile, scores it and gives its kind.
  INLINE int score(Scores& s) {
    shared.full[ring.stage].wait(ring.parity);
    start_scores(s, shared_address(shared.q[id]), tile());
    const int kind = tile().kind();
    await(s);
    return kind;
  }

  INLINE void add_values(RowTile& rows, Probabilities& p) {
    rows.weigh(p);
    UNROLL for (int part = 0; part < PRODUCTS; part++) {
      Product product;
      start_product(product, p, tile(), part);
      await(product);
      if (part == PRODUCTS - 1) shared.empty[ring.stage].arrive();  // each thread, since each has read the scales
      UNROLL for (int n = 0; n < 8; n++) rows.add(8 * part + n, product[n], p);
    }
    ring.advance();
  }

  // One thing at a time: overlapping within a warpgroup needs so many registers that only two would fit.
  INLINE void go_through_tiles(RowTile& rows, const Work& work) {
    // A loop for plain tiles alone gains 3% where they come in long runs at head dim 128, and loses as much elsewhere.
    constexpr bool PLAIN_LOOP = !SPARSE && HEAD_DIM == 128;
    Scores s;
    Probabilities p;
    for (int left = Walk(call, work).length; left > 0; left--) {
      int kind;
      while ((kind = score(s)) == PLAIN && PLAIN_LOOP) {
        softmax<ConvertedScores, PLAIN>(s, tile().headers, rows.scales.q, p, [](int) {});
        add_values(rows, p);
        if (--left == 0) return;
      }
      if (kind == PLAIN) {
        softmax<ConvertedScores, PLAIN>(s, tile().headers, rows.scales.q, p, [](int) {});
      } else if (!SPARSE && kind == PEAKED) {
        softmax<ConvertedScores, PEAKED>(s, tile().headers, rows.scales.q, p, [](int) {});
      } else {
        const Walk walk(call, work);
        const LeftOut left_out = walk.left_out(tile(), walk.length - left);
        per_key_softmax<ConvertedScores>(s, tile().headers, rows.scales.q, p, [&](float bias, int j, int c, int) {
          return left_out.has(j, c) ? -INFINITE : bias;
        });
      }
      add_values(rows, p);
    }
  }

  // Into the L2 cache, or every block would wait for memory at the same moment.
  INLINE void prefetch_queries(const Work& work) const {
    const int row = work.query(call, work.first_row + threadIdx.x / 2);
    prefetch_row<2>(call.q, call.q.at(work.batch, work.head, row), threadIdx.x % 2);
  }

  INLINE void run() {
    const int warp = threadIdx.x / 32 % 4;
    Work next = Work::at(call, blockIdx.x);
    for (int index = blockIdx.x; index < work_count(call); index += gridDim.x) {
      const Work work = next;
      const int row = work.first_row + id * 64 + warp * 16;
      RowScales scales;
      RowSums sums;
      RowTile rows(scales, sums);
      meet();  // the last piece of work has finished with the queries
      rows.load_queries(call, work, row, [&](int step, int group, int half, u32 word) {
        shared.q[id][step][2 * warp + group][half][lane_id()] = word;
      });
      publish_shared_writes();
      meet();
      if (!SPARSE && index + gridDim.x < work_count(call)) prefetch_queries(next = Work::at(call, index + gridDim.x));
      go_through_tiles(rows, work);
      rows.store(call, work, work.first_row + opaque(threadIdx.x) / 32 * 16);
      if (SPARSE) return;  // there, each band has a thread block of its own
    }
  }
};

extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * 128, 1) attend(const __grid_constant__ Call call) {
  Shared& shared = dynamic_shared<Shared>();
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(WARPS * 32);
    publish_shared_writes();
  }
  __syncthreads();
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), warpgroup = warp / 4;  // tells the compiler that they are uniform
  if (warpgroup == CONSUMERS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
    if (warp % 4 == 0 && is_elected()) produce(call, shared);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
    Consumer{call, shared, warpgroup}.run();
  }
}
