/* The multiplier of rows that round_blocks has made bytes, by codes of 4 bits. Each block is summed exactly, in
 * integers, and the blocks in floats. The file that includes this defines what integer_tiles.h lists. The codes are the
 * unsigned side of dot_bytes, and are too small to saturate it. */
#include "blocked.h"

/* Each row has sums and totals. With 32 registers, 4 rows ran a twentieth slower on Zen 5, and 6 a quarter. */
enum { ROUNDED_ROWS = 3, MIDDLE_CODE = 8 };

INLINE void rounded_tile(const int rows, const int vecs, const Product *p, const char *panel, size_t row, size_t tail)
{
    const Coding *coding = (const Coding *)panel;
    const size_t width = vecs * VLEN, head = width * block_head(coding), size = coding->block, depth = p->weights->depth;
    const size_t pitch = p->weights->row_scratch;
    const int is_symmetric = !coding->zero_bytes && coding->zero == MIDDLE_CODE;
    const char *block = panel + CODING_BYTES, *left = p->scratch + row * pitch;
    vec totals[ROUNDED_ROWS * PANEL_VECS];
    UNROLLED(i, rows * vecs) totals[i] = (vec){0};
    for (size_t k = 0; k < depth; k += size, left += sizeof(RoundedBlock) + size) {
#define ROUNDED(r) ((const RoundedBlock *)(left + (r) * pitch))
        ivec sums[ROUNDED_ROWS * PANEL_VECS];
        UNROLLED(r, rows) UNROLLED(v, vecs) sums[r * vecs + v] = (LEFT_BIAS - MIDDLE_CODE) * ROUNDED(r)->whole_sum - (ivec){0};
        const float *words = (const float *)(block + head);
        const char *x = left + sizeof(RoundedBlock), *const stop = x + MIN(size, depth - k);
        do {
            uvec both[PANEL_VECS];
            UNROLLED(v, vecs) both[v] = block_words(words, v);
            UNROLLED(half, 2) {
                ivec codes[PANEL_VECS];
                UNROLLED(v, vecs) codes[v] = (ivec)(both[v] >> 4 * half & 0x0f0f0f0f);
                UNROLLED(r, rows) {
                    int32_t four;
                    memcpy(&four, x + r * pitch + 4 * half, sizeof four);
                    UNROLLED(v, vecs) sums[r * vecs + v] = dot_bytes(sums[r * vecs + v], codes[v], four - (ivec){0});
                }
            }
            words += width;
        } while ((x += BLOCK_UNIT) < stop);
        UNROLLED(v, vecs) {
            const vec scales = block_scales(coding, block, v, p->epilogue->gains);
            vec y[ROUNDED_ROWS];
            UNROLLED(r, rows) y[r] = __builtin_convertvector(sums[r * vecs + v], vec);
            if (!is_symmetric) {
                const vec shift = (float)MIDDLE_CODE - block_zeros(coding, block, v, vecs);
                UNROLLED(r, rows) y[r] = vec_fma(shift, vec_splat(ROUNDED(r)->sum), y[r]);
            }
            UNROLLED(r, rows) totals[r * vecs + v] = vec_fma(y[r] * ROUNDED(r)->scale, scales, totals[r * vecs + v]);
        }
        block = (const char *)words;
#undef ROUNDED
    }
    finish_tile(rows, vecs, p, row, tail, totals);
}

INLINE void rounded_tiles(const int vecs, const Product *p, const char *panel, size_t tail)
{
    size_t row = 0;
    for (; row + ROUNDED_ROWS <= p->rows; row += ROUNDED_ROWS) rounded_tile(ROUNDED_ROWS, vecs, p, panel, row, tail);
    if (row + 2 == p->rows) rounded_tile(2, vecs, p, panel, row, tail);
    else if (row < p->rows) rounded_tile(1, vecs, p, panel, row, tail);
}

static void rounded_panel(Product p, const char *panel, size_t cols)
{
    const size_t vecs = (cols - 1) / VLEN + 1, tail = (cols - 1) % VLEN + 1;
    if (vecs == 1) rounded_tiles(1, &p, panel, tail);
    else if (vecs == 2) rounded_tiles(2, &p, panel, tail);
    else if (vecs == 3 || PANEL_VECS == 3) rounded_tiles(3, &p, panel, tail);
    else rounded_tiles(PANEL_VECS, &p, panel, tail);
}

static void multiply_rounded(const Product *p, size_t first_panel, size_t stop_panel)
{
    for_panels(p, first_panel, stop_panel, rounded_panel);
}

static Packed plan_rounded(size_t depth, size_t cols)
{
    Packed w = K(plan_blocks)(depth, cols);
    w.multiplier = &VARIANT(blocked_int8);
    return w;
}

const Multiplier VARIANT(blocked_int8) = {BLOCKED_INT8, VARIANT_FEATURES, &K(simd), BYTES_SPEED * 0.7f, plan_rounded,
                                          K(pack_blocks), multiply_rounded, K(measure_blocks), K(round_blocks)};
