/* The one matrix product behind dense layers, matmul and every convolution but the depthwise one. */
#include "internal.h"

/* A tile's sums, one row of weights and one splat must fit the registers; past 8 rows, the row pointers don't. */
enum { MAX_VECS = REGISTERS == 32 ? 4 : 3, MAX_ROWS = 8 };
#define TILE_ROWS(vecs) (REGISTERS == 32 ? ((vecs) == 4 ? 6 : 8) : ((vecs) == 3 ? 4 : (vecs) == 2 ? 6 : 8))

Packed K(plan_packing)(size_t depth, size_t cols)
{
    const size_t vecs = (cols + LANES - 1) / LANES, panels = (vecs + MAX_VECS - 1) / MAX_VECS;
    const size_t each = (vecs + panels - 1) / panels; /* even panels: 3 + 3 vectors run faster than 4 + 2 */
    return (Packed){NULL, depth, cols, each * LANES, panels, depth * vecs * LANES, TILE_ROWS(each)};
}

void K(pack)(const Packed *plan, const float *source, size_t depth_stride, size_t col_stride, float *target)
{
    for (size_t first = 0; first < plan->cols; first += plan->width) {
        const size_t cols = MIN(plan->width, plan->cols - first), width = round_up(cols, LANES);
        const float *from = source + first * col_stride;
        if (col_stride == 1) {
            for (size_t k = 0; k < plan->depth; k++)
                FOR_VECTORS(c, n, cols,
                    vec_store(target + k * width + c, vec_load_part(from + k * depth_stride + c, n)));
        } else { /* then depth_stride is 1 */
            for (size_t k = 0; k < plan->depth; k++) vec_store(target + (k + 1) * width - LANES, (vec){0});
            K(transpose)(plan->depth, cols, from, col_stride, target, width);
        }
        target += plan->depth * width;
    }
}

/* Rows [row, row + rows) of the panel that starts at column `col`. Its last vector has `tail` lanes. */
INLINE void tile(const int rows, const int vecs, const Product *p, size_t row, size_t col, size_t depth, size_t tail)
{
    const Epilogue *epilogue = p->epilogue;
    const float *panel = p->weights->data + col * p->weights->depth;
    vec sums[MAX_ROWS * MAX_VECS]; /* stays in registers only because rows and vecs are constants */
    UNROLLED(i, rows * vecs) sums[i] = (vec){0};
    const float *const *pieces = p->a + row;
    for (size_t taps = p->taps; taps; taps--, pieces += CONV_BLOCK) {
        const float *a[MAX_ROWS];
        UNROLLED(r, rows) a[r] = pieces[r];
        for (size_t k = 0; k < depth; k++, panel += vecs * LANES) {
            vec weights[MAX_VECS];
            UNROLLED(v, vecs) weights[v] = vec_load(panel + v * LANES);
            UNROLLED(r, rows) {
                const vec x = vec_splat(a[r][k]);
                UNROLLED(v, vecs) sums[r * vecs + v] = vec_fma(x, weights[v], sums[r * vecs + v]);
            }
        }
    }
    /* The bias comes last: a sum that started from it would round every small product at the bias's magnitude. */
    if (epilogue) UNROLLED(v, vecs) {
        const vec bias = vec_load(epilogue->bias + col + v * LANES);
        UNROLLED(r, rows) sums[r * vecs + v] += bias;
    }
    const size_t stride = p->out_stride, at = row * stride + col;
    if (p->residual) {
        const float *residual = p->residual + at;
        UNROLLED(r, rows) UNROLLED(v, vecs)
            sums[r * vecs + v] += vec_load_part(residual + r * stride + v * LANES, v == vecs - 1 ? tail : LANES);
    }
    if (epilogue) finish_in_registers(epilogue, col, rows, vecs, sums);
    float *out = p->out + at;
    if (tail == LANES) {
        UNROLLED(r, rows) UNROLLED(v, vecs) vec_store(out + r * stride + v * LANES, sums[r * vecs + v]);
    } else {
        UNROLLED(r, rows) UNROLLED(v, vecs)
            vec_store_part(out + r * stride + v * LANES, sums[r * vecs + v], v == vecs - 1 ? tail : LANES);
    }
}

INLINE void tiles(const int vecs, const Product *p, size_t col, size_t tail)
{
    const size_t depth = p->weights->depth / p->taps, rows = p->rows;
    size_t row = 0;
    for (; row + TILE_ROWS(vecs) <= rows; row += TILE_ROWS(vecs)) tile(TILE_ROWS(vecs), vecs, p, row, col, depth, tail);
    for (; row + 3 <= rows; row += 3) tile(3, vecs, p, row, col, depth, tail);
    for (; row < rows; row++) tile(1, vecs, p, row, col, depth, tail);
}

#define PANEL(vecs)                                                                                                    \
    static __attribute__((noinline)) void panel_##vecs(const Product *p, size_t col, size_t tail)                      \
    {                                                                                                                  \
        if (vecs <= MAX_VECS) tiles(MIN(vecs, MAX_VECS), p, col, tail);                                                \
    }
PANEL(1) PANEL(2) PANEL(3) PANEL(4)

void K(multiply)(const Product *p, size_t first_panel, size_t stop_panel)
{
    static void (*const panels[])(const Product *, size_t, size_t) = {panel_1, panel_2, panel_3, panel_4};
    const Packed *weights = p->weights;
    const size_t first = first_panel * weights->width, stop = MIN(stop_panel * weights->width, weights->cols);
    for (size_t col = first; col < stop; col += weights->width) {
        const size_t last = MIN(weights->width, stop - col) - 1;
        panels[last / LANES](p, col, last % LANES + 1);
    }
    if (p->epilogue && is_late(p->epilogue))
        K(finish_late)(p->epilogue, p->rows, first, stop - first, p->out, p->out_stride);
}

void K(gemm)(const Packed *weights, const Epilogue *epilogue, size_t rows, const float *a, size_t a_stride, float *out,
             size_t out_stride)
{
    const float *starts[CONV_BLOCK];
    for (size_t row = 0; row < rows; row += CONV_BLOCK) {
        const Product product = {starts, MIN(CONV_BLOCK, rows - row), 1, weights, epilogue, NULL,
                                 out + row * out_stride, out_stride};
        for (size_t r = 0; r < product.rows; r++) starts[r] = a + (row + r) * a_stride;
        K(multiply)(&product, 0, weights->panels);
    }
}
