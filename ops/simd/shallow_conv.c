/* Convolution of so few channels that a window's contiguous pieces are too short to point at one by one. The rows under
 * a run of windows are copied, with their padding, to a strip in which every window has the same offsets. */
#include "internal.h"

typedef struct { size_t planes, pixel, pitch; } Strip; /* pixel: floats a column; pitch: floats a row */

static Strip strip_of(const ConvJob *job)
{
    const size_t pixel = job->planar ? 1 : job->channels;
    const size_t columns = (CONV_BLOCK - 1) * job->cols.stride + (job->cols.size - 1) * job->cols.dilation + 1;
    return (Strip){job->channels / pixel, pixel, round_up(columns * pixel, MAX_VLEN) + MAX_VLEN};
}

size_t K(shallow_scratch)(const ConvJob *job)
{
    const Strip strip = strip_of(job);
    return strip.planes * job->rows.size * strip.pitch * sizeof(float) + job->weights.depth * sizeof(uint32_t);
}

/* target[0, count) = row[from, from + count), with zeros for what is outside [0, length). It may write a vector more. */
INLINE void copy_padded(const float *row, ptrdiff_t length, ptrdiff_t from, ptrdiff_t count, float *target)
{
    const ptrdiff_t first = MIN(MAX(-from, 0), count), stop = MAX(MIN(length - from, count), first);
    for (ptrdiff_t i = 0; i < first; i += VLEN) vec_store(target + i, (vec){0});
    FOR_VECTORS(i, n, (size_t)(stop - first), vec_store(target + first + i, vec_load_part(row + from + first + i, n)));
    for (ptrdiff_t i = stop; i < count; i += VLEN) vec_store(target + i, (vec){0});
}

/* Items are ordered (image, output row, block of CONV_BLOCK pixels). */
void K(shallow_conv)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Axis rows = job->rows, cols = job->cols;
    const Strip s = strip_of(job);
    const size_t lines = s.planes * rows.size, blocks = (cols.out + CONV_BLOCK - 1) / CONV_BLOCK;
    float *strip = (float *)(job->scratch + lane * job->scratch_bytes);
    uint32_t *offsets = (uint32_t *)(strip + lines * s.pitch), *offset = offsets;
    for (size_t line = 0; line < lines; line++)
        for (ptrdiff_t j = 0; j < cols.size; j++)
            for (size_t c = 0; c < s.pixel; c++) *offset++ = line * s.pitch + j * cols.dilation * s.pixel + c;
    const float *windows[CONV_BLOCK];
    for (size_t p = 0; p < CONV_BLOCK; p++) windows[p] = strip + p * cols.stride * s.pixel;

    for (size_t item = start; item < stop; item++) {
        const ptrdiff_t row = item / blocks, first = item % blocks * CONV_BLOCK, count = MIN(CONV_BLOCK, cols.out - first);
        const ptrdiff_t top = row % rows.out * rows.stride - rows.pad, left = first * cols.stride - cols.pad;
        const ptrdiff_t width = cols.in * s.pixel, reach = (count - 1) * cols.stride + (cols.size - 1) * cols.dilation + 1;
        const float *plane = job->x + row / rows.out * s.planes * rows.in * width;
        float *line = strip;
        for (size_t planes = s.planes; planes; planes--, plane += rows.in * width)
            for (ptrdiff_t i = 0, y = top; i < rows.size; i++, y += rows.dilation, line += s.pitch) {
                const int inside = 0 <= y && y < rows.in;
                copy_padded(plane + inside * y * width, inside * width, left * s.pixel, reach * s.pixel, line);
            }
        const size_t at = (row * cols.out + first) * job->outputs;
        const Product product = {windows, count, 1, &job->weights, &job->epilogue,
                                 job->residual ? job->residual + at : NULL, job->y + at, job->outputs, offsets};
        job->weights.multiplier->multiply(&product, 0, job->weights.panels);
    }
}
