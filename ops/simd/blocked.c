/* The multiplier of float32 rows by weights that stay codes of 4 or 8 bits, with a scale for each block of the depth.
 *
 * A panel is its Coding, and then its blocks. A block is a row of scales, any row of zero points, and rows of words. A
 * word is 32 bits: the codes of one column that follow each other along the depth, the first lowest.
 *
 * A row or two meet the weights as they are widened, in registers. For more, a slab is widened into the scratch, and
 * the float32 multiplier takes it. Both ways make the same operations in the same order, and so give the same bits. */
#include "bytes.h"

enum { MAX_VECS = REGISTERS == 32 ? 4 : 3, FEW_ROWS = 2, HEADER_BYTES = 128, AHEAD_BYTES = 4096 };
#ifndef SLAB_DEPTH
#define SLAB_DEPTH 384
#endif
enum { BYTE_CODES, NIBBLE_CODES, LISTED_CODES }; /* a tile's form. The last are nibbles that index Coding.levels */
_Static_assert(sizeof(Coding) <= HEADER_BYTES, "the coding must fit before the blocks");

/* In bytes for each column. */
INLINE size_t block_head(const Coding *coding) { return coding->scale_bytes + coding->zero_bytes; }
INLINE size_t code_bytes(const Coding *coding, size_t depth) { return round_up(depth * coding->bits, 32) / 8; }

static Packed plan(size_t depth, size_t cols)
{
    Packed w = K(float32_multiplier).plan(depth, cols);
    const size_t slabs = (depth + SLAB_DEPTH - 1) / SLAB_DEPTH;
    w.multiplier = &K(blocked_multiplier), w.deepest = round_up((depth + slabs - 1) / slabs, BLOCK_UNIT);
    return w;
}

static void make_room(Packed *w, const void *numbers)
{
    const Coding *coding = &((const CodedMatrix *)numbers)->coding;
    const size_t column = (w->depth + coding->block - 1) / coding->block * block_head(coding) + code_bytes(coding, w->depth);
    w->panel_bytes = HEADER_BYTES + w->width * column;
    w->bytes = w->panels * HEADER_BYTES + round_up(w->cols, VLEN) * column;
}

/* Makes a row of `item` bytes from each column. Returns the start of the next row. */
INLINE char *pack_row(char *row, size_t cols, const size_t item, const char *source, size_t stride)
{
    for (size_t c = 0; c < cols; c++) memcpy(row + c * item, source + c * stride, item);
    return row + round_up(cols, VLEN) * item;
}

/* Into zeros. */
static void pack(const Packed *w, const Matrix *matrix, char *target)
{
    const CodedMatrix *m = matrix->numbers;
    const Coding *coding = &m->coding;
    const size_t blocks = (w->depth + coding->block - 1) / coding->block;
    const size_t scale = coding->scale_bytes, zero = coding->zero_bytes;
    for (size_t first = 0; first < w->cols; first += w->width, target += w->panel_bytes) {
        const size_t cols = MIN(w->width, w->cols - first);
        char *row = (char *)memcpy(target, coding, sizeof *coding) + HEADER_BYTES;
        for (size_t block = 0, at = 0; block < blocks; block++) {
            const size_t index = first * blocks + block, stop = MIN((block + 1) * coding->block, w->depth) * coding->bits;
            row = pack_row(row, cols, scale, m->scales + index * scale, blocks * scale);
            if (zero) row = pack_row(row, cols, zero, m->zeros + index * zero, blocks * zero);
            for (; at + 32 <= stop; at += 32) row = pack_row(row, cols, 4, m->codes + first * m->stride + at / 8, m->stride);
            for (size_t c = 0; at < stop && c < cols; c++) /* the last word of all may be short */
                memcpy(row + 4 * c, m->codes + (first + c) * m->stride + at / 8, (stop - at + 7) / 8);
        }
    }
}

/* Entry i of 16 floats, where i is the low four bits of each word. */
INLINE vec listed(const float *levels, uvec words)
{
#if defined(ISA_AVX512)
    return _mm512_permutexvar_ps((Bits)words, vec_load(levels));
#elif defined(ISA_AVX2)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(vec_load(levels), (Bits)words),
                            _mm256_permutevar8x32_ps(vec_load(levels + 8), (Bits)words), (vec)(words << 28));
