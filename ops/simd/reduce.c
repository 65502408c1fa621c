/* Reductions, and the normalisations built on them. */
#include <math.h>

#include "internal.h"

INLINE vec combine(const int kind, vec total, vec x)
{
    if (kind == BIN_ADD) return total + x;
    return vec_select(total != total, total, kind == BIN_MAX ? vec_max(total, x) : vec_min(total, x));
}

/* Folds `count` vectors of n elements, `stride` apart, into `total`. Four chains hide the latency. */
INLINE vec fold(const int kind, vec total, vec initial, const float *x, size_t count, size_t stride, size_t n)
{
    if (count >= 4) {
        vec chains[4] = {total, initial, initial, initial};
        for (; count >= 4; count -= 4, x += 4 * stride)
            UNROLLED(i, 4) chains[i] = combine(kind, chains[i], vec_load_part(x + i * stride, n));
        total = combine(kind, combine(kind, chains[0], chains[1]), combine(kind, chains[2], chains[3]));
    }
    for (; count; count--, x += stride) total = combine(kind, total, vec_load_part(x, n));
    return total;
}

INLINE float fold_contiguous(const int kind, float initial, const float *x, size_t count)
{
    const vec start = vec_splat(initial);
    const size_t tail = count % VLEN;
    vec total = fold(kind, start, start, x, count / VLEN, VLEN, VLEN);
    if (tail) total = combine(kind, total, vec_select(first_elements(tail), vec_load_part(x + count - tail, tail), start));
    if (kind == BIN_ADD) return vec_sum(total);
    float best = total[0];
    UNROLLED(i, VLEN)
        if ((kind == BIN_MAX ? total[i] > best : total[i] < best) || total[i] != total[i]) best = total[i];
    return best;
}

INLINE void reduce_as(const int kind, float initial, float scale, size_t rows, size_t row_stride, size_t cols,
                      size_t col_stride, size_t channels, const float *x, float *y)
{
    if (rows == 1 && col_stride == 1) {
        *y = scale * fold_contiguous(kind, initial, x, cols);
        return;
    }
    const vec start = vec_splat(initial);
    FOR_VECTORS(c, n, channels,
        vec total = start;
        for (size_t r = 0; r < rows; r++) total = fold(kind, total, start, x + r * row_stride + c, cols, col_stride, n);
        vec_store_part(y + c, total * scale, n));
}

void K(reduce)(int kind, float initial, float scale, size_t rows, size_t row_stride, size_t cols, size_t col_stride,
               size_t channels, const float *x, float *y)
{
    if (kind == BIN_ADD) reduce_as(BIN_ADD, initial, scale, rows, row_stride, cols, col_stride, channels, x, y);
    else if (kind == BIN_MAX) reduce_as(BIN_MAX, initial, scale, rows, row_stride, cols, col_stride, channels, x, y);
    else reduce_as(BIN_MIN, initial, scale, rows, row_stride, cols, col_stride, channels, x, y);
}

INLINE void softmax_column(size_t length, size_t stride, const float *x, float *y, size_t n)
{
    vec peak = vec_load_part(x, n), total = {0};
    for (size_t k = 1; k < length; k++) peak = vec_max(peak, vec_load_part(x + k * stride, n));
    for (size_t k = 0; k < length; k++) {
        const vec power = vec_lifted_exp(vec_load_part(x + k * stride, n) - peak);
        vec_store_part(y + k * stride, power, n);
        total += power;
    }
    const vec scale = 1.0f / total;
    for (size_t k = 0; k < length; k++) vec_store_part(y + k * stride, vec_load_part(y + k * stride, n) * scale, n);
}

void K(softmax_columns)(size_t length, size_t count, size_t stride, const float *x, float *y)
{
    FOR_VECTORS(c, n, count, softmax_column(length, stride, x + c, y + c, n));
}

