/* The multipliers that sum in 32-bit integers, exactly. The file that includes this defines VARIANT, VARIANT_FEATURES,
 * the speeds, and dot_bytes and dot_shorts, which add each word's four or two products to its sum. LEFT_BIAS is what
 * dot_bytes takes off each left byte. SATURATES is explained below.
 *
 * A word is 32 bits: four bytes or two shorts that lie side by side along the depth. A panel is a row of each column's
 * sum, a row of their scales, the words row by row, and then any bounds. */

enum { MAX_VECS = REGISTERS == 32 ? 4 : SATURATES ? 2 : 3, MAX_ROWS = 8, HEADER_ROWS = 2 };
#define TILE_ROWS(vecs) (REGISTERS == 32 ? ((vecs) == 4 ? 6 : 8) : (vecs) == 3 ? 4 : (vecs) == 2 ? 6 - 2 * SATURATES : 8)

/* Where dot_bytes saturates, it first adds two products in 16 bits. That takes two weights of one sign that add up to
 * more than 128, which are common, and two large left bytes as well, which are rare. So a panel ends with one word of
 * bounds for each row of words: minus the largest size of each weight, over the columns where its pair could overflow.
 * A tile finds from these the few words that may have saturated, and adds what they lost. */
typedef struct { _Alignas(ivec) uint32_t any; _Alignas(ivec) uint32_t words[]; } Bounds;

INLINE size_t per_word(Arithmetic arithmetic) { return arithmetic == NARROW_INT16 ? 2 : 4; }

/* Of a column. A left side of bytes is pointed at as if each word were a float, so its depth counts words already. */
INLINE size_t words_of(const Packed *w)
{
    const Arithmetic arithmetic = w->multiplier->arithmetic;
    return arithmetic == BYTES ? w->depth : (w->depth + per_word(arithmetic) - 1) / per_word(arithmetic);
}

INLINE size_t bounds_bytes(const Packed *w)
{
    return SATURATES && w->multiplier->arithmetic != NARROW_INT16 ? sizeof(Bounds) + round_up(words_of(w), VLEN) * 4 : 0;
}

static Packed plan(const Multiplier *multiplier, size_t depth, size_t cols)
{
    const size_t vecs = (cols + VLEN - 1) / VLEN, panels = (vecs + MAX_VECS - 1) / MAX_VECS;
    const size_t each = (vecs + panels - 1) / panels;
    Packed w = {multiplier, NULL, multiplier->arithmetic == BYTES ? depth / 4 : depth, cols, each * VLEN, panels};
    w.tile_rows = TILE_ROWS(each);
    if (multiplier->arithmetic != BYTES) w.row_scratch = round_up(words_of(&w) * 4 + sizeof(vec), 64);
    const size_t vector = (HEADER_ROWS + words_of(&w)) * sizeof(ivec);
    w.panel_bytes = each * vector + bounds_bytes(&w), w.bytes = vecs * vector + panels * bounds_bytes(&w);
    return w;
}

static void find_bounds(const int8_t *source, size_t stride, size_t words, size_t cols, Bounds *bounds)
{
    int8_t *bound = (int8_t *)bounds->words;
    for (size_t k = 0; k < 4 * words; k += 2, source += 2 * stride) {
        int16_t first = 0, second = 0;
        for (size_t c = 0; c < cols; c++) {
            const int16_t a = source[c], b = source[stride + c], overflows = abs(a + b) > 128;
            first = MAX(first, overflows * abs(a)), second = MAX(second, overflows * abs(b));
        }
        bound[k] = -first, bound[k + 1] = -second, bounds->any |= first;
    }
}

