/* What the multipliers of blocked weights share. The weights stay codes of 4 or 8 bits.
 *
 * A panel is its Coding, and then its blocks. A block is a row of scales, any row of zero points, and rows of words. A
 * word is 32 bits: the codes of one column that follow each other along the depth, the first lowest. For BLOCKED_INT8,
 * the first four are instead the low halves of the word's bytes, and the other four the high halves. */
#ifndef OARLOCK_SIMD_BLOCKED_H
#define OARLOCK_SIMD_BLOCKED_H

#include "bytes.h"

enum { PANEL_VECS = REGISTERS == 32 ? 4 : 3, CODING_BYTES = 128 }; /* the panels are as wide as float32's */
_Static_assert(sizeof(Coding) <= CODING_BYTES, "the coding must fit before the blocks");

Packed K(plan_blocks)(size_t depth, size_t cols);
void K(measure_blocks)(Packed *plan, const void *numbers);
void K(pack_blocks)(const Packed *plan, const Matrix *matrix, char *target);
void K(round_blocks)(const Packed *weights, size_t rows, const float *x, char *target);

/* For BLOCKED_INT8, each block of a left row is this, and then its signed bytes, padded with zeros to a whole block. */
typedef struct { float scale, sum; int32_t whole_sum; } RoundedBlock;

/* In bytes for each column. */
INLINE size_t block_head(const Coding *coding) { return coding->scale_bytes + coding->zero_bytes; }
INLINE size_t code_bytes(const Coding *coding, size_t depth) { return round_up(depth * coding->bits, 32) / 8; }

/* Of vector v of a block that is `vecs` wide. The gains may be null. */
INLINE vec block_scales(const Coding *coding, const char *block, int v, const float *gains)
{
    const vec scales = coding->scale_bytes == 2 ? vec_load_halves((const uint16_t *)block + v * VLEN)
                                                : vec_load((const float *)block + v * VLEN);
    return gains ? scales * vec_load(gains + v * VLEN) : scales;
}

INLINE vec block_zeros(const Coding *coding, const char *block, int v, int vecs)
{
    const char *zeros = block + vecs * VLEN * coding->scale_bytes;
    if (coding->zero_bytes == 1) return __builtin_convertvector(load_bytes((const uint8_t *)zeros + v * VLEN, VLEN), vec);
    return coding->zero_bytes ? vec_load((const float *)zeros + v * VLEN) : vec_splat(coding->zero);
}

/* Vector v of a row of words. A product of few rows waits for memory, so it asks well ahead. */
INLINE uvec block_words(const float *row, int v)
{
    if (v * sizeof(vec) % 64 == 0) __builtin_prefetch((const char *)(row + v * VLEN) + 4096);
    return (uvec)vec_load(row + v * VLEN);
}

/* Ends a tile as the float32 multiplier does. The product is of one panel, whose last vector has `tail` columns. */
INLINE void finish_tile(const int rows, const int vecs, const Product *p, size_t row, size_t tail, vec *sums)
{
    const size_t stride = p->out_stride, at = row * stride;
    if (p->epilogue) UNROLLED(r, rows) UNROLLED(v, vecs) sums[r * vecs + v] += vec_load(p->epilogue->bias + v * VLEN);
    if (p->residual) UNROLLED(r, rows) UNROLLED(v, vecs)
        sums[r * vecs + v] += vec_load_part(p->residual + at + r * stride + v * VLEN, v == vecs - 1 ? tail : VLEN);
    if (p->epilogue) finish_in_registers(p->epilogue, 0, rows, vecs, sums);
    UNROLLED(r, rows) UNROLLED(v, vecs)
        vec_store_part(p->out + at + r * stride + v * VLEN, sums[r * vecs + v], v == vecs - 1 ? tail : VLEN);
}

/* Calls `run` with each panel's codes and columns, and a product whose columns start at that panel's. */
INLINE void for_panels(const Product *p, size_t first, size_t stop, void (*run)(Product, const char *, size_t))
{
    const Packed *w = p->weights;
    for (size_t index = first; index < stop; index++) {
        const size_t col = index * w->width, cols = MIN(w->width, w->cols - col);
        const Epilogue epilogue = from_channel(*p->epilogue, col);
        Product part = *p;
        part.epilogue = &epilogue, part.out += col, part.residual = p->residual ? p->residual + col : NULL;
        run(part, w->data + index * w->panel_bytes, cols);
        if (is_late(&epilogue)) K(finish_late)(&epilogue, p->rows, 0, cols, part.out, p->out_stride);
    }
}

#endif
