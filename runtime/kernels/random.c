/* Counter-based random numbers, bit for bit those of the graph's RandomUniform; see `random_arguments`. */
#include "kernel.h"

/* MurmurHash3's finaliser. */
INLINE uvec mix(uvec bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}

KERNEL(random) {
    const random_arguments *p = arguments;
    const int32_t *key = resolve(work, p->key);
    float *target = resolve(work, p->target);
    const uvec seed = (uvec)splat_int(key[0]), step = (uvec)splat_int(key[1]),
               stream = (uvec)splat_int((int32_t)p->stream);
    const uvec inner = mix(mix(mix(seed + 0x9E3779B9u) + step) + stream);
    const uvec outer = mix(mix(mix(stream + 0x7F4A7C15u) + seed) + step);
    const span mine = share(p->elements, work->index, work->count);
    for (int64_t at = mine.first; at < mine.end; at += LANES) {
        const uvec bits = mix(mix((uvec)lane_numbers() + (uint32_t)at + inner) ^ outer);
        store_some(target + at, __builtin_convertvector((ivec)(bits >> 8), vec) * 0x1p-24f, mine.end - at);
    }
}
