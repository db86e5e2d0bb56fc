/* Selection by index and its gradient; the contract is at `gather_arguments`. */
#include "kernel.h"

/* Whatever an index holds, it cannot reach outside the table. */
INLINE int64_t clamped(int32_t index, int64_t length) { return index < 0 ? 0 : least(index, length - 1); }

KERNEL(gather) {
    const gather_arguments *p = arguments;
    const float *table = resolve(work, p->table);
    const int32_t *indices = resolve(work, p->indices);
    float *picked = resolve(work, p->picked);
    const span mine = share(p->outer * p->count, work->index, work->count);
    for (int64_t slice = mine.first; slice < mine.end; slice++) {
        const int64_t source = slice / p->count * p->length + clamped(indices[slice % p->count], p->length);
        gather_run(picked + slice * p->inner, table + source * p->inner, 1, p->inner);
    }
}

/* Each task owns a run of the table's slices and picks out the indices that fall in it. */
KERNEL(scatter_add) {
    const scatter_add_arguments *p = arguments;
    float *table = resolve(work, p->table);
    const int32_t *indices = resolve(work, p->indices);
    const float *picked = resolve(work, p->picked);
    const int64_t inner = p->inner;
    const span mine = share(p->outer * p->length, work->index, work->count);
    memset(table + mine.first * inner, 0, (size_t)((mine.end - mine.first) * inner) * sizeof *table);
    for (int64_t outer = mine.first / p->length; outer * p->length < mine.end; outer++) {
        for (int64_t each = 0; each < p->count; each++) {
            const int64_t slice = outer * p->length + clamped(indices[each], p->length);
            if (slice < mine.first || slice >= mine.end) continue;
            float *sums = table + slice * inner;
            const float *terms = picked + (outer * p->count + each) * inner;
            for (int64_t at = 0; at < inner; at += LANES)
                store_some(sums + at, load_some(sums + at, inner - at) + load(terms + at), inner - at);
        }
    }
}
