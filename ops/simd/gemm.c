/* The multipliers of float32 rows, by weights of 32 or 16 bits. A panel is stored row by row. */
#include <unistd.h>

#include "internal.h"

/* A tile's sums, one row of weights and one splat must fit the registers; past 8 rows, the row pointers don't. */
enum { MAX_VECS = REGISTERS == 32 ? 4 : 3, MAX_ROWS = 8 };
#define TILE_ROWS(vecs) (REGISTERS == 32 ? ((vecs) == 4 ? 6 : 8) : ((vecs) == 3 ? 4 : (vecs) == 2 ? 6 : 8))

size_t K(cache_bytes)(void)
{
    static _Atomic long known; /* asking may trap to the hypervisor */
    long bytes = known;
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (!bytes) bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    if (!known) known = bytes = bytes < 128 << 10 ? 512 << 10 : MIN(bytes, 4 << 20);
    return bytes;
}

static Packed plan(const Multiplier *multiplier, size_t item, size_t depth, size_t cols)
{
    const size_t vecs = (cols + VLEN - 1) / VLEN, panels = (vecs + MAX_VECS - 1) / MAX_VECS;
    const size_t each = (vecs + panels - 1) / panels; /* even panels: 3 + 3 vectors run faster than 4 + 2 */
    /* The slab in use and the one being fetched share the cache with the left rows and the output. */
    const size_t deepest = K(cache_bytes)() / 8 / (MAX_VECS * sizeof(vec));
    const size_t column = depth * item;
    return (Packed){multiplier, NULL, depth, cols, each * VLEN, panels, vecs * VLEN * column, each * VLEN * column,
                    TILE_ROWS(each), deepest};
}

static Packed plan_floats(size_t depth, size_t cols) { return plan(&K(float32_multiplier), 4, depth, cols); }
static Packed plan_halves(size_t depth, size_t cols) { return plan(&K(float16_multiplier), 2, depth, cols); }
static Packed plan_upper(size_t depth, size_t cols) { return plan(&K(bfloat16_multiplier), 2, depth, cols); }

static void pack_halves(const Packed *plan, const Matrix *matrix, char *packed)
{
    const size_t depth_stride = matrix->depth_stride, col_stride = matrix->col_stride;
    const uint16_t *source = matrix->numbers;
    uint16_t *target = (uint16_t *)packed;
    for (size_t first = 0; first < plan->cols; first += plan->width) {
        const size_t cols = MIN(plan->width, plan->cols - first), width = round_up(cols, VLEN);
        for (size_t k = 0; k < plan->depth; k++)
            for (size_t c = 0; c < width; c++) *target++ = c < cols ? source[k * depth_stride + (first + c) * col_stride] : 0;
    }
}

static void pack_floats(const Packed *plan, const Matrix *matrix, char *packed)
{
    const size_t depth_stride = matrix->depth_stride, col_stride = matrix->col_stride;
    const float *source = matrix->numbers;
    float *target = (float *)packed;
    for (size_t first = 0; first < plan->cols; first += plan->width) {
        const size_t cols = MIN(plan->width, plan->cols - first), width = round_up(cols, VLEN);
        const float *from = source + first * col_stride;
        if (col_stride == 1) {
            for (size_t k = 0; k < plan->depth; k++)
                FOR_VECTORS(c, n, cols,
                    vec_store(target + k * width + c, vec_load_part(from + k * depth_stride + c, n)));
        } else { /* then depth_stride is 1 */
            for (size_t k = 0; k < plan->depth; k++) vec_store(target + (k + 1) * width - VLEN, (vec){0});
            K(transpose)(plan->depth, cols, from, col_stride, target, width);
        }
        target += plan->depth * width;
    }
}

enum { PLAIN, HALF, UPPER, INDEXED }; /* a tile's form: float16 or bfloat16 weights, or left rows read through offsets */

INLINE int is_short(int form) { return form == HALF || form == UPPER; }

/* One pass of all a product's rows over a slab: some consecutive rows of one panel. */
typedef struct {
    const float *const *a;
    size_t rows, taps, skipped, depth; /* of each piece of a row: the floats before the slab, and those in it */
    const uint32_t *offsets;
    const char *weights;
    size_t col, tail; /* the first column, and the elements of the last vector */
    int resumes;      /* the output holds the sums of earlier slabs */
    const Epilogue *epilogue;
    const float *residual;
    float *out;
    size_t stride;
    const char *ahead; /* or null. What to fetch instead of the next slab, and its bytes for each row of this one */
    size_t ahead_pitch;
} Slab;

/* Weights that are used once a run come from main memory. Each tile fetches its share of the next slab, which follows
 * this one, so that waiting overlaps arithmetic. */
