/* Rounds a product's rows of floats to integers, each row by its own scale, so that no row depends on another. */
#include <float.h>
#include <math.h>

#include "bytes.h"

/* A row of shorts and a column of weights each have at most this norm before rounding, which adds at most half the root
 * of the depth. By Cauchy and Schwarz, no sum of their products then passes 46340^2, which is below 2^31. */
#define SHORT_NORM 46000.0f

typedef struct { const float *const *pieces; size_t taps, skipped, depth; } Row;

INLINE const float *piece_of(Row row, size_t tap) { return row.pieces[tap * CONV_BLOCK] + row.skipped; }

/* What stands for 1 in the integers. */
INLINE float unit_for(int shorts, float largest, float norm)
{
    return shorts ? MAX(largest * (1.0f / 32767), norm * (1 / SHORT_NORM)) : largest * (1.0f / 127);
}

/* For a row that is not finite, or whose squares leave float32's range. Only the signs of its infinities are kept, and
 * then its scale is infinite, so that each result is infinite or NaN. */
static float narrow_extreme_row(Row row, int shorts, char *target)
{
    double largest = 0, squares = 0;
    for (size_t tap = 0; tap < row.taps; tap++)
        for (const float *x = piece_of(row, tap); x < piece_of(row, tap) + row.depth; x++)
            largest = fmax(largest, fabsf(*x)), squares += (double)*x * *x;
    const int finite = squares <= DBL_MAX;
    const double unit = largest * unit_for(shorts, 1, sqrt(squares) / largest);
    for (size_t tap = 0, i = 0; tap < row.taps; tap++)
        for (const float *x = piece_of(row, tap); x < piece_of(row, tap) + row.depth; x++, i++) {
            const int level = finite ? lrint(*x / unit) : (*x == INFINITY) - (*x == -INFINITY);
            if (shorts) ((int16_t *)target)[i] = level;
            else ((uint8_t *)target)[i] = level + 128;
        }
    return finite ? unit : squares;
}

/* The largest size in the row, and the sum of its squares. */
INLINE void measure_row(Row row, float *largest, float *squares)
{
    vec peaks[2] = {{0}}, sums[2] = {{0}};
    for (size_t tap = 0; tap < row.taps; tap++) {
        const float *x = piece_of(row, tap);
        size_t done = 0;
        for (; done + 2 * VLEN <= row.depth; done += 2 * VLEN) UNROLLED(j, 2) {
            const vec d = vec_load(x + done + j * VLEN);
            peaks[j] = vec_max(peaks[j], vec_abs(d)), sums[j] = vec_fma(d, d, sums[j]);
        }
        FOR_VECTORS(i, n, row.depth - done, const vec d = vec_load_part(x + done + i, n);
                    peaks[0] = vec_max(peaks[0], vec_abs(d)), sums[0] = vec_fma(d, d, sums[0]));
    }
    *largest = vec_peak(vec_max(peaks[0], peaks[1])), *squares = vec_sum(sums[0] + sums[1]);
}

/* It writes whole vectors, so the pieces go in order. */
INLINE void round_row(Row row, const int shorts, float factor, char *target)
{
    enum { MOST = 4 };
    const int together = shorts ? 2 : MOST;
    for (size_t tap = 0; tap < row.taps; tap++, target += row.depth << shorts) {
        const float *x = piece_of(row, tap);
        for (size_t done = 0; done < row.depth; done += together * VLEN) {
            vec d[MOST];
            if (done + together * VLEN <= row.depth) {
                UNROLLED(j, together) d[j] = vec_load(x + done + j * VLEN) * factor;
            } else UNROLLED(j, together) {
                const size_t at = done + j * VLEN;
                d[j] = at < row.depth ? vec_load_part(x + at, MIN(row.depth - at, VLEN)) * factor : (vec){0};
            }
            if (shorts) store_shorts((int16_t *)target + done, d[0], d[1]);
            else store_rounded((uint8_t *)target + done, MOST, d, 128, VLEN);
        }
    }
}

/* Each stage is done for several rows before the next, so that one row's long chain overlaps the others'. */
INLINE void narrow_as(const int shorts, const Product *p, float *scales)
{
    enum { TOGETHER = 8 };
    const size_t depth = p->weights->depth / p->taps;
    for (size_t first = 0; first < p->rows; first += TOGETHER) {
        float largest[TOGETHER], squares[TOGETHER];
        const size_t count = MIN(TOGETHER, p->rows - first);
        for (size_t i = 0; i < count; i++) {
            measure_row((Row){p->a + first + i, p->taps, p->skipped, depth}, &largest[i], &squares[i]);
            scales[first + i] = unit_for(shorts, largest[i], sqrtf(squares[i]));
        }
        for (size_t i = 0, r = first; i < count; i++, r++) {
            const Row row = {p->a + r, p->taps, p->skipped, depth};
            char *target = p->scratch + r * p->weights->row_scratch;
            if (squares[i] > 1e-25f && squares[i] <= FLT_MAX) round_row(row, shorts, 1 / scales[r], target);
            else if (largest[i] == 0 && squares[i] == 0) round_row(row, shorts, 0, target);
            else scales[r] = narrow_extreme_row(row, shorts, target);
        }
    }
}

void K(narrow_rows)(const Product *p, float *scales)
{
    if (p->weights->multiplier->arithmetic == NARROW_INT16) narrow_as(1, p, scales);
    else narrow_as(0, p, scales);
}
