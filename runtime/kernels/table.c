/* One instruction set's kernels, by number. */
#include "kernel.h"

static double multiply_adds(void) {
    enum { CHAINS = 12, ROUNDS = 50000 }; /* enough independent chains to hide the latency */
    volatile float opaque = 0.5f;
    vec factor = splat(opaque), chains[CHAINS], total = {0};
    UNROLLED for (int chain = 0; chain < CHAINS; chain++) chains[chain] = splat(opaque);
    for (int round = 0; round < ROUNDS; round++) {
        UNROLLED for (int chain = 0; chain < CHAINS; chain++) chains[chain] = chains[chain] * factor + factor;
    }
    UNROLLED for (int chain = 0; chain < CHAINS; chain++) total += chains[chain];
    for (int lane = 0; lane < LANES; lane++) opaque = total[lane];
    return 2.0 * LANES * CHAINS * ROUNDS;
}

#define X(name) PER_SET(run_##name),
const kernel_set PER_SET(kernels) = {{KERNELS(X)}, multiply_adds};