typedef struct { const char *next; size_t step; } Fetch;

INLINE void accumulate(const int rows, const int vecs, const int form, const float *const *a, size_t k,
                       const char *panel, vec *sums)
{
    vec weights[MAX_VECS];
    UNROLLED(v, vecs) {
        const uint16_t *shorts = (const uint16_t *)panel + v * VLEN;
        weights[v] = form == HALF ? vec_load_halves(shorts) : form == UPPER ? vec_load_upper(shorts)
                                                                            : vec_load((const float *)panel + v * VLEN);
    }
    UNROLLED(r, rows) {
        const vec x = vec_splat(a[r][k]);
        UNROLLED(v, vecs) sums[r * vecs + v] = vec_fma(x, weights[v], sums[r * vecs + v]);
    }
}

INLINE void add_rows(const int rows, const int vecs, const Slab *s, const float *x, vec *sums)
{
    UNROLLED(r, rows) UNROLLED(v, vecs)
        sums[r * vecs + v] += vec_load_part(x + r * s->stride + v * VLEN, v == vecs - 1 ? s->tail : VLEN);
}

INLINE void tile(const int rows, const int vecs, const int form, const Slab *s, size_t row, Fetch *fetch)
{
    const uint32_t *offsets = form == INDEXED ? s->offsets + s->skipped : NULL;
    const size_t depth = s->depth, pitch = vecs * sizeof(vec) >> is_short(form), step = fetch->step;
    const char *panel = s->weights, *next = fetch->next;
    vec sums[MAX_ROWS * MAX_VECS]; /* stays in registers only because rows and vecs are constants */
    UNROLLED(i, rows * vecs) sums[i] = (vec){0};
    const float *const *pieces = s->a + row;
    for (size_t taps = s->taps; taps; taps--, pieces += CONV_BLOCK) {
        const float *a[MAX_ROWS];
        UNROLLED(r, rows) a[r] = pieces[r] + (form == INDEXED ? 0 : s->skipped);
        for (size_t k = 0; k < depth; k++, panel += pitch) {
            if (vecs > 2 && form != INDEXED) __builtin_prefetch(next, 0, 2), next += step; /* the others are small */
            accumulate(rows, vecs, form, a, form == INDEXED ? offsets[k] : k, panel, sums);
        }
    }
    fetch->next = next;
    const size_t stride = s->stride, at = row * stride + s->col, tail = s->tail;
    const Epilogue *epilogue = s->epilogue;
    float *out = s->out + at;
    if (s->resumes) add_rows(rows, vecs, s, out, sums);
    /* The bias comes last: a sum that started from it would round every small product at the bias's magnitude. */
    if (epilogue) UNROLLED(v, vecs) {
        const vec bias = vec_load(epilogue->bias + s->col + v * VLEN);
        UNROLLED(r, rows) sums[r * vecs + v] += bias;
    }
    if (s->residual) add_rows(rows, vecs, s, s->residual + at, sums);
    if (epilogue) finish_in_registers(epilogue, s->col, rows, vecs, sums);
    if (tail == VLEN) {
        UNROLLED(r, rows) UNROLLED(v, vecs) vec_store(out + r * stride + v * VLEN, sums[r * vecs + v]);
    } else {
        UNROLLED(r, rows) UNROLLED(v, vecs)
            vec_store_part(out + r * stride + v * VLEN, sums[r * vecs + v], v == vecs - 1 ? tail : VLEN);
    }
}

INLINE void tiles(const int vecs, const int form, const Slab *s)
{
    enum { LINE = 64 };
    const size_t most = TILE_ROWS(vecs), pitch = vecs * sizeof(vec) >> is_short(form);
    const size_t count = (s->rows + most - 1) / most;
    Fetch fetch = {s->ahead ? s->ahead : s->weights + s->taps * s->depth * pitch,
                   MIN(((s->ahead ? s->ahead_pitch : pitch) + count - 1) / count, LINE)};
    size_t row = 0, left = s->rows;
    /* Tiles of one or two rows wait for their loads, so a remainder that small is avoided where it can be. */
    for (; left >= most && (most < 6 || left == most || left > most + 2); row += most, left -= most)
        tile(TILE_ROWS(vecs), vecs, form, s, row, &fetch);
    for (; most > 4 && left >= 4 && left != 6 && left != 9; row += 4, left -= 4) tile(4, vecs, form, s, row, &fetch);
    for (; left >= 3; row += 3, left -= 3) tile(3, vecs, form, s, row, &fetch);
    for (; left; row++, left--) tile(1, vecs, form, s, row, &fetch);
}

