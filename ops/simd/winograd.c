/* 3x3 convolution as Winograd F(4x4, 3x3): 36 products a 4x4 tile, where the direct form needs 144. A few tiles at a
 * time are transformed, multiplied and transformed back, so that they never leave the cache. Where it is the weights
 * that don't fit the cache, each stage runs on many tiles instead, so that the weights are read once. */
#include "internal.h"

enum { PLANES = 36 };

/* Scratch holds the inputs' planes and then the products', each [tiles][padded channels]. */
typedef struct { size_t tiles, in_row, out_row, in_plane, out_plane; } Layout;

static Layout lay_out(const ConvJob *job)
{
    const size_t tiles = job->tiles ? job->tiles : round_up(8, job->weights.tile_rows);
    const size_t in = round_up(job->channels, LANES), out = round_up(job->outputs, LANES);
    /* The extra cache line keeps the planes out of each other's cache sets. */
    return (Layout){tiles, in, out, tiles * in + MAX_LANES, tiles * out + MAX_LANES};
}

size_t K(winograd_scratch)(const ConvJob *job)
{
    const Layout layout = lay_out(job);
    return PLANES * (layout.in_plane + layout.out_plane) * sizeof(float);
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

INLINE void collect(const vec m[6], vec y[4])
{
    const vec a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], d = m[3] - m[4];
    y[0] = m[0] + a + c;
    y[1] = plus(b * NEAR, FAR, d);
    y[2] = plus(a * 0.5f, 2, c);
    y[3] = plus(plus(m[5], NEAR / 2, b), FAR * 2, d);
}

typedef struct { ptrdiff_t image, row, col; } Corner; /* a tile's first output pixel */

static Corner corner_of(const ConvJob *job, size_t tile)
{
    const size_t across = (job->cols.out + 3) / 4, down = (job->rows.out + 3) / 4;
    return (Corner){tile / across / down, tile / across % down * 4, tile % across * 4};
}

INLINE void spread_channels(const int edge, const ConvJob *job, const float *x, ptrdiff_t top, ptrdiff_t left, size_t n,
                            float *planes, size_t plane)
{
    const size_t height = job->rows.in, width = job->cols.in, channels = job->channels;
    vec half[6][6], d[6], t[6];
    for (int i = 0; i < 6; i++, x += width * channels) {
        UNROLLED(j, 6) {
            const int inside = !edge || ((size_t)(top + i) < height && (size_t)(left + j) < width);
            d[j] = inside ? vec_load_part(x + j * channels, n) : (vec){0};
        }
        spread(d, half[i]);
    }
    for (int j = 0; j < 6; j++, planes += plane) {
        UNROLLED(i, 6) d[i] = half[i][j];
        spread(d, t);
        UNROLLED(i, 6) vec_store(planes + i * 6 * plane, t[i]);
    }
}

static void spread_tile(const ConvJob *job, Corner corner, float *planes, size_t plane)
{
    const ptrdiff_t top = corner.row - job->rows.pad, left = corner.col - job->cols.pad, channels = job->channels;
    const float *x = job->x + ((corner.image * job->rows.in + top) * job->cols.in + left) * channels;
    if (top >= 0 && left >= 0 && top + 6 <= job->rows.in && left + 6 <= job->cols.in)
        FOR_VECTORS(c, n, job->channels, spread_channels(0, job, x + c, top, left, n, planes + c, plane));
    else
        FOR_VECTORS(c, n, job->channels, spread_channels(1, job, x + c, top, left, n, planes + c, plane));
}

INLINE void collect_channels(const ConvJob *job, const float *planes, size_t plane, size_t at, int rows, int cols,
                             size_t channel, size_t n)
{
    const size_t outputs = job->outputs;
    const vec bias = vec_load(job->epilogue.bias + channel);
    vec half[6][4], m[6], y[4];
    for (int j = 0; j < 6; j++, planes += plane) {
        UNROLLED(i, 6) m[i] = vec_load(planes + i * 6 * plane);
        collect(m, half[j]);
    }
    for (int i = 0; i < rows; i++, at += job->cols.out * outputs) {
        UNROLLED(j, 6) m[j] = half[j][i];
        collect(m, y);
        UNROLLED(j, 4) y[j] += bias;
        if (job->residual) UNROLLED(j, 4) if (j < cols) y[j] += vec_load_part(job->residual + at + j * outputs, n);
        finish_in_registers(&job->epilogue, channel, 4, 1, y);
        UNROLLED(j, 4) if (j < cols) vec_store_part(job->y + at + j * outputs, y[j], n);
    }
}

static void collect_tile(const ConvJob *job, Corner corner, const float *planes, size_t plane)
{
    const int rows = MIN(4, job->rows.out - corner.row), cols = MIN(4, job->cols.out - corner.col);
    const size_t outputs = job->outputs;
    const size_t at = ((corner.image * job->rows.out + corner.row) * job->cols.out + corner.col) * outputs;
    FOR_VECTORS(c, n, outputs, collect_channels(job, planes + c, plane, at + c, rows, cols, c, n));
    if (is_late(&job->epilogue))
        for (int i = 0; i < rows; i++)
            K(finish_late)(&job->epilogue, cols, 0, outputs, job->y + at + i * job->cols.out * outputs, outputs);
}

/* An item is one tile. */
void K(winograd)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    float *inputs = (float *)(job->scratch + lane * job->scratch_bytes), *products = inputs + PLANES * l.in_plane;
    for (size_t first = start; first < stop; first += l.tiles) {
        const size_t count = MIN(l.tiles, stop - first);
        for (size_t t = 0; t < count; t++)
            spread_tile(job, corner_of(job, first + t), inputs + t * l.in_row, l.in_plane);
        Packed weights = job->weights;
        weights.cols = l.out_row; /* the padding's products are zeros, and whole vectors store faster */
        for (int p = 0; p < PLANES; p++, weights.data += weights.floats)
            K(gemm)(&weights, NULL, count, inputs + p * l.in_plane, l.in_row, products + p * l.out_plane, l.out_row);
        for (size_t t = 0; t < count; t++)
            collect_tile(job, corner_of(job, first + t), products + t * l.out_row, l.out_plane);
    }
}

void K(winograd_spread)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    for (size_t t = start; t < stop; t++)
        spread_tile(job, corner_of(job, job->first_tile + t), (float *)job->scratch + t * l.in_row, l.in_plane);
}

/* Items are ordered (plane, panel), as the weights are stored. */
void K(winograd_multiply)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    float *inputs = (float *)job->scratch, *products = inputs + PLANES * l.in_plane;
    for (size_t item = start; item < stop; item++) {
        const size_t plane = item / job->weights.panels, col = item % job->weights.panels * job->weights.width;
        Packed panel = job->weights;
        panel.data += plane * panel.floats + col * panel.depth;
        panel.cols = MIN(panel.width, l.out_row - col), panel.panels = 1;
        K(gemm)(&panel, NULL, l.tiles, inputs + plane * l.in_plane, l.in_row, products + plane * l.out_plane + col,
                l.out_row);
    }
}

void K(winograd_collect)(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const Layout l = lay_out(job);
    const float *products = (float *)job->scratch + PLANES * l.in_plane;
    for (size_t t = start; t < stop; t++)
        collect_tile(job, corner_of(job, job->first_tile + t), products + t * l.out_row, l.out_plane);
}
