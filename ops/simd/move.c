/* Copies, transposition and resampling. */
#include "internal.h"

void K(copy_rows)(size_t rows, size_t cols, const float *x, ptrdiff_t x_stride, float *y, size_t y_stride)
{
    for (; rows; rows--, x += x_stride, y += y_stride)
        FOR_VECTORS(i, n, cols, vec_store_part(y + i, vec_load_part(x + i, n), n));
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

INLINE void transpose_4x4(const float *x, size_t x_stride, float *y, size_t y_stride)
{
    quad q[4];
    UNROLLED(i, 4) q[i] = *(const quad *)(x + i * x_stride);
    UNROLLED(i, 4) *(quad *)(y + i * y_stride) = (quad){q[0][i], q[1][i], q[2][i], q[3][i]};
}

/* Constant counts let the compiler vectorise the few-channel images that models take and give. */
INLINE void split_channels(const size_t rows, size_t cols, const float *restrict x, float *restrict y, size_t y_stride)
{
#pragma GCC ivdep
    for (size_t c = 0; c < cols; c++) UNROLLED(r, (int)rows) y[r * y_stride + c] = x[c * rows + r];
}

INLINE void join_channels(size_t rows, const size_t cols, const float *restrict x, size_t x_stride, float *restrict y)
{
    for (size_t r = 0; r < rows; r++) UNROLLED(c, (int)cols) y[r * cols + c] = x[c * x_stride + r];
}

void K(transpose)(size_t rows, size_t cols, const float *x, size_t x_stride, float *y, size_t y_stride)
{
    if (rows == x_stride && rows == 2) return split_channels(2, cols, x, y, y_stride);
    if (rows == x_stride && rows == 3) return split_channels(3, cols, x, y, y_stride);
    if (cols == y_stride && cols == 2) return join_channels(rows, 2, x, x_stride, y);
    if (cols == y_stride && cols == 3) return join_channels(rows, 3, x, x_stride, y);
    const size_t whole_rows = rows & ~(size_t)3, whole_cols = cols & ~(size_t)3;
    for (size_t first = 0; first < whole_cols; first += 16) /* a cache line of each output row at a time */
        for (size_t r = 0; r < whole_rows; r += 4)
            for (size_t c = first; c < MIN(first + 16, whole_cols); c += 4)
                transpose_4x4(x + c * x_stride + r, x_stride, y + r * y_stride + c, y_stride);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = r < whole_rows ? whole_cols : 0; c < cols; c++) y[r * y_stride + c] = x[c * x_stride + r];
}

INLINE void blend(size_t count, const float *low, const float *high, float weight, float *y)
{
    const vec far = vec_splat(weight), near = 1.0f - far;
    FOR_VECTORS(i, n, count,
        vec_store_part(y + i, vec_fma(vec_load_part(high + i, n), far, vec_load_part(low + i, n) * near), n));
}

void K(blend_rows)(size_t count, const float *low, const float *high, float weight, float *y)
{
    blend(count, low, high, weight, y);
}

void K(resample_row)(int linear, size_t count, const Tap *taps, size_t channels, const float *x, float *y)
{
    for (; count; count--, taps++, y += channels) {
        const float *low = x + taps->low * channels;
        if (linear) blend(channels, low, x + taps->high * channels, taps->weight, y);
        else FOR_VECTORS(i, n, channels, vec_store_part(y + i, vec_load_part(low + i, n), n));
    }
}
