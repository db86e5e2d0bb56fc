/* The four passes of batch normalisation; the contract is at `normalize_arguments`.
 *
 * The map kernel could run them, but it loads every coefficient anew for every vector. Here a block of rows
 * that fits the first-level cache is swept one vector of channels at a time, with its coefficients and sums
 * in registers, while the next block is fetched in the order of memory.
 */
#include "kernel.h"

enum { BLOCK_ELEMENTS = 1024, ROWS_AT_ONCE = 4 };

typedef struct {
    vec center, factor, shift, slope, offset;
} coefficients;

/* One vector. Returns what is stored or first summed; `product` receives what is summed second. */
INLINE vec evaluate(const coefficients *k, const float *x, const float *other, vec *product,
                    const normalize_pass pass, const bool has_other, const bool rectified) {
    const vec centered = load(x) - k->center, normal = centered * k->factor + k->shift;
    if (pass == NORMALIZE_APPLY) {
        const vec sum = has_other ? normal + load(other) : normal;
        return rectified ? relu(sum) : sum;
    }
    vec value = pass == NORMALIZE_MOMENTS ? centered : load(other);
    if (rectified) value = (vec)((normal > 0) & (ivec)value);
    *product = value * centered;
    return pass == NORMALIZE_GRADIENT ? (value - (centered * k->slope + k->offset)) * k->factor : value;
}

INLINE vec load_or_zero(const float *values, int64_t at) { return values ? load(values + at) : splat(0); }

INLINE void sweep(const normalize_arguments *p, const task *work, const normalize_pass pass,
                  const bool has_other, const bool rectified) {
    const bool sums = pass == NORMALIZE_MOMENTS || pass == NORMALIZE_SUMS;
    const int64_t channels = p->channels,
                  block_rows = round_up(divide_up(BLOCK_ELEMENTS, channels), ROWS_AT_ONCE);
    const float *x = resolve(work, p->x), *other = has_other ? resolve(work, p->other) : x;
    const float *center = resolve(work, p->center), *factor = resolve(work, p->factor),
                *shift = resolve(work, p->shift);
    const float *slope = resolve(work, p->slope), *offset = resolve(work, p->offset);
    float *y = resolve(work, p->y), *totals = work->scratch; /* [vectors of channels][2] */
    if (sums) memset(totals, 0, 2 * (size_t)round_up(channels, LANES) * sizeof *totals);

    const span mine = share(p->rows, work->index, work->count);
    for (int64_t first = mine.first; first < mine.end; first += block_rows) {
        const int64_t end = least(first + block_rows, mine.end);
        int64_t ahead = (first + block_rows) * channels;
        for (int64_t channel = 0; channel < channels; channel += LANES) {
            const coefficients k = {load(center + channel), load_or_zero(factor, channel),
                                    load_or_zero(shift, channel), load_or_zero(slope, channel),
                                    load_or_zero(offset, channel)};
            const int64_t lanes = channels - channel;
            vec total[2][2] = {{{0}}}; /* two chains of each sum hide the latency */
            for (int64_t row = first; row < end; row += ROWS_AT_ONCE) {
                UNROLLED for (int r = 0; r < ROWS_AT_ONCE; r++) {
                    if (row + r >= end) break;
                    if (r * LANES % LINE == 0) {
                        __builtin_prefetch(x + ahead);
                        if (has_other) __builtin_prefetch(other + ahead);
                        if (pass == NORMALIZE_APPLY) __builtin_prefetch(y + ahead, 1);
                        ahead += LINE;
                    }
                    const int64_t at = (row + r) * channels + channel;
                    vec product,
                        value = evaluate(&k, x + at, other + at, &product, pass, has_other, rectified);
                    if (sums) total[0][r % 2] += value, total[1][r % 2] += product;
                    else store_some(y + at, value, lanes);
                }
            }
            UNROLLED for (int kind = 0; kind < 2; kind++) {
                float *into = totals + 2 * channel + kind * LANES;
                if (sums) store(into, load(into) + (total[kind][0] + total[kind][1]));
            }
        }
    }
    for (int64_t channel = 0; sums && channel < channels; channel += LANES) {
        for (int kind = 0; kind < 2; kind++)
            store_some(y + (2 * work->index + kind) * channels + channel,
                       load(totals + 2 * channel + kind * LANES), channels - channel);
    }
}

INLINE void sweep_either_way(const normalize_arguments *p, const task *work, const normalize_pass pass,
                             const bool has_other) {
    p->relu ? sweep(p, work, pass, has_other, true) : sweep(p, work, pass, has_other, false);
}

KERNEL(normalize) {
    const normalize_arguments *p = arguments;
    if (p->pass == NORMALIZE_MOMENTS) sweep(p, work, NORMALIZE_MOMENTS, false, false);
    else if (p->pass == NORMALIZE_SUMS) sweep_either_way(p, work, NORMALIZE_SUMS, true);
    else if (p->pass == NORMALIZE_GRADIENT) sweep_either_way(p, work, NORMALIZE_GRADIENT, true);
    else if (p->other == NO_ADDRESS) sweep_either_way(p, work, NORMALIZE_APPLY, false);
    else sweep_either_way(p, work, NORMALIZE_APPLY, true);
}
