/* Depthwise convolution. Weights are [rows][cols][channels padded to MAX_LANES]; a vector spans channels. */
#include "internal.h"

enum { PIXELS = 8, MAX_SIZE = 7, PART = 4 };

/* The part of one output row that is being computed, with its window clipped to the image's rows. */
typedef struct {
    const ConvJob *job;
    const float *x, *weights, *residual; /* at the first window row inside the image; at the output row */
    float *y;
    ptrdiff_t rows, x_row, padded;
} Strip;

/* PIXELS outputs by `n` channels. With a constant size, each input is loaded once a row; size 0 takes any window,
 * and size PART any that is not dilated, that many columns at a time. `edge` checks every column. */
INLINE void block(const int size, const int stride, const int edge, const Strip *s, ptrdiff_t col, size_t channel,
                  size_t n)
{
    const ConvJob *job = s->job;
    const ptrdiff_t channels = job->channels, left = col * job->cols.stride - job->cols.pad;
    const size_t width = job->cols.in;
    const ptrdiff_t count = edge ? job->cols.out - col : PIXELS;
    const float *x = s->x + left * channels + channel, *weights = s->weights + channel;
    vec sums[PIXELS];
    UNROLLED(p, PIXELS) sums[p] = (vec){0};
    for (ptrdiff_t rows = s->rows; rows > 0; rows--, x += s->x_row) {
        ptrdiff_t done = 0;
        for (; size && (size == PART ? done + PART <= job->cols.size : !done); done += size) {
            vec w[MAX_SIZE];
            UNROLLED(j, size) w[j] = vec_load(weights), weights += s->padded;
            const float *from = x + done * channels;
            UNROLLED(i, (PIXELS - 1) * stride + size) {
                const vec pixel = !edge || (size_t)(left + done + i) < width ? vec_load_part(from, n) : (vec){0};
                from += channels;
                __asm__("" : "+r"(from)); /* else the compiler spills a table of offsets */
                UNROLLED(j, size) if (i >= j && (i - j) % stride == 0 && (i - j) / stride < PIXELS)
                    sums[(i - j) / stride] = vec_fma(pixel, w[j], sums[(i - j) / stride]);
            }
        }
        if (size && size != PART) continue;
        for (ptrdiff_t j = done; j < job->cols.size; j++, weights += s->padded) {
            const vec w = vec_load(weights);
            UNROLLED(p, PIXELS) {
                const ptrdiff_t i = p * job->cols.stride + j * job->cols.dilation;
                const vec pixel = !edge || (size_t)(left + i) < width ? vec_load_part(x + i * channels, n) : (vec){0};
                sums[p] = vec_fma(pixel, w, sums[p]);
            }
        }
    }
    const size_t at = col * channels + channel;
    UNROLLED(p, PIXELS) sums[p] += vec_load(job->epilogue.bias + channel); /* last, as in gemm.c */
    if (s->residual) UNROLLED(p, PIXELS) if (p < count) sums[p] += vec_load_part(s->residual + at + p * channels, n);
    finish_in_registers(&job->epilogue, channel, PIXELS, 1, sums);
    UNROLLED(p, PIXELS) if (p < count) vec_store_part(s->y + at + p * channels, sums[p], n);
}

INLINE void blocks(const int size, const int stride, const Strip *s, ptrdiff_t first, ptrdiff_t stop)
{
    const Axis cols = s->job->cols;
    const size_t channels = s->job->channels;
    const ptrdiff_t span = (PIXELS - 1) * cols.stride + (cols.size - 1) * cols.dilation + 1;
    for (ptrdiff_t col = first; col < stop; col += PIXELS) {
        const ptrdiff_t left = col * cols.stride - cols.pad;
        if (left >= 0 && left + span <= cols.in) FOR_VECTORS(c, n, channels, block(size, stride, 0, s, col, c, n));
        else FOR_VECTORS(c, n, channels, block(size, stride, 1, s, col, c, n));
    }
}

typedef void Blocks(const Strip *s, ptrdiff_t first, ptrdiff_t stop);
#define BLOCKS(size, stride)                                                                                           \
    static void blocks_##size##_##stride(const Strip *s, ptrdiff_t first, ptrdiff_t stop)                              \
    {                                                                                                                  \
        blocks(size, stride, s, first, stop);                                                                          \
    }
BLOCKS(3, 1) BLOCKS(3, 2) BLOCKS(5, 1) BLOCKS(5, 2) BLOCKS(7, 1) BLOCKS(4, 1) BLOCKS(0, 1)

static Blocks *pick_blocks(const Axis *cols)
{
    if (cols->dilation > 1 || cols->stride > 2) return blocks_0_1;
    if (cols->size == 3) return cols->stride == 1 ? blocks_3_1 : blocks_3_2;
    if (cols->size == 5) return cols->stride == 1 ? blocks_5_1 : blocks_5_2;
    if (cols->stride == 2) return blocks_0_1;
    return cols->size == 7 ? blocks_7_1 : blocks_4_1;
}

/* Items are ordered (image, output row, segment). */
void K(depthwise)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Axis rows = job->rows, cols = job->cols;
    const ptrdiff_t channels = job->channels, padded = round_up(channels, MAX_LANES), pitch = cols.in * channels;
    const size_t segments = (cols.out + DEPTHWISE_SEGMENT - 1) / DEPTHWISE_SEGMENT;
    Blocks *const compute = pick_blocks(&cols);
    for (size_t item = start, taken; item < stop; item += taken) {
        const size_t row = item / segments, segment = item % segments, at = row * cols.out * channels;
        taken = MIN(stop - item, segments - segment);
        const ptrdiff_t top = (ptrdiff_t)(row % rows.out) * rows.stride - rows.pad;
        const ptrdiff_t skipped = top < 0 ? (rows.dilation - 1 - top) / rows.dilation : 0;
        const ptrdiff_t inside = MIN(rows.size, (rows.in - top + rows.dilation - 1) / rows.dilation) - skipped;
        const float *x = job->x + ((ptrdiff_t)(row / rows.out) * rows.in + top + skipped * rows.dilation) * pitch;
        const Strip strip = {job, x, job->weights.data + skipped * cols.size * padded,
                             job->residual ? job->residual + at : NULL, job->y + at, inside, rows.dilation * pitch,
                             padded};
        const ptrdiff_t first = segment * DEPTHWISE_SEGMENT;
        const ptrdiff_t end = MIN(first + (ptrdiff_t)taken * DEPTHWISE_SEGMENT, cols.out);
        compute(&strip, first, end);
        if (is_late(&job->epilogue))
            K(finish_late)(&job->epilogue, end - first, 0, channels, strip.y + first * channels, channels);
    }
}
