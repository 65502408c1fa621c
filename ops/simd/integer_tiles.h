/* The multipliers that sum in 32-bit integers, exactly. The file that includes this defines VARIANT, VARIANT_FEATURES,
 * the speeds, and dot_bytes and dot_shorts, which add each word's four or two products to its sum. SATURATES is explained below, and
 * LEFT_BIAS is what dot_bytes takes off each left byte.
 *
 * A word is 32 bits: four bytes or two shorts that lie side by side along the depth. A panel is a row of each column's
 * sum, a row of their scales, the words row by row, and then any spills. */

enum { MAX_VECS = REGISTERS == 32 ? 4 : SATURATES ? 2 : 3, MAX_ROWS = 8, HEADER_ROWS = 2 };
#define TILE_ROWS(vecs) (REGISTERS == 32 ? ((vecs) == 4 ? 6 : 8) : (vecs) == 3 ? 4 : (vecs) == 2 ? 6 - 2 * SATURATES : 8)

/* Where dot_bytes saturates, it first adds two products in 16 bits, which overflows if their weights have one sign and
 * add up to more than 128. The second such weight is left out of its word, and spilt into a word of its own. Each vector
 * of a panel has a count of its spills, padded to a vector, and then room for Packed.spills of them. */
typedef struct { ivec weights; uint32_t word; } Spill;

INLINE int overflows(int first, int second) { return SATURATES && abs(first + second) > 128; }

INLINE size_t per_word(Arithmetic arithmetic) { return arithmetic == NARROW_INT16 ? 2 : 4; }

/* Of a column. A left side of bytes is pointed at as if each word were a float, so its depth counts words already. */
INLINE size_t words_of(const Packed *w)
{
    const Arithmetic arithmetic = w->multiplier->arithmetic;
    return arithmetic == BYTES ? w->depth : (w->depth + per_word(arithmetic) - 1) / per_word(arithmetic);
}

INLINE size_t spill_bytes(const Packed *w) { return w->spills ? sizeof(ivec) + w->spills * sizeof(Spill) : 0; }

static void measure(Packed *w)
{
    const size_t vector = (HEADER_ROWS + words_of(w)) * sizeof(ivec) + spill_bytes(w);
    w->panel_bytes = w->width / VLEN * vector, w->bytes = round_up(w->cols, VLEN) / VLEN * vector;
}

static Packed plan(const Multiplier *multiplier, size_t depth, size_t cols)
{
    const size_t vecs = (cols + VLEN - 1) / VLEN, panels = (vecs + MAX_VECS - 1) / MAX_VECS;
    const size_t each = (vecs + panels - 1) / panels;
    Packed w = {multiplier, NULL, multiplier->arithmetic == BYTES ? depth / 4 : depth, cols, each * VLEN, panels};
    w.tile_rows = TILE_ROWS(each);
    if (multiplier->arithmetic != BYTES) w.row_scratch = round_up(words_of(&w) * 4 + sizeof(vec), 64);
    measure(&w);
    return w;
}

/* `source` is [depth][cols] bytes, with the depth padded to whole words. */
static int word_spills(const int8_t *source, size_t cols, size_t word, size_t first)
{
    const int8_t *w = source + 4 * word * cols;
    int found = 0;
    for (size_t c = first; c < MIN(first + VLEN, cols); c++)
        found |= overflows(w[c], w[cols + c]) | overflows(w[2 * cols + c], w[3 * cols + c]);
    return found;
}

static void make_room(Packed *w, const void *source)
{
    for (size_t first = 0; first < w->cols; first += VLEN) {
        size_t count = 0;
        for (size_t word = 0; word < words_of(w); word++) count += word_spills(source, w->cols, word, first);
        w->spills = MAX(w->spills, count);
    }
    measure(w);
}

static void spill(const Packed *w, const int8_t *source, size_t first, ivec *words, size_t vecs, char *room)
{
    uint32_t *count = (uint32_t *)room;
    for (size_t word = 0; word < words_of(w); word++) {
        if (!word_spills(source, w->cols, word, first)) continue;
        Spill *entry = (Spill *)(room + sizeof(ivec)) + (*count)++;
        int8_t *kept = (int8_t *)(words + word * vecs), *spilt = (int8_t *)&entry->weights;
        entry->word = word;
        for (size_t i = 1; i < sizeof(ivec); i += 2)
            if (overflows(kept[i - 1], kept[i])) spilt[i] = kept[i], kept[i] = 0;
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
        for (size_t v = 0; w->spills && v < width / VLEN; v++)
            spill(w, matrix->numbers, first + v * VLEN, (ivec *)target + HEADER_ROWS * (width / VLEN) + v, width / VLEN,
                  (char *)row + v * spill_bytes(w));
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

INLINE void add_spills(const int rows, const int vecs, const Pass *s, size_t row, const char *room, ivec *sums)
{
    UNROLLED(v, vecs) {
        const char *own = room + v * spill_bytes(s->product->weights);
        const Spill *entry = (const Spill *)(own + sizeof(ivec));
        for (uint32_t left = *(const uint32_t *)own; left; left--, entry++) {
            const uint32_t tap = s->taps == 1 ? 0 : entry->word / (uint32_t)s->depth;
            const float *const *a = s->a + tap * CONV_BLOCK + row;
            const size_t k = s->skipped + entry->word - tap * s->depth;
            UNROLLED(r, rows) sums[r * vecs + v] = dot_bytes(sums[r * vecs + v], splat_word(a[r] + k), entry->weights);
        }
    }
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
    if (SATURATES && !shorts && s->product->weights->spills) add_spills(rows, vecs, s, row, (const char *)panel, sums);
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
    const Multiplier VARIANT(name) = {arithmetic, VARIANT_FEATURES, &K(simd), speed, plan_##name, pack, multiply,      \
                                      SATURATES && arithmetic != NARROW_INT16 ? make_room : NULL};
MULTIPLIER(bytes, BYTES, BYTES_SPEED, multiply_bytes)
MULTIPLIER(int8, NARROW_INT8, BYTES_SPEED, narrow_and_multiply)
MULTIPLIER(int16, NARROW_INT16, SHORTS_SPEED, narrow_and_multiply)
