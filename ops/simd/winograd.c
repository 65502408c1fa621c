/* Convolution by Winograd's method, with six points along one axis of the window or both: a 4x4 tile
 * of a 3x3 convolution takes 36 products, where the direct form needs 144. A few tiles at a time are transformed,
 * multiplied and transformed back, so that they never leave the cache. Where it is the weights that don't fit the
 * cache, each stage runs on many tiles instead, so that the weights are read once.
 *
 * The transforms mix all of a tile's inputs, so an output's rounding error follows the tile's largest input, even one
 * outside its own window. A tile in which that could show is marked as spoilt, for the direct method to compute again. */
#include <float.h>

#include "internal.h"

/* Scratch holds the inputs' planes, each [tiles][pieces of the window][channels], and then the products'. */
typedef struct { size_t planes, tiles, in_row, out_row, in_plane, out_plane; } Layout;

static int points(const Tiling *tiling) { return tiling->taps + tiling->outputs - 1; }

static Layout lay_out(const ConvJob *job)
{
    const size_t planes = points(&job->down) * points(&job->across);
    const size_t tiles = job->tiles ? job->tiles : planes == 6 ? CONV_UNIT : round_up(8, job->weights.tile_rows);
    const size_t in = round_up(job->weights.depth + -job->channels % VLEN, VLEN), out = round_up(job->outputs, VLEN);
    /* The extra cache line keeps the planes out of each other's cache sets. */
    return (Layout){planes, tiles, in, out, tiles * in + MAX_VLEN, tiles * out + MAX_VLEN};
}

size_t K(winograd_scratch)(const ConvJob *job)
{
    const Layout layout = lay_out(job);
    return layout.planes * (layout.in_plane + layout.out_plane) * sizeof(float);
}

/* The transforms interpolate at 0, NEAR, -NEAR, FAR, -FAR and infinity, as the weights' does in _winograd.pyx. These
 * points lie evenly round 1, which gives about a third of the rounding error of the usual 1 and 2. */
#define NEAR 0.70710678f
#define FAR 1.41421356f

INLINE vec plus(vec x, float factor, vec y) { return vec_fma(vec_splat(factor), y, x); }

INLINE void spread(const vec d[6], vec t[6])
{
    const vec a = plus(d[4], -2, d[2]), b = plus(d[3], -2, d[1]), c = plus(d[4], -0.5f, d[2]), e = plus(d[3], -0.5f, d[1]);
    t[0] = plus(d[0] + d[4], -2.5f, d[2]);
    t[1] = plus(a, NEAR, b);
    t[2] = plus(a, -NEAR, b);
    t[3] = plus(c, FAR, e);
    t[4] = plus(c, -FAR, e);
    t[5] = plus(d[1] + d[5], -2.5f, d[3]);
}

/* Two, three or four outputs; the rest of y is meaningless. The point at infinity belongs to the last. */
INLINE void collect(int outputs, const vec m[6], vec y[4])
{
    const vec a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
    y[0] = m[0] + a + c;
    y[1] = plus(outputs == 2 ? plus(m[5], NEAR, b) : b * NEAR, FAR, d);
    y[2] = plus(outputs == 3 ? plus(m[5], 0.5f, a) : a * 0.5f, 2, c);
    y[3] = plus(plus(m[5], NEAR / 2, b), FAR * 2, d);
}

typedef struct { ptrdiff_t image, row, col; } Corner; /* a tile's first output pixel */

/* A dilated tile's pixels lie apart, and its neighbours fill the gaps. */
static ptrdiff_t first_output(const Tiling *tiling, const Axis *axis, size_t tile)
{
    if (axis->dilation == 1) return tile * tiling->outputs;
    return tile / axis->dilation * axis->dilation * tiling->outputs + tile % axis->dilation;
}

static Corner corner_of(const ConvJob *job, size_t tile)
{
    const size_t row = tile / job->across.tiles;
    return (Corner){row / job->down.tiles, first_output(&job->down, &job->rows, row % job->down.tiles),
                    first_output(&job->across, &job->cols, tile % job->across.tiles)};
}