/* Only from row-major numbers whose depth is padded to whole words, into zeros. */
static void pack(const Packed *w, const Matrix *matrix, char *target)
{
    const size_t words = words_of(w), stride = matrix->depth_stride;
    for (size_t first = 0; first < w->cols; first += w->width, target += w->panel_bytes) {
        const size_t cols = MIN(w->width, w->cols - first), width = round_up(cols, VLEN);
        uint32_t *restrict sums = (uint32_t *)target, *restrict row = sums + HEADER_ROWS * width;
        for (size_t c = 0; c < cols; c++) ((float *)target)[width + c] = matrix->scales ? matrix->scales[first + c] : 1;
        for (size_t word = 0; word < words; word++, row += width) {
            if (w->multiplier->arithmetic == NARROW_INT16) {
                const uint16_t *x = (const uint16_t *)matrix->numbers + 2 * word * stride + first;
                for (size_t c = 0; c < cols; c++) row[c] = x[c] | (uint32_t)x[stride + c] << 16;
                continue;
            }
            const int8_t *x = (const int8_t *)matrix->numbers + 4 * word * stride + first;
            for (size_t c = 0; c < cols; c++) {
                uint32_t packed = 0;
                UNROLLED(i, 4) packed |= (uint32_t)(uint8_t)x[i * stride + c] << 8 * i, sums[c] += x[i * stride + c];
                row[c] = packed;
            }
        }
        if (bounds_bytes(w)) find_bounds((const int8_t *)matrix->numbers + first, stride, words, cols, (Bounds *)row);
    }
}

/* One pass of all a product's rows over a panel. */
typedef struct {
    const Product *product;
    const float *const *a;
    size_t taps, skipped, depth; /* of each piece of a row, in words: those before it, and those in it */
    const char *panel;
    size_t col, tail;            /* the first column, and the elements of the last vector */
    int zero;                    /* of the left bytes */
    const float *row_scales;     /* or null */
    const int32_t *row_sums;     /* of each row less its zero, if the weights have zeros of their own */
} Pass;

/* Each tile fetches its share of the next panel, as in gemm.c. */
typedef struct { const char *next; size_t step; } Fetch;

INLINE ivec splat_word(const float *p)
{
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word - (ivec){0};
}

INLINE ivec wrapping_less(ivec sums, int factor, ivec x) { return (ivec)((uvec)sums - (uint32_t)factor * (uvec)x); }

INLINE void add_lost(const int rows, const int vecs, const Pass *s, size_t row, const Bounds *bounds, ivec *sums)
{
#if SATURATES
    const ivec *weights = (const ivec *)s->panel + HEADER_ROWS * vecs;
    const float *const *a = s->a + row, *bound = (const float *)bounds->words;
    for (size_t taps = s->taps; taps; taps--, a += CONV_BLOCK, weights += s->depth * vecs, bound += s->depth)
        FOR_VECTORS(first, n, s->depth,
            ivec largest = (ivec)vec_load_part(a[0] + s->skipped + first, n);
            UNROLLED(r, rows - 1) largest = larger_bytes(largest, (ivec)vec_load_part(a[r + 1] + s->skipped + first, n));
            for (unsigned found = saturated_words(largest, (ivec)vec_load_part(bound + first, n));
                 __builtin_expect(found, 0); found &= found - 1) {
                const size_t k = first + __builtin_ctz(found);
                UNROLLED(r, rows) UNROLLED(v, vecs)
                    sums[r * vecs + v] = dot_lost(sums[r * vecs + v], splat_word(a[r] + s->skipped + k), weights[k * vecs + v]);
            });
#endif
}

