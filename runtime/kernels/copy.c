/* Changes of layout, padding, concatenation and filling; the contract is at `copy_arguments`. */
#include "kernel.h"

enum { BLOCK = LINE }; /* rows in a strip: a transpose then uses all of every cache line it touches */

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

INLINE void transpose_4x4(float *to, int64_t to_row, const float *from, int64_t from_column) {
    quad in[4];
    UNROLLED for (int column = 0; column < 4; column++) in[column] =
        *(const quad *)(from + column * from_column);
    const quad low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
               high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
    const quad low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5),
               high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
    *(quad *)to = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
    *(quad *)(to + to_row) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
    *(quad *)(to + 2 * to_row) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
    *(quad *)(to + 3 * to_row) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
}

static void copy_elements(const copy_arguments *p, float *to, const float *from, span rows, span columns) {
    const int64_t to_row = p->target_row, from_row = p->source_row;
    for (int64_t column = columns.first; column < columns.end; column++) {
        float *target = to + column * p->target_column;
        const float *source = from + column * p->source_column;
        for (int64_t row = rows.first; row < rows.end; row++)
            memcpy(target + row * to_row, source + row * from_row, sizeof *to);
    }
}

/* At most BLOCK rows. */
static void copy_strip(const copy_arguments *p, float *to, const float *from, int64_t rows) {
    const int64_t to_row = p->target_row, from_column = p->source_column, columns = p->columns;
    if (p->target_column == 1 && (from_column == 0 || from_column == 1)) {
        for (int64_t row = 0; row < rows; row++)
            gather_run(to + row * to_row, from + row * p->source_row, from_column, columns);
        return;
    }
    const bool is_transpose = p->target_column == 1 && p->source_row == 1;
    const int64_t whole_rows = rows / 4 * 4, whole_columns = is_transpose ? columns / 4 * 4 : 0;
    for (int64_t column = 0; column < whole_columns; column += 4)
        for (int64_t row = 0; row < whole_rows; row += 4)
            transpose_4x4(to + row * to_row + column, to_row, from + column * from_column + row, from_column);
    if (whole_rows < rows) copy_elements(p, to, from, (span){whole_rows, rows}, (span){0, whole_columns});
    copy_elements(p, to, from, (span){0, rows}, (span){whole_columns, columns});
}

KERNEL(copy) {
    const copy_arguments *p = arguments;
    const float *source = resolve(work, p->source);
    float *target = resolve(work, p->target);
    const int64_t strips = divide_up(p->rows, BLOCK);
    const span mine = share(p->planes * strips, work->index, work->count);
    cursor from = cursor_at(&p->source_planes, mine.first / strips),
           to = cursor_at(&p->target_planes, mine.first / strips);
    for (int64_t strip = mine.first, row = strip % strips * BLOCK; strip < mine.end; strip++) {
        copy_strip(p, target + to.offset + row * p->target_row, source + from.offset + row * p->source_row,
                   least(BLOCK, p->rows - row));
        if ((row += BLOCK) < p->rows) continue;
        row = 0;
        cursor_advance(&from, &p->source_planes, 1);
        cursor_advance(&to, &p->target_planes, 1);
    }
}