/* Bit i says whether point i of a tile that begins at `first` is inside the image. */
static unsigned inside(const Tiling *tiling, const Axis *axis, ptrdiff_t first)
{
    const int count = points(tiling);
    if (first >= 0 && first + (count - 1) * axis->dilation < axis->in) return (1 << count) - 1;
    unsigned bits = 0;
    for (int i = 0; i < count; i++) bits |= ((size_t)(first + i * axis->dilation) < (size_t)axis->in) << i;
    return bits;
}

enum { ALL_SIX = 63 };

/* These add the squares of what they read to `energy`. */
INLINE void spread_line(const float *x, size_t step, unsigned present, size_t n, vec t[6], vec *energy)
{
    vec d[6], squares = {0};
    UNROLLED(j, 6) d[j] = present >> j & 1 ? vec_load_part(x + j * step, n) : (vec){0};
    UNROLLED(j, 6) squares = vec_fma(d[j], d[j], squares);
    *energy += squares;
    spread(d, t);
}

INLINE void spread_square(const float *x, size_t row_step, size_t col_step, unsigned rows, unsigned cols, size_t n,
                          float *planes, size_t plane, vec *energy)
{
    vec half[6][6], d[6], t[6];
    for (int i = 0; i < 6; i++, x += row_step)
        spread_line(x, col_step, rows == ALL_SIX || rows >> i & 1 ? cols : 0, n, half[i], energy);
    for (int j = 0; j < 6; j++, planes += plane) {
        UNROLLED(i, 6) d[i] = half[i][j];
        spread(d, t);
        UNROLLED(i, 6) vec_store(planes + i * 6 * plane, t[i]);
    }
}

/* It writes whole vectors, so the pieces go in order. Returns the squares of the inputs, summed to a vector. */
static vec spread_piece(const ConvJob *job, ptrdiff_t image, ptrdiff_t top, ptrdiff_t left, float *planes, size_t plane)
{
    const ptrdiff_t channels = job->channels;
    const float *x = job->x + ((image * job->rows.in + top) * job->cols.in + left) * channels;
    const size_t row_step = job->rows.dilation * job->cols.in * channels, col_step = job->cols.dilation * channels;
    const unsigned rows = inside(&job->down, &job->rows, top), cols = inside(&job->across, &job->cols, left);
    vec energy = {0};
    if (job->down.taps == 1 || job->across.taps == 1) {
        const size_t step = job->down.taps == 1 ? col_step : row_step;
        vec t[6];
        FOR_VECTORS(c, n, job->channels, spread_line(x + c, step, rows * cols, n, t, &energy);
                    UNROLLED(i, 6) vec_store(planes + c + i * plane, t[i]));
    } else if ((rows & cols) == ALL_SIX) {
        FOR_VECTORS(c, n, job->channels,
                    spread_square(x + c, row_step, col_step, ALL_SIX, ALL_SIX, n, planes + c, plane, &energy));
    } else {
        FOR_VECTORS(c, n, job->channels,
                    spread_square(x + c, row_step, col_step, rows, cols, n, planes + c, plane, &energy));
    }
    return energy;
}

/* Input positions along one axis, of which each of a tile's windows holds one. None if a window is all padding. */
typedef struct { int count; ptrdiff_t at[4]; } Witnesses;

static Witnesses witnesses_of(const Tiling *tiling, const Axis *axis, ptrdiff_t first)
{
    Witnesses found = {0};
    const ptrdiff_t stop = MIN(first + tiling->outputs * axis->dilation, axis->out) - axis->pad;
    for (ptrdiff_t start = first - axis->pad, last; start < stop; start = last + axis->dilation) {
        last = start + (axis->size - 1) * axis->dilation;
        if (last >= axis->in) last -= round_up(last + 1 - axis->in, axis->dilation);
        if (last < MAX(start, 0)) return (Witnesses){0};
        found.at[found.count++] = last;
    }
    return found;
}