INLINE void store_results(const int rows, const int vecs, const Pass *s, size_t row, ivec *sums)
{
    const Product *p = s->product;
    const Epilogue *epilogue = p->epilogue;
    const size_t stride = p->out_stride, at = row * stride + s->col, tail = s->tail;
#define COUNT (v == vecs - 1 ? tail : VLEN)
    if (s->row_sums) UNROLLED(v, vecs) {
        const ivec zeros = (ivec)vec_load((const float *)epilogue->weight_zeros + s->col + v * VLEN);
        UNROLLED(r, rows) sums[r * vecs + v] = wrapping_less(sums[r * vecs + v], s->row_sums[row + r], zeros);
    }
    vec y[MAX_ROWS * MAX_VECS];
    if (epilogue->result == RESULT_SUMS) {
        UNROLLED(i, rows * vecs) y[i] = (vec)sums[i];
    } else {
        UNROLLED(i, rows * vecs) y[i] = __builtin_convertvector(sums[i], vec);
        if (s->row_scales) UNROLLED(r, rows) UNROLLED(v, vecs) y[r * vecs + v] *= s->row_scales[row + r];
        UNROLLED(v, vecs) {
            const vec bias = vec_load(epilogue->bias + s->col + v * VLEN);
            const vec gain = s->row_scales ? ((const vec *)s->panel)[vecs + v]
                                           : vec_load(epilogue->gains + s->col + v * VLEN) * epilogue->input.scale;
            UNROLLED(r, rows) y[r * vecs + v] = vec_fma(y[r * vecs + v], gain, bias);
        }
        if (p->residual) UNROLLED(r, rows) UNROLLED(v, vecs)
            y[r * vecs + v] += vec_load_part(p->residual + at + r * stride + v * VLEN, COUNT);
        finish_in_registers(epilogue, s->col, rows, vecs, y);
    }
    if (epilogue->result != RESULT_BYTES) {
        UNROLLED(r, rows) UNROLLED(v, vecs) vec_store_part(p->out + at + r * stride + v * VLEN, y[r * vecs + v], COUNT);
        return;
    }
    UNROLLED(r, rows)
        store_rounded((uint8_t *)p->out + at + r * stride, vecs, y + r * vecs, epilogue->output_zero, tail);
#undef COUNT
}

INLINE void tile(const int rows, const int vecs, const int shorts, const Pass *s, size_t row, Fetch *fetch)
{
    const ivec *panel = (const ivec *)s->panel;
    const size_t depth = s->depth, step = fetch->step;
    const char *next = fetch->next;
    ivec sums[MAX_ROWS * MAX_VECS]; /* stays in registers only because rows and vecs are constants */
    UNROLLED(v, vecs) {
        const ivec start = shorts ? (ivec){0} : wrapping_less((ivec){0}, s->zero - LEFT_BIAS, panel[v]);
        UNROLLED(r, rows) sums[r * vecs + v] = start;
    }
    panel += HEADER_ROWS * vecs;
    const float *const *pieces = s->a + row;
    for (size_t taps = s->taps; taps; taps--, pieces += CONV_BLOCK) {
        const float *a[MAX_ROWS];
        UNROLLED(r, rows) a[r] = pieces[r] + s->skipped;
        for (size_t k = 0; k < depth; k++, panel += vecs) {
            if (vecs > 1) __builtin_prefetch(next, 0, 2), next += step;
            ivec weights[MAX_VECS];
            UNROLLED(v, vecs) weights[v] = panel[v];
            UNROLLED(r, rows) {
                const ivec x = splat_word(a[r] + k);
                ivec *own = sums + r * vecs;
                UNROLLED(v, vecs) own[v] = shorts ? dot_shorts(own[v], x, weights[v]) : dot_bytes(own[v], x, weights[v]);
            }
        }
    }
    fetch->next = next;
    if (SATURATES && !shorts && ((const Bounds *)panel)->any) add_lost(rows, vecs, s, row, (const Bounds *)panel, sums);
    store_results(rows, vecs, s, row, sums);
}

INLINE void tiles(const int vecs, const int shorts, const Pass *s)
{
    enum { LINE = 64 };
    const size_t most = TILE_ROWS(vecs), count = (s->product->rows + most - 1) / most;
    Fetch fetch = {s->panel + s->product->weights->panel_bytes, MIN((vecs * sizeof(ivec) + count - 1) / count, LINE)};
    size_t row = 0, left = s->product->rows;
    for (; left >= most && left != most + 1; row += most, left -= most) tile(TILE_ROWS(vecs), vecs, shorts, s, row, &fetch);
    for (; most > 4 && left >= 4 && left != 5; row += 4, left -= 4) tile(4, vecs, shorts, s, row, &fetch);
    for (; left >= 3; row += 3, left -= 3) tile(3, vecs, shorts, s, row, &fetch);
    for (; left; row++, left--) tile(1, vecs, shorts, s, row, &fetch);
}

