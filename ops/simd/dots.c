/* The product of a few rows by a transposed matrix that is read once, as it lies: packing it would cost more. */
#include "internal.h"

#define PAIRS_2(x, i) x[i], x[i + 2]
#define PAIRS_4(x, i) PAIRS_2(x, i), PAIRS_2(x, i + 4)
#if defined(ISA_AVX512) || defined(ISA_WIDE)
#define EVERY_OTHER(x, i) PAIRS_4(x, i), PAIRS_4(x, i + 8)
#elif defined(ISA_AVX2)
#define EVERY_OTHER PAIRS_4
#else
#define EVERY_OTHER PAIRS_2
#endif

/* The sums of a's neighbouring elements, and then those of b's. */
INLINE vec add_pairs(vec a, vec b)
{
    return (vec){EVERY_OTHER(a, 0), EVERY_OTHER(b, 0)} + (vec){EVERY_OTHER(a, 1), EVERY_OTHER(b, 1)};
}

/* Element c is the dot product of `a` and row c of b, or of the last of its `cols` rows. */
INLINE vec dots(size_t cols, size_t depth, const float *a, const float *b, size_t b_stride, int fetches)
{
    vec sum[VLEN];
    UNROLLED(c, VLEN) sum[c] = vec_splat(0);
    FOR_VECTORS(i, n, depth,
        const vec left = vec_load_part(a + i, n);
        UNROLLED(c, VLEN) {
            const float *right = b + MIN((size_t)c, cols - 1) * b_stride + i;
            if (fetches) __builtin_prefetch(right + VLEN * b_stride);
            sum[c] = vec_fma(left, vec_load_part(right, n), sum[c]);
        });
    UNROLLED(c, VLEN - 1) sum[c] = add_pairs(sum[2 * c % VLEN], sum[(2 * c + 1) % VLEN]); /* a tree, in a ring */
    return sum[VLEN - 2];
}

void K(dot_rows)(size_t rows, size_t cols, size_t depth, const float *a, size_t a_stride, const float *b,
                 size_t b_stride, float *y, size_t y_stride)
{
    FOR_VECTORS(c, count, cols,
        const float *block = b + c * b_stride;
        vec_store_part(y + c, dots(count, depth, a, block, b_stride, 1), count);
        for (size_t r = 1; r < rows; r++)
            vec_store_part(y + r * y_stride + c, dots(count, depth, a + r * a_stride, block, b_stride, 0), count));
}
