/* Elementwise work on quantised tensors. */
#include "bytes.h"

/* Stores `expression`, a vector of the `n` floats from index `i`, as bytes. Four vectors fill one with bytes. */
#define STORE_ALL(y, count, zero, expression)                                                                          \
    size_t done = 0;                                                                                                   \
    for (vec four[4]; done + 4 * VLEN <= count; done += 4 * VLEN) {                                                    \
        UNROLLED(j, 4) { const size_t i = done + j * VLEN, n = VLEN; four[j] = expression; }                           \
        store_rounded(y + done, 4, four, zero, VLEN);                                                                  \
    }                                                                                                                  \
    for (size_t i = done; i < count; i += VLEN) {                                                                      \
        const size_t n = MIN(count - i, VLEN);                                                                         \
        const vec last = expression;                                                                                   \
        store_rounded(y + i, 1, &last, zero, n);                                                                       \
    }

void K(quantize)(Grid grid, size_t count, const float *x, uint8_t *y)
{
    STORE_ALL(y, count, grid.zero, vec_load_part(x + i, n) / grid.scale)
}

void K(dequantize)(Grid grid, size_t count, const uint8_t *x, float *y)
{
    FOR_VECTORS(i, n, count, vec_store_part(y + i, load_centred(x + i, n, grid.zero) * grid.scale, n));
}

void K(binary_bytes)(const ByteArithmetic *how, size_t count, const uint8_t *a, const uint8_t *b, uint8_t *y)
{
    const Grid first = how->first, second = how->second;
    const vec floor = vec_splat(how->floor), scale = vec_splat(first.scale);
    const int zero = how->zero;
#define A load_centred(a + i, n, first.zero)
#define B (load_centred(b + i, n, second.zero) * second.scale)
    if (how->kind == BIN_ADD) {
        STORE_ALL(y, count, zero, vec_max(floor, vec_fma(A, scale, B)))
    } else {
        STORE_ALL(y, count, zero, vec_max(floor, A * scale * B))
    }
}

void K(widen_range)(size_t count, const float *x, float range[2])
{
    vec low[4], high[4];
    UNROLLED(j, 4) low[j] = vec_splat(range[0]), high[j] = vec_splat(range[1]);
    ivec unordered = {0};
    size_t done = 0;
    for (; done + 4 * VLEN <= count; done += 4 * VLEN) UNROLLED(j, 4) {
        const vec d = vec_load(x + done + j * VLEN);
        low[j] = vec_min(d, low[j]), high[j] = vec_max(d, high[j]), unordered |= d != d;
    }
    FOR_VECTORS(i, n, count - done, const vec d = vec_load_part(x + done + i, n);
                low[0] = vec_min(d, low[0]), high[0] = vec_max(d, high[0]), unordered |= d != d);
    UNROLLED(j, 3) low[0] = vec_min(low[0], low[j + 1]), high[0] = vec_max(high[0], high[j + 1]);
    const int has_nan = range[0] != range[0] || vec_sum(__builtin_convertvector(unordered, vec)) != 0;
    range[0] = has_nan ? __builtin_nanf("") : -vec_peak(-low[0]), range[1] = vec_peak(high[0]);
}

void K(look_up)(const uint8_t *table, size_t count, const uint8_t *x, uint8_t *y)
{
    size_t i = 0;
#if defined(ISA_AVX512)
    /* The table is 128 pairs. Each byte picks its pair, and then its half of that. */
    Bits pairs[4];
    UNROLLED(j, 4) pairs[j] = _mm512_loadu_si512(table + 64 * j);
    for (; i + 64 <= count; i += 64) {
        const Bits bytes = _mm512_loadu_si512(x + i);
        Bits found[2];
        UNROLLED(half, 2) {
            const Bits index = _mm512_srli_epi16(bytes, 1 + 8 * half);
            const Bits pair = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(64)),
                                                      _mm512_permutex2var_epi16(pairs[0], index, pairs[1]),
                                                      _mm512_permutex2var_epi16(pairs[2], index, pairs[3]));
            const __mmask32 odd = _mm512_test_epi16_mask(bytes, _mm512_set1_epi16(1 << 8 * half));
            found[half] = half ? _mm512_mask_slli_epi16(pair, ~odd, pair, 8) : _mm512_mask_srli_epi16(pair, odd, pair, 8);
        }
        _mm512_storeu_si512(y + i, _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, found[0], found[1]));
    }
#elif defined(ISA_AVX2)
    /* A shuffle reads 16 entries, or gives 0 for an index with its top bit set. Each part of a half holds its difference
     * from the part before, so the parts that an index reaches add up to its entry. */
    Bits parts[16];
    UNROLLED(j, 16) parts[j] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + j));
    for (int j = 15; j > 0; j--) parts[j] ^= j % 8 ? parts[j - 1] : (Bits){0};
    for (; i + 32 <= count; i += 32) {
        const Bits bytes = _mm256_loadu_si256((const Bits *)(x + i));
        Bits index = bytes & _mm256_set1_epi8(127), found[2] = {{0}};
        UNROLLED(j, 8) {
            UNROLLED(half, 2) found[half] ^= _mm256_shuffle_epi8(parts[8 * half + j], index);
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((Bits *)(y + i), _mm256_blendv_epi8(found[0], found[1], bytes));
    }
#elif defined(ISA_NEON)
    for (; i + 16 <= count; i += 16) {
        uint8x16_t found = {0};
        UNROLLED(j, 4) found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * j), vld1q_u8(x + i) - (uint8_t)(64 * j));
        vst1q_u8(y + i, found);
    }
#endif
    for (; i < count; i++) y[i] = table[x[i]];
}

void K(largest_bytes)(size_t rows, size_t row_stride, size_t cols, size_t channels, const uint8_t *x, uint8_t *y)
{
    enum { WHOLE = sizeof(vec) };
    for (size_t c = 0; c < channels; c += WHOLE) {
        uint8_t best[WHOLE] = {0};
#define LARGEST(count)                                                                                                 \
    for (size_t r = 0; r < rows; r++)                                                                                  \
        for (const uint8_t *p = x + r * row_stride + c, *end = p + cols * channels; p < end; p += channels)            \
            for (size_t i = 0; i < (count); i++) best[i] = MAX(best[i], p[i]);                                         \
    memcpy(y + c, best, count)
        if (c + WHOLE <= channels) { LARGEST(WHOLE); } else { LARGEST(channels - c); }
    }
}

void K(interleave)(size_t planes, size_t stride, int padding, size_t count, const uint8_t *x, uint8_t *y)
{
    FOR_VECTORS(i, n, count,
        uvec words = {0};
        UNROLLED(p, 4) words |= (uvec)((size_t)p < planes ? load_bytes(x + p * stride + i, n) : padding - (ivec){0}) << 8 * p;
        vec_store_part((float *)y + i, (vec)words, n));
}