#define TILES(vecs, shorts)                                                                                            \
    static __attribute__((noinline)) void tiles_##vecs##_##shorts(const Pass *s)                                       \
    {                                                                                                                  \
        if (vecs <= MAX_VECS) tiles(MIN(vecs, MAX_VECS), shorts, s);                                                     \
    }
#define EACH_WIDTH(X, shorts) X(1, shorts) X(2, shorts) X(3, shorts) X(4, shorts)
#define TILES_NAME(vecs, shorts) tiles_##vecs##_##shorts,
EACH_WIDTH(TILES, 0) EACH_WIDTH(TILES, 1)

static void multiply_panels(Pass *s, size_t first_panel, size_t stop_panel)
{
    static void (*const forms[][4])(const Pass *) = {{EACH_WIDTH(TILES_NAME, 0)}, {EACH_WIDTH(TILES_NAME, 1)}};
    const Product *p = s->product;
    const Packed *w = p->weights;
    for (size_t panel = first_panel; panel < stop_panel; panel++) {
        const size_t last = MIN(w->width, w->cols - panel * w->width) - 1;
        s->panel = w->data + panel * w->panel_bytes, s->col = panel * w->width, s->tail = last % VLEN + 1;
        forms[w->multiplier->arithmetic == NARROW_INT16][last / VLEN](s);
    }
    const size_t first = first_panel * w->width, stop = MIN(stop_panel * w->width, w->cols);
    if (is_late(p->epilogue)) K(finish_late)(p->epilogue, p->rows, first, stop - first, p->out, p->out_stride);
}

static int32_t centred_sum(const Pass *s, size_t row)
{
    const ivec ones = 0x01010101 - (ivec){0};
    ivec sums = {0};
    for (size_t tap = 0; tap < s->taps; tap++)
        FOR_VECTORS(k, n, s->depth, const ivec x = (ivec)vec_load_part(s->a[tap * CONV_BLOCK + row] + s->skipped + k, n);
                    sums = dot_bytes(sums, x, n == VLEN ? ones : ones & first_elements(n)));
    uint32_t total = (uint32_t)(LEFT_BIAS - s->zero) * (uint32_t)(4 * s->taps * s->depth);
    UNROLLED(i, VLEN) total += sums[i];
    return total;
}

static void multiply_bytes(const Product *p, size_t first_panel, size_t stop_panel)
{
    int32_t row_sums[CONV_BLOCK];
    Pass s = {p, p->a, p->taps, p->skipped, p->weights->depth / p->taps, .zero = p->epilogue->input.zero};
    if (p->epilogue->weight_zeros) {
        for (size_t r = 0; r < p->rows; r++) row_sums[r] = centred_sum(&s, r);
        s.row_sums = row_sums;
    }
    multiply_panels(&s, first_panel, stop_panel);
}

static void narrow_and_multiply(const Product *p, size_t first_panel, size_t stop_panel)
{
    const float *rows[CONV_BLOCK];
    float scales[CONV_BLOCK];
    K(narrow_rows)(p, scales);
    for (size_t r = 0; r < p->rows; r++) rows[r] = (const float *)(p->scratch + r * p->weights->row_scratch);
    Pass s = {p, rows, 1, 0, words_of(p->weights), .zero = 128, .row_scales = scales};
    multiply_panels(&s, first_panel, stop_panel);
}

#define MULTIPLIER(name, arithmetic, speed, multiply)                                                                  \
    static Packed plan_##name(size_t depth, size_t cols) { return plan(&VARIANT(name), depth, cols); }                 \
    const Multiplier VARIANT(name) = {arithmetic, VARIANT_FEATURES, &K(simd), speed, plan_##name, pack, multiply};
MULTIPLIER(bytes, BYTES, BYTES_SPEED, multiply_bytes)
MULTIPLIER(int8, NARROW_INT8, BYTES_SPEED, narrow_and_multiply)
MULTIPLIER(int16, NARROW_INT16, SHORTS_SPEED, narrow_and_multiply)
