/* Lays out the operands of the multipliers of blocked weights, as blocked.h says. */
#include "blocked.h"

enum { SLAB_DEPTH = 128 }; /* widened, it stays in the level 1 cache. With 384, 3 rows took a quarter longer on Zen 5 */

Packed K(plan_blocks)(size_t depth, size_t cols)
{
    Packed w = K(float32_multiplier).plan(depth, cols);
    const size_t slabs = (depth + SLAB_DEPTH - 1) / SLAB_DEPTH;
    w.multiplier = &K(blocked_multiplier), w.deepest = round_up((depth + slabs - 1) / slabs, BLOCK_UNIT);
    return w;
}

void K(measure_blocks)(Packed *w, const void *numbers)
{
    const Coding *coding = &((const CodedMatrix *)numbers)->coding;
    const size_t blocks = (w->depth + coding->block - 1) / coding->block;
    const size_t column = blocks * block_head(coding) + code_bytes(coding, w->depth);
    w->panel_bytes = round_up(CODING_BYTES + w->width * column, _Alignof(Coding));
    w->bytes = w->panels * w->panel_bytes - (w->panels * w->width - round_up(w->cols, VLEN)) * column;
    if (w->multiplier->arithmetic == BLOCKED_INT8) w->row_scratch = blocks * (sizeof(RoundedBlock) + coding->block);
}

/* Makes a row of `item` bytes from each column. Returns the start of the next row. */
INLINE char *pack_row(char *row, size_t cols, const size_t item, const char *source, size_t stride)
{
    for (size_t c = 0; c < cols; c++) memcpy(row + c * item, source + c * stride, item);
    return row + round_up(cols, VLEN) * item;
}

/* Deals each word's eight codes into the halves of its bytes. */
static void deal_nibbles(float *words, const float *stop)
{
    for (; words < stop; words += VLEN) {
        uvec x = (uvec)vec_load(words);
        x = (x & 0xff0000ff) | (x & 0xff00) << 8 | (x >> 8 & 0xff00);
        vec_store(words, (vec)((x & 0xf00ff00f) | (x & 0xf000f0) << 4 | (x >> 4 & 0xf000f0)));
    }
}

/* Into zeros. */
void K(pack_blocks)(const Packed *w, const Matrix *matrix, char *target)
{
    const CodedMatrix *m = matrix->numbers;
    const Coding *coding = &m->coding;
    const size_t blocks = (w->depth + coding->block - 1) / coding->block;
    const size_t scale = coding->scale_bytes, zero = coding->zero_bytes;
    for (size_t first = 0; first < w->cols; first += w->width, target += w->panel_bytes) {
        const size_t cols = MIN(w->width, w->cols - first);
        const char *codes = m->codes + first * m->stride;
        char *row = (char *)memcpy(target, coding, sizeof *coding) + CODING_BYTES;
        for (size_t block = 0, at = 0; block < blocks; block++) { /* at and stop count bytes of a column's codes */
            const size_t index = first * blocks + block;
            const size_t stop = (MIN((block + 1) * coding->block, w->depth) * coding->bits + 7) / 8;
            row = pack_row(row, cols, scale, m->scales + index * scale, blocks * scale);
            if (zero) row = pack_row(row, cols, zero, m->zeros + index * zero, blocks * zero);
            float *words = (float *)row;
            for (; at + 4 <= stop; at += 4) row = pack_row(row, cols, 4, codes + at, m->stride);
            if (at < stop) { /* the last word of all may be short */
                for (size_t c = 0; c < cols; c++) memcpy(row + 4 * c, codes + c * m->stride + at, stop - at);
                row += 4 * round_up(cols, VLEN);
            }
            if (w->multiplier->arithmetic == BLOCKED_INT8) deal_nibbles(words, (float *)row);
        }
    }
}

/* A block that is not finite gets a scale of NaN. */
INLINE void round_block(size_t count, const float *x, char *target)
{
    vec peaks = {0}, sums = {0};
    FOR_VECTORS(i, n, count, peaks = vec_max(peaks, vec_abs(vec_load_part(x + i, n))));
    const float largest = vec_peak(peaks), factor = largest > 1e-30f ? 127 / largest : 0;
    FOR_VECTORS(i, n, count,
        const vec level = (vec_load_part(x + i, n) * factor + 12582912.0f) - 12582912.0f; /* rounded, or still NaN */
        byte_vec bytes;
        store_rounded((uint8_t *)&bytes, 1, &level, 128, VLEN);
        bytes ^= 128;
        memcpy(target + sizeof(RoundedBlock) + i, &bytes, n);
        sums += level);
    const float sum = vec_sum(sums);
    *(RoundedBlock *)target = sum == sum ? (RoundedBlock){largest / 127, sum, sum} : (RoundedBlock){sum};
}

void K(round_blocks)(const Packed *w, size_t rows, const float *x, char *target)
{
    const size_t block = ((const Coding *)w->data)->block, pitch = sizeof(RoundedBlock) + block, rest = w->depth % block;
    for (; rows; rows--) {
        for (size_t left = w->depth / block; left; left--, x += block, target += pitch) round_block(block, x, target);
        if (rest) round_block(rest, x, memset(target, 0, pitch)), x += rest, target += pitch;
    }
}