/* Of at least VLEN numbers. A NaN may be missed, since it reaches the row's sum anyway. */
INLINE float row_peak(const float *x, size_t length)
{
    vec even = vec_load(x), odd = vec_load(x + length - VLEN);
    size_t i = VLEN;
    for (; i + 2 * VLEN <= length; i += 2 * VLEN)
        even = vec_max(even, vec_load(x + i)), odd = vec_max(odd, vec_load(x + i + VLEN));
    if (i + VLEN <= length) even = vec_max(even, vec_load(x + i));
    return vec_peak(vec_max(even, odd));
}

/* e^(x - peak) * 2^LIFT, for x up to peak. Rounding the exponent costs relative precision only in results that are too
 * small to count beside 1. */
INLINE vec exp_below(float peak, vec x)
{
    return vec_exp2(vec_max(vec_splat(-127 - LIFT), (x - peak) * 1.44269504f), LIFT);
}

void K(softmax_rows)(size_t rows, size_t length, const float *x, float *y)
{
    enum { BATCH = 64 };
    if (length < VLEN) { /* rows this short would leave the vectors empty, so they become columns */
        float columns[VLEN * BATCH];
        for (size_t r = 0; r < rows; r += BATCH) {
            const size_t count = MIN(BATCH, rows - r);
            K(transpose)(length, count, x + r * length, length, columns, BATCH);
            K(softmax_columns)(length, count, BATCH, columns, columns);
            K(transpose)(count, length, columns, BATCH, y + r * length, length);
        }
        return;
    }
    /* Each stage is done for several rows before the next, so that one row's long chain overlaps the others'. */
    const size_t together = MAX(MIN(2048 / length, BATCH), 1);
    for (size_t count; rows; rows -= count, x += count * length, y += count * length) {
        float numbers[BATCH];
        count = MIN(rows, together);
        for (size_t r = 0; r < count; r++) numbers[r] = row_peak(x + r * length, length);
        for (size_t r = 0; r < count; r++) {
            const float peak = numbers[r], *from = x + r * length;
            vec total = {0};
            size_t done = 0;
            for (vec four[4]; done + 4 * VLEN <= length; done += 4 * VLEN) {
                UNROLLED(j, 4) four[j] = exp_below(peak, vec_load(from + done + j * VLEN));
                UNROLLED(j, 4) vec_store(y + r * length + done + j * VLEN, four[j]);
                total += (four[0] + four[1]) + (four[2] + four[3]);
            }
            FOR_VECTORS(i, n, length - done,
                const vec power = exp_below(peak, vec_load_part(from + done + i, n));
                vec_store_part(y + r * length + done + i, power, n);
                total += n == VLEN ? power : vec_select(first_elements(n), power, (vec){0}));
            numbers[r] = 1.0f / vec_sum(total);
        }
        for (size_t r = 0; r < count; r++) {
            float *row = y + r * length, scale = numbers[r];
            FOR_VECTORS(i, n, length, vec_store_part(row + i, vec_load_part(row + i, n) * scale, n));
        }
    }
}

void K(layer_norm)(size_t rows, size_t length, const float *x, const float *scale, const float *shift, float epsilon,
                   float *y)
{
    for (; rows; rows--, x += length, y += length) {
        const float mean = fold_contiguous(BIN_ADD, 0, x, length) / length;
        vec squares = {0};
        FOR_VECTORS(i, n, length,
            vec centred = vec_load_part(x + i, n) - mean;
            if (n != VLEN) centred = vec_select(first_elements(n), centred, (vec){0});
            squares = vec_fma(centred, centred, squares));
        const float inverse = 1.0f / sqrtf(vec_sum(squares) / length + epsilon);
        FOR_VECTORS(i, n, length,
            const vec normal = (vec_load_part(x + i, n) - mean) * inverse;
            vec_store_part(y + i, vec_fma(normal, vec_load_part(scale + i, n), vec_load_part(shift + i, n)), n));
    }
}