/* A lower bound on the sum of squares in each of the tile's windows. */
static float least_energy(const ConvJob *job, Corner corner)
{
    const Witnesses rows = witnesses_of(&job->down, &job->rows, corner.row);
    const Witnesses cols = witnesses_of(&job->across, &job->cols, corner.col);
    float least = rows.count && cols.count ? FLT_MAX : 0;
    for (int i = 0; i < rows.count; i++)
        for (int j = 0; j < cols.count; j++) {
            const size_t pixel = (corner.image * job->rows.in + rows.at[i]) * job->cols.in + cols.at[j];
            vec squares = {0};
            FOR_VECTORS(c, n, job->channels, const vec d = vec_load_part(job->x + pixel * job->channels + c, n);
                        squares = vec_fma(d, d, squares));
            const float energy = vec_sum(squares);
            least = MIN(least, energy);
        }
    return least;
}

static int is_blank(const float *planes, const Layout *l, size_t depth)
{
    vec total = {0};
    for (size_t p = 0; p < l->planes; p++)
        FOR_VECTORS(c, n, depth, total += vec_abs(vec_load_part(planes + p * l->in_plane + c, n)));
    return vec_sum(total) == 0;
}

static void mark_spoilt(const ConvJob *job, Corner corner)
{
    const Axis rows = job->rows, cols = job->cols;
    for (ptrdiff_t i = 0, row = corner.row; i < job->down.outputs && row < rows.out; i++, row += rows.dilation)
        for (ptrdiff_t j = 0, col = corner.col; j < job->across.outputs && col < cols.out; j++, col += cols.dilation)
            job->spoilt[(corner.image * rows.out + row) * cols.out + col] = 1;
    __atomic_store_n(job->spoilt + job->pixels, 1, __ATOMIC_RELAXED); /* the loop's join orders it */
}

/* The most energy that a piece of a tile may have, in units of its faintest window's. A stray input then has at most 128
 * times that window's norm, and adds about 1e-5 of it to the error. */
enum { MOST_CONTRAST = 128 * 128 };

static void spread_tile(const ConvJob *job, Corner corner, float *planes, const Layout *l)
{
    vec squares = {0};
    size_t pieces = 0;
    for (ptrdiff_t i = 0; i < job->rows.size; i += job->down.taps)
        for (ptrdiff_t j = 0; j < job->cols.size; j += job->across.taps, pieces++)
            squares += spread_piece(job, corner.image, corner.row - job->rows.pad + i * job->rows.dilation,
                                    corner.col - job->cols.pad + j * job->cols.dilation,
                                    planes + pieces * job->channels, l->in_plane);
    const float energy = vec_sum(squares); /* NaN or infinite if an input is, or is huge; 0 if all are 0 or tiny */
    if (energy == 0 ? !is_blank(planes, l, job->weights.depth)
                    : !(energy / MOST_CONTRAST / pieces < least_energy(job, corner)))
        mark_spoilt(job, corner);
}

/* A tile's outputs along one axis: how many it makes, how many of those the image has, and the floats between them. */
typedef struct { int outputs, count; size_t step; } Line;

static Line line_of(const Tiling *tiling, const Axis *axis, ptrdiff_t first, size_t pixel)
{
    int count = tiling->outputs;
    while (first + (count - 1) * axis->dilation >= axis->out) count--;
    return (Line){tiling->outputs, count, axis->dilation * pixel};
}

INLINE void collect_line(const ConvJob *job, const vec m[6], Line line, size_t at, size_t channel, size_t n)
{
    vec y[4];
    collect(line.outputs, m, y);
    UNROLLED(j, 4) y[j] += vec_load(job->epilogue.bias + channel);
    if (job->residual) UNROLLED(j, 4) if (j < line.count) y[j] += vec_load_part(job->residual + at + j * line.step, n);
    finish_in_registers(&job->epilogue, channel, 4, 1, y);
    UNROLLED(j, 4) if (j < line.count) vec_store_part(job->y + at + j * line.step, y[j], n);
}