#elif defined(ISA_NEON)
    return (vec)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)levels), (uint8x16_t)((words & 15) * 0x04040404 + 0x03020100));
#else
    vec found;
    UNROLLED(i, VLEN) found[i] = levels[words[i] & 15];
    return found;
#endif
}

/* A weight is level * scale + offset. */
typedef struct { vec scales[MAX_VECS], offsets[MAX_VECS]; } Steps;

INLINE Steps read_steps(const int vecs, const Coding *coding, const char *block, const float *gains)
{
    Steps steps;
    const char *zeros = block + vecs * VLEN * coding->scale_bytes;
    UNROLLED(v, vecs) {
        const vec scale = coding->scale_bytes == 2 ? vec_load_halves((const uint16_t *)block + v * VLEN)
                                                   : vec_load((const float *)block + v * VLEN);
        const vec zero = coding->zero_bytes == 0 ? vec_splat(coding->zero)
            : coding->zero_bytes == 1 ? __builtin_convertvector(load_bytes((const uint8_t *)zeros + v * VLEN, VLEN), vec)
                                      : vec_load((const float *)zeros + v * VLEN);
        steps.scales[v] = gains ? scale * vec_load(gains + v * VLEN) : scale;
        steps.offsets[v] = -zero * steps.scales[v];
    }
    return steps;
}

/* Widens the lowest code of each word, and shifts it out. The weights join the sums, or with no rows are stored. */
INLINE void take_code(const int rows, const int vecs, const int form, const float *levels, const Steps *steps,
                      uvec *words, const float *const *a, size_t k, vec *sums, float *widened)
{
    UNROLLED(v, vecs) {
        const ivec code = (ivec)words[v] & (form == BYTE_CODES ? 255 : 15);
        const vec level = form == LISTED_CODES ? listed(levels, words[v]) : __builtin_convertvector(code, vec);
        const vec weight = vec_fma(level, steps->scales[v], steps->offsets[v]);
        words[v] >>= form == BYTE_CODES ? 8 : 4;
        if (!rows) vec_store(widened + (k * vecs + v) * VLEN, weight);
        UNROLLED(r, rows) sums[r * vecs + v] = vec_fma(vec_splat(a[r][k]), weight, sums[r * vecs + v]);
    }
}

/* As the float32 multiplier ends a tile. */
INLINE void store_sums(const int rows, const int vecs, const Product *p, size_t tail, vec *sums)
{
    UNROLLED(r, rows) UNROLLED(v, vecs) {
        const size_t at = r * p->out_stride + v * VLEN;
        if (p->epilogue) sums[r * vecs + v] += vec_load(p->epilogue->bias + v * VLEN);
        if (p->residual) sums[r * vecs + v] += vec_load_part(p->residual + at, v == vecs - 1 ? tail : VLEN);
    }
    if (p->epilogue) finish_in_registers(p->epilogue, 0, rows, vecs, sums);
    UNROLLED(r, rows) UNROLLED(v, vecs)
        vec_store_part(p->out + r * p->out_stride + v * VLEN, sums[r * vecs + v], v == vecs - 1 ? tail : VLEN);
}

INLINE void tile(const int rows, const int vecs, const int form, const Product *p, const char *panel, const float *gains)
{
    const Coding coding = *(const Coding *)panel;
    const int per_word = form == BYTE_CODES ? 4 : 8;
    const size_t width = vecs * VLEN, head = width * block_head(&coding), depth = p->weights->depth;
    const size_t block_bytes = head + width * code_bytes(&coding, coding.block);
    const char *block = panel + HEADER_BYTES + p->skipped / coding.block * block_bytes;
    float *const widened = (float *)p->scratch;
    const float *a[FEW_ROWS];
    vec sums[FEW_ROWS * MAX_VECS];
    UNROLLED(r, rows) a[r] = p->a[r] + p->skipped;
    UNROLLED(i, rows * vecs) sums[i] = (vec){0};
    for (size_t k = 0, inside = p->skipped % coding.block; k < depth; block += block_bytes, inside = 0) {
        const Steps steps = read_steps(vecs, &coding, block, gains);
        const float *row = (const float *)(block + head) + inside / per_word * width;
        for (const size_t stop = MIN(k + coding.block - inside, depth); k < stop; row += width) {
            uvec words[MAX_VECS];
            UNROLLED(v, vecs) {
                if (v * sizeof(vec) % 64 == 0) __builtin_prefetch((const char *)(row + v * VLEN) + AHEAD_BYTES);
                words[v] = (uvec)vec_load(row + v * VLEN);
            }
            if (k + per_word <= stop) {
                UNROLLED(i, per_word) take_code(rows, vecs, form, coding.levels, &steps, words, a, k + i, sums, widened);
                k += per_word;
            } else {
                for (; k < stop; k++) take_code(rows, vecs, form, coding.levels, &steps, words, a, k, sums, widened);
            }
        }
    }
    if (rows) store_sums(rows, vecs, p, p->weights->cols - (vecs - 1) * VLEN, sums);
}