#define TILES(vecs, form)                                                                                              \
    static __attribute__((noinline)) void tiles_##vecs##_##form(const Slab *s)                                         \
    {                                                                                                                  \
        if (vecs <= MAX_VECS) tiles(MIN(vecs, MAX_VECS), form, s);                                                     \
    }
#define EACH_WIDTH(X, form) X(1, form) X(2, form) X(3, form) X(4, form)
#define TILES_NAME(vecs, form) tiles_##vecs##_##form,
EACH_WIDTH(TILES, PLAIN) EACH_WIDTH(TILES, HALF) EACH_WIDTH(TILES, UPPER) EACH_WIDTH(TILES, INDEXED)

/* The largest share when `total` is cut evenly into the fewest parts of at most `most`. */
static size_t even_share(size_t total, size_t most)
{
    const size_t parts = (total + most - 1) / most;
    return (total + parts - 1) / parts;
}

static void multiply_panel(const Product *p, size_t col, int form, const char *ahead, size_t ahead_pitch)
{
    static void (*const forms[][4])(const Slab *) = {
        {EACH_WIDTH(TILES_NAME, PLAIN)}, {EACH_WIDTH(TILES_NAME, HALF)}, {EACH_WIDTH(TILES_NAME, UPPER)},
        {EACH_WIDTH(TILES_NAME, INDEXED)}};
    const Packed *w = p->weights;
    const size_t last = MIN(w->width, w->cols - col) - 1, vecs = last / VLEN + 1;
    const size_t piece = p->taps == 1 ? w->depth : w->depth / p->taps;
    void (*const run)(const Slab *) = forms[p->offsets ? INDEXED : form][vecs - 1];
    const char *panel = w->data + (col * w->depth * sizeof(float) >> is_short(form));
    Slab s = {p->a, p->rows, p->taps, p->skipped, piece, p->offsets, panel, col,
              last % VLEN + 1, 0, p->epilogue, p->residual, p->out, p->out_stride, ahead, ahead_pitch};
    if (w->depth <= w->deepest) return run(&s);
    /* A slab is several whole pieces, or a part of one. Shorter sums also round less. */
    const size_t depth = even_share(piece, w->deepest), taps = even_share(p->taps, MAX(w->deepest / piece, 1));
    for (size_t tap = 0; tap < p->taps; tap += taps)
        for (size_t done = 0; done < piece; done += depth, s.resumes = 1) {
            s.a = p->a + tap * CONV_BLOCK, s.taps = MIN(taps, p->taps - tap);
            s.skipped = p->skipped + done, s.depth = MIN(depth, piece - done);
            const int ends = tap + taps >= p->taps && done + depth >= piece;
            s.epilogue = ends ? p->epilogue : NULL, s.residual = ends ? p->residual : NULL;
            run(&s);
            s.weights += s.taps * s.depth * vecs * sizeof(vec) >> is_short(form);
        }
}

static void multiply(const Product *p, size_t first_panel, size_t stop_panel)
{
    const Packed *weights = p->weights;
    const Arithmetic arithmetic = weights->multiplier->arithmetic;
    const int form = arithmetic == FLOAT16_WEIGHTS ? HALF : arithmetic == BFLOAT16_WEIGHTS ? UPPER : PLAIN;
    const size_t first = first_panel * weights->width, stop = MIN(stop_panel * weights->width, weights->cols);
    for (size_t col = first; col < stop; col += weights->width) multiply_panel(p, col, form, NULL, 0);
    if (p->epilogue && is_late(p->epilogue))
        K(finish_late)(p->epilogue, p->rows, first, stop - first, p->out, p->out_stride);
}

void K(multiply_widened)(const Product *p, const char *ahead, size_t ahead_pitch)
{
    multiply_panel(p, 0, PLAIN, ahead, ahead_pitch);
}

const Multiplier K(float32_multiplier) = {FLOAT32_WEIGHTS, FEATURES, &K(simd), 1, plan_floats, pack_floats, multiply};
const Multiplier K(float16_multiplier) = {FLOAT16_WEIGHTS, FEATURES, &K(simd), 1, plan_halves, pack_halves, multiply};
const Multiplier K(bfloat16_multiplier) = {BFLOAT16_WEIGHTS, FEATURES, &K(simd), 1, plan_upper, pack_halves, multiply};

float K(spin)(size_t count, float seed)
{
    enum { CHAINS = REGISTERS * 3 / 4 };
    const vec factor = vec_splat(seed);
    vec sums[CHAINS], total = {0};
    UNROLLED(i, CHAINS) sums[i] = vec_splat(i);
    for (count /= CHAINS * VLEN; count; count--) UNROLLED(i, CHAINS) sums[i] = vec_fma(sums[i], factor, factor);
    UNROLLED(i, CHAINS) total += sums[i];
    return vec_sum(total);
}