INLINE void collect_square(const ConvJob *job, const float *planes, size_t plane, Line rows, Line cols, size_t at,
                           size_t channel, size_t n)
{
    vec half[6][4], m[6];
    for (int j = 0; j < 6; j++, planes += plane) {
        UNROLLED(i, 6) m[i] = vec_load(planes + i * 6 * plane);
        collect(rows.outputs, m, half[j]);
    }
    for (int i = 0; i < rows.count; i++, at += rows.step) {
        UNROLLED(j, 6) m[j] = half[j][i];
        collect_line(job, m, cols, at, channel, n);
    }
}

static void collect_tile(const ConvJob *job, Corner corner, const float *planes, size_t plane)
{
    const size_t outputs = job->outputs;
    const size_t at = ((corner.image * job->rows.out + corner.row) * job->cols.out + corner.col) * outputs;
    const Line rows = line_of(&job->down, &job->rows, corner.row, job->cols.out * outputs);
    const Line cols = line_of(&job->across, &job->cols, corner.col, outputs);
    if (rows.outputs == 1 || cols.outputs == 1) {
        const Line line = rows.outputs == 1 ? cols : rows;
        vec m[6];
        FOR_VECTORS(c, n, outputs, UNROLLED(i, 6) m[i] = vec_load(planes + c + i * plane);
                    collect_line(job, m, line, at + c, c, n));
    } else if (rows.count == 4 && cols.count == 4) {
        const Line down = {4, 4, rows.step}, across = {4, 4, cols.step};
        FOR_VECTORS(c, n, outputs, collect_square(job, planes + c, plane, down, across, at + c, c, n));
    } else {
        FOR_VECTORS(c, n, outputs, collect_square(job, planes + c, plane, rows, cols, at + c, c, n));
    }
    if (is_late(&job->epilogue))
        for (int i = 0; i < rows.count; i++)
            K(finish_late)(&job->epilogue, cols.count, 0, outputs, job->y + at + i * rows.step, cols.step);
}

/* An item is one tile. */
void K(winograd)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    float *inputs = (float *)(job->scratch + lane * job->scratch_bytes), *products = inputs + l.planes * l.in_plane;
    for (size_t first = start; first < stop; first += l.tiles) {
        const size_t count = MIN(l.tiles, stop - first);
        for (size_t t = 0; t < count; t++)
            spread_tile(job, corner_of(job, first + t), inputs + t * l.in_row, &l);
        Packed weights = job->weights;
        weights.cols = l.out_row; /* the padding's products are zeros, and whole vectors store faster */
        for (size_t p = 0; p < l.planes; p++, weights.data += weights.bytes)
            gemm(&weights, NULL, count, inputs + p * l.in_plane, l.in_row, products + p * l.out_plane, l.out_row);
        for (size_t t = 0; t < count; t++)
            collect_tile(job, corner_of(job, first + t), products + t * l.out_row, l.out_plane);
    }
}

void K(winograd_spread)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    for (size_t t = start; t < stop; t++)
        spread_tile(job, corner_of(job, job->first_tile + t), (float *)job->scratch + t * l.in_row, &l);
}

/* Items are ordered (plane, panel), as the weights are stored. */
void K(winograd_multiply)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    float *inputs = (float *)job->scratch, *products = inputs + l.planes * l.in_plane;
    for (size_t item = start; item < stop; item++) {
        const size_t plane = item / job->weights.panels, index = item % job->weights.panels;
        Packed matrix = nth_matrix(&job->weights, plane);
        matrix.cols = l.out_row;
        const Packed panel = some_panels(&matrix, index, index + 1);
        gemm(&panel, NULL, l.tiles, inputs + plane * l.in_plane, l.in_row,
             products + plane * l.out_plane + index * matrix.width, l.out_row);
    }
}

void K(winograd_collect)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    const float *products = (float *)job->scratch + l.planes * l.in_plane;
    for (size_t t = start; t < stop; t++)
        collect_tile(job, corner_of(job, job->first_tile + t), products + t * l.out_row, l.out_plane);
}
