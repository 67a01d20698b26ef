// What every use of Hopper's wgmma needs. Four warps issue it together, and it runs while they go on.

// An operand of unswizzled pieces: 128 bytes to the next along the depth, `group_bytes` to the next 8 rows.
INLINE unsigned long long describe(u32 address, int group_bytes) {
  return (unsigned long long)(group_bytes / 16) << 32 | address / 16 + (128 / 16 << 16);
}

#define GROUP(K, d, n) K(d[n][0]), K(d[n][1]), K(d[n][2]), K(d[n][3])
#define GROUPS_8(K, d, n) GROUP(K, d, n), GROUP(K, d, n + 1), GROUP(K, d, n + 2), GROUP(K, d, n + 3), \
                          GROUP(K, d, n + 4), GROUP(K, d, n + 5), GROUP(K, d, n + 6), GROUP(K, d, n + 7)
#define FIRST_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NEXT_32 "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

INLINE void begin_matrix_work() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_matrix_work() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
INLINE void finish_matrix_work() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// wgmma and bulk copies see a thread's writes to shared memory only after this and a barrier.
INLINE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

struct Barrier {
  unsigned long long state;
  INLINE void init(int count) { asm volatile("mbarrier.init.shared.b64 [%0],%1;" ::"r"(shared_address(this)), "r"(count)); }
  INLINE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _,[%0];" ::"r"(shared_address(this)) : "memory"); }
  INLINE void wait(u32 parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done,[%0],%1; @!done bra again;}"
                 ::"r"(shared_address(this)), "r"(parity) : "memory");
  }
};

template <int LENGTH> struct RingPosition {
  u32 stage = 0, parity = 0;
  INLINE void advance() {
    if (++stage == LENGTH) stage = 0, parity ^= 1;
  }
};

template <int BYTES> INLINE void expect_bytes(u32 barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _,[%0],%1;" ::"r"(barrier), "n"(BYTES) : "memory");
}

template <int BYTES> INLINE void start_bulk_copy(void* to, const void* from, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1],%2,[%3];"
               ::"r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(barrier) : "memory");
}

// True in one lane. Unlike a test of the lane's number, this lets the assembler issue bulk copies without a loop.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred one; elect.sync _|one,0xffffffff; selp.u32 %0,1,0,one;}" : "=r"(elected));
  return elected;
}
