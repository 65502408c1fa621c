/* The multiplier of float32 rows by blocked weights.
 *
 * A row or two meet the weights as they are widened, in registers. For more, a slab is widened into the scratch, and
 * the float32 multiplier takes it. Both ways make the same operations in the same order, and so give the same bits. */
#include "blocked.h"

enum { FEW_ROWS = 2 };
enum { BYTE_CODES, NIBBLE_CODES, LISTED_CODES }; /* a tile's form. The last are nibbles that index Coding.levels */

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
typedef struct { vec scales[PANEL_VECS], offsets[PANEL_VECS]; } Steps;

INLINE Steps read_steps(const int vecs, const Coding *coding, const char *block, const float *gains)
{
    Steps steps;
    UNROLLED(v, vecs) {
        steps.scales[v] = block_scales(coding, block, v, gains);
        steps.offsets[v] = -block_zeros(coding, block, v, vecs) * steps.scales[v];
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

/* The product is that of one slab: `skipped` rows of the panel come before it. */
INLINE void tile(const int rows, const int vecs, const int form, const Product *p, const char *panel, const float *gains)
{
    const Coding coding = *(const Coding *)panel;
    const int per_word = form == BYTE_CODES ? 4 : 8;
    const size_t width = vecs * VLEN, head = width * block_head(&coding), depth = p->weights->depth;
    const size_t block_bytes = head + width * code_bytes(&coding, coding.block);
    const char *block = panel + CODING_BYTES + p->skipped / coding.block * block_bytes;
    float *const widened = (float *)p->scratch;
    const float *a[FEW_ROWS];
    vec sums[FEW_ROWS * PANEL_VECS];
    UNROLLED(r, rows) a[r] = p->a[r] + p->skipped;
    UNROLLED(i, rows * vecs) sums[i] = (vec){0};
    for (size_t k = 0, inside = p->skipped % coding.block; k < depth; block += block_bytes, inside = 0) {
        const Steps steps = read_steps(vecs, &coding, block, gains);
        const float *row = (const float *)(block + head) + inside / per_word * width;
        for (const size_t stop = MIN(k + coding.block - inside, depth); k < stop; row += width) {
            uvec words[PANEL_VECS];
            UNROLLED(v, vecs) words[v] = block_words(row, v);
            if (k + per_word <= stop) {
                UNROLLED(i, per_word) take_code(rows, vecs, form, coding.levels, &steps, words, a, k + i, sums, widened);
                k += per_word;
            } else {
                for (; k < stop; k++) take_code(rows, vecs, form, coding.levels, &steps, words, a, k, sums, widened);
            }
        }
    }
    if (rows) finish_tile(rows, vecs, p, 0, p->weights->cols - (vecs - 1) * VLEN, sums);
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
        enum { VECS = MIN(vecs, PANEL_VECS) };                                                                         \
        if (vecs > PANEL_VECS) return;                                                                                 \
        if (coding->bits == 8) tile(rows, VECS, BYTE_CODES, p, panel, gains);                                          \
        else if (LISTS_ALL_NIBBLES || coding->is_listed) tile(rows, VECS, LISTED_CODES, p, panel, gains);              \
        else tile(rows, VECS, NIBBLE_CODES, p, panel, gains);                                                          \
    }
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#define TILE_NAME(rows, vecs) tile_##rows##_##vecs,
EACH_WIDTH(TILE, 0) EACH_WIDTH(TILE, 1) EACH_WIDTH(TILE, 2)

/* Each slab is a product of its own, whose residual is the sum so far. */
static void multiply_panel(Product part, const char *panel, size_t cols)
{
    static Tile *const tiles[FEW_ROWS + 1][4] = {
        {EACH_WIDTH(TILE_NAME, 0)}, {EACH_WIDTH(TILE_NAME, 1)}, {EACH_WIDTH(TILE_NAME, 2)}};
    const Packed *w = part.weights;
    const Epilogue *epilogue = part.epilogue;
    const int is_few = part.rows <= FEW_ROWS;
    const size_t pitch = w->panel_bytes / w->depth; /* of a row of codes, rounded down */
    Packed slab = K(float32_multiplier).plan(w->deepest, cols);
    slab.data = part.scratch, slab.deepest = w->deepest, part.weights = &slab;
    for (part.skipped = 0; part.skipped < w->depth; part.skipped += slab.depth, part.residual = part.out) {
        slab.depth = MIN(w->deepest, w->depth - part.skipped);
        const size_t done = part.skipped + slab.depth;
        part.epilogue = done == w->depth ? epilogue : NULL;
        tiles[is_few ? part.rows : 0][(cols - 1) / VLEN](&part, panel, epilogue->gains);
        if (!is_few) K(multiply_widened)(&part, panel + done * pitch, pitch + 1);
    }
}

static void multiply(const Product *p, size_t first_panel, size_t stop_panel)
{
    for_panels(p, first_panel, stop_panel, multiply_panel);
}

const Multiplier K(blocked_multiplier) = {BLOCKED_WEIGHTS, FEATURES, &K(simd), 1, K(plan_blocks), K(pack_blocks),
                                          multiply, K(measure_blocks)};
