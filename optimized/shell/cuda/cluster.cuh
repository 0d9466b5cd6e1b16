// Mail between the blocks of a cluster. A value goes straight to its reader's shared memory and
// counts itself on a barrier there, so an exchange takes one trip and no fence.

__device__ inline unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ inline unsigned in_block(const void* own, int block) {
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(own)), "r"(block));
    return address;
}

__device__ inline void cluster_sync() {
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

__device__ inline void barrier_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ inline void barrier_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

template <int SIZE>
struct Inbox {
    alignas(16) float values[SIZE];
    unsigned long long barrier;

    // One thread opens it, and before each delivery says how many values will come.
    __device__ void open() {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&barrier)) : "memory");
    }

    __device__ void expect(int count) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     ::"r"(shared_address(&barrier)), "r"(4 * count) : "memory");
    }

    // To this same inbox in another block.
    __device__ void send(int block, int place, float value) {
        const unsigned start = in_block(values, block);
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                     ::"r"(start + 4 * place), "r"(__float_as_uint(value)), "r"(start + 4 * SIZE) : "memory");
    }

    __device__ void wait(int delivery) {
        constexpr int MOST_TRIES = 1 << 22;
        for (int tries = 0;; ++tries) {
            unsigned has_come;
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 p, [%1], %2;"
                         "  selp.u32 %0, 1, 0, p; }"
                         : "=r"(has_come) : "r"(shared_address(&barrier)), "r"(delivery & 1) : "memory");
            if (has_come) break;
            if (tries == MOST_TRIES) __trap();
        }
        // For shared memory alone: a full acquire would also empty the L1 cache.
        asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
    }
};