/* AVX-512 looks a level up in one instruction, which is faster than converting it. */
#ifdef ISA_AVX512
enum { LISTS_ALL_NIBBLES = 1 };
#else
enum { LISTS_ALL_NIBBLES = 0 };
#endif

typedef void Tile(const Product *p, const char *panel, const float *gains);
#define TILE(rows, vecs)                                                                                               \
    static void tile_##rows##_##vecs(const Product *p, const char *panel, const float *gains)                          \
    {                                                                                                                  \
        const Coding *coding = (const Coding *)panel;                                                                  \
        if (vecs > MAX_VECS) return;                                                                                   \
        if (coding->bits == 8) tile(rows, MIN(vecs, MAX_VECS), BYTE_CODES, p, panel, gains);                           \
        else if (LISTS_ALL_NIBBLES || coding->is_listed) tile(rows, MIN(vecs, MAX_VECS), LISTED_CODES, p, panel, gains); \
        else tile(rows, MIN(vecs, MAX_VECS), NIBBLE_CODES, p, panel, gains);                                           \
    }
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define TILE_NAME(rows, vecs) tile_##rows##_##vecs,
EACH_WIDTH(TILE, 0) EACH_WIDTH(TILE, 1) EACH_WIDTH(TILE, 2)

/* Each slab is a product of its own, whose residual is the sum so far. */
static void multiply_panel(const Product *p, size_t index)
{
    static Tile *const tiles[FEW_ROWS + 1][4] = {
        {EACH_WIDTH(TILE_NAME, 0)}, {EACH_WIDTH(TILE_NAME, 1)}, {EACH_WIDTH(TILE_NAME, 2)}};
    const Packed *w = p->weights;
    const size_t col = index * w->width, cols = MIN(w->width, w->cols - col);
    const size_t pitch = (w->panel_bytes + w->depth - 1) / w->depth; /* about, of one row of codes */
    const char *panel = w->data + index * w->panel_bytes;
    const int is_few = p->rows <= FEW_ROWS;
    const Epilogue epilogue = from_channel(*p->epilogue, col);
    Packed slab = K(float32_multiplier).plan(w->deepest, cols);
    slab.data = p->scratch, slab.deepest = w->deepest;
    Product part = *p;
    part.weights = &slab, part.out += col, part.residual = p->residual ? p->residual + col : NULL;
    for (part.skipped = 0; part.skipped < w->depth; part.skipped += slab.depth, part.residual = part.out) {
        slab.depth = MIN(w->deepest, w->depth - part.skipped);
        part.epilogue = part.skipped + slab.depth == w->depth ? &epilogue : NULL;
        tiles[is_few ? p->rows : 0][(cols - 1) / VLEN](&part, panel, epilogue.gains);
        if (!is_few) K(multiply_widened)(&part, panel + (part.skipped + slab.depth) * w->panel_bytes / w->depth, pitch);
    }
    if (is_late(&epilogue)) K(finish_late)(&epilogue, p->rows, 0, cols, part.out, p->out_stride);
}

static void multiply(const Product *p, size_t first_panel, size_t stop_panel)
{
    for (size_t panel = first_panel; panel < stop_panel; panel++) multiply_panel(p, panel);
}

const Multiplier K(blocked_multiplier) = {BLOCKED_WEIGHTS, FEATURES, &K(simd), 1, plan, pack, multiply, make_room};
