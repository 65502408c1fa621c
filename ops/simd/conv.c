/* Direct convolution: the matrix product reads each window through pointers, so that there is no im2col. */
#include "internal.h"

/* How a window is cut into contiguous pieces. A whole row of it is one piece where memory allows. */
typedef struct { size_t run, pixel, planes, taps, depth; } Pieces; /* run: columns a piece; pixel: floats a column */

static Pieces cut_window(const ConvJob *job)
{
    const size_t run = job->groups == 1 && job->cols.dilation == 1 ? job->cols.size : 1;
    const size_t planes = job->planar ? job->channels : 1, taps = planes * job->rows.size * (job->cols.size / run);
    return (Pieces){run, job->planar ? 1 : job->channels, planes, taps, job->weights.depth / taps};
}

/* The multiplier's own, then the pointers, a piece of zeros, and room to copy the pieces that straddle the image's edge. */
size_t K(conv_scratch)(const ConvJob *job)
{
    const Pieces pieces = cut_window(job);
    const size_t copies = pieces.run > 1 ? CONV_BLOCK * job->weights.depth : 0;
    return CONV_BLOCK * job->weights.row_scratch + pieces.taps * CONV_BLOCK * sizeof(float *)
           + (pieces.depth * job->bundle + copies) * sizeof(float);
}

/* Zeros, or the four bytes that stand for zeros. */
INLINE void clear(const ConvJob *job, size_t count, float *target)
{
    const vec padding = (vec)(job->epilogue.input.zero * 0x01010101u - (uvec){0});
    FOR_VECTORS(i, n, count, vec_store_part(target + i, padding, n));
}

static int is_pointwise(const Axis *axis)
{
    return axis->size == 1 && axis->stride == 1 && axis->pad <= 0 && axis->out - axis->pad <= axis->in;
}

typedef struct { const ConvJob *job; const float *zeros; float *spare; } Edges;

static const float *edge_piece(const Pieces *pieces, const float *row, ptrdiff_t col, ptrdiff_t width, Edges *edges)
{
    const ptrdiff_t first = MAX(col, 0), stop = MIN(col + (ptrdiff_t)pieces->run, width);
    if (first >= stop) return edges->zeros;
    float *copy = edges->spare, *inside = copy + (first - col) * pieces->pixel;
    edges->spare += pieces->depth;
    clear(edges->job, pieces->depth, copy);
    K(copy_rows)(1, (stop - first) * pieces->pixel, row + first * pieces->pixel, 0, inside, 0);
    return copy;
}

/* Points at every piece of `count` neighbouring windows of one output row. */
static void point_along_row(const ConvJob *job, const Pieces *pieces, const float *image, ptrdiff_t out_row,
                            ptrdiff_t out_col, ptrdiff_t count, const float **starts, Edges *edges)
{
    const Axis rows = job->rows, cols = job->cols;
    const ptrdiff_t run = pieces->run, pixel = pieces->pixel;
    for (size_t plane = 0; plane < pieces->planes; plane++)
        for (ptrdiff_t i = 0; i < rows.size; i++)
            for (ptrdiff_t j = 0; j < cols.size; j += run, starts += CONV_BLOCK) {
                const ptrdiff_t y = out_row * rows.stride - rows.pad + i * rows.dilation;
                if (y < 0 || y >= rows.in) {
                    for (ptrdiff_t p = 0; p < count; p++) starts[p] = edges->zeros;
                    continue;
                }
                const float *row = image + (plane * rows.in + y) * cols.in * pixel;
                const ptrdiff_t x = out_col * cols.stride - cols.pad + j * cols.dilation;
                ptrdiff_t first = 0, stop = count;
                for (; first < stop && x + first * cols.stride < 0; first++)
                    starts[first] = edge_piece(pieces, row, x + first * cols.stride, cols.in, edges);
                for (; first < stop && x + (stop - 1) * cols.stride + run > cols.in; stop--)
                    starts[stop - 1] = edge_piece(pieces, row, x + (stop - 1) * cols.stride, cols.in, edges);
                for (ptrdiff_t p = first; p < stop; p++) starts[p] = row + (x + p * cols.stride) * pixel;
            }
}

static void point_at_windows(const ConvJob *job, const Pieces *pieces, const float *x, size_t first, size_t count,
                             const float **starts)
{
    if (is_pointwise(&job->rows) && is_pointwise(&job->cols) && !job->planar) {
        first -= job->rows.pad * job->cols.in; /* a band of rows */
        for (size_t p = 0; p < count; p++) starts[p] = x + (first + p) * job->channels;
        return;
    }
    float *zeros = (float *)(starts + pieces->taps * CONV_BLOCK);
    clear(job, pieces->depth * job->bundle, zeros);
    Edges edges = {job, zeros, zeros + pieces->depth * job->bundle};
    const size_t width = job->cols.out, height = job->rows.out, image = job->rows.in * job->cols.in * job->channels;
    for (size_t done = 0, run; done < count; done += run) {
        const size_t row = (first + done) / width, col = (first + done) % width;
        run = MIN(count - done, width - col);
        point_along_row(job, pieces, x + row / height * image, row % height, col, run, starts + done, &edges);
    }
}

static void convolve(const ConvJob *job, const Pieces *pieces, char *scratch, size_t bundle, size_t panel,
                     size_t first, size_t count)
{
    const float **starts = (const float **)(scratch + CONV_BLOCK * job->weights.row_scratch);
    point_at_windows(job, pieces, job->x + bundle * (job->channels / job->groups), first, count, starts);
    for (size_t group = bundle; group < MIN(bundle + job->bundle, job->groups); group++) {
        const Packed weights = nth_matrix(&job->weights, group);
        const Epilogue epilogue = from_channel(job->epilogue, group * weights.cols);
        const size_t at = first * job->outputs + group * weights.cols;
        float *y = job->epilogue.result == RESULT_BYTES ? (float *)((char *)job->y + at) : job->y + at;
        const Product product = {starts, count, pieces->taps, &weights, &epilogue,
                                 job->residual ? job->residual + at : NULL, y, job->outputs, NULL,
                                 (group - bundle) * pieces->depth, scratch};
        weights.multiplier->multiply(&product, panel, MIN(panel + job->item_panels, weights.panels));
    }
}

/* The first pixel of [first, stop) that has this mark, or stop. */
static size_t find_mark(const unsigned char *marks, int mark, size_t first, size_t stop)
{
    const unsigned char *found = memchr(marks + first, mark, stop - first);
    return found ? (size_t)(found - marks) : stop;
}

/* Items are ordered (bundle of groups, part of the panels, unit of pixels). */
void K(conv)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Pieces pieces = cut_window(job);
    char *scratch = job->scratch + lane * job->scratch_bytes;
    const size_t units = (job->pixels + CONV_UNIT - 1) / CONV_UNIT;
    const size_t parts = (job->weights.panels + job->item_panels - 1) / job->item_panels;
    for (size_t item = start, taken; item < stop; item += taken) {
        const size_t unit = item % units, panel = item / units % parts * job->item_panels;
        const size_t bundle = item / units / parts * job->bundle;
        taken = MIN(MIN(stop - item, units - unit), CONV_BLOCK / CONV_UNIT);
        const size_t end = MIN((unit + taken) * CONV_UNIT, job->pixels);
        for (size_t first = unit * CONV_UNIT, next = end; first < end; first = next) {
            if (job->spoilt) first = find_mark(job->spoilt, 1, first, end), next = find_mark(job->spoilt, 0, first, end);
            if (first < next) convolve(job, &pieces, scratch, bundle, panel, first, next - first);
        }
    }
}
