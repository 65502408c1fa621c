/* Between vectors of floats and the bytes or shorts that stand for them. */
#ifndef OARLOCK_SIMD_BYTES_H
#define OARLOCK_SIMD_BYTES_H

#include "internal.h"

#if defined(ISA_AVX512)
#define X86(name) _mm512_##name
typedef __m512i Bits;
#elif defined(ISA_AVX2)
#define X86(name) _mm256_##name
typedef __m256i Bits;
#endif

typedef uint8_t byte_vec __attribute__((vector_size(VLEN)));
typedef int16_t short_vec __attribute__((vector_size(VLEN * 2)));

/* To the nearest integer, and ties to even, for sizes up to 2^22. */
INLINE ivec vec_round(vec x)
{
#ifdef X86
    return (ivec)X86(cvtps_epi32)(x);
#else
    return (ivec)((uvec)(x + 12582912.0f) - (uvec)vec_splat(12582912.0f));
#endif
}

/* These touch only the first `count` bytes. */
INLINE ivec load_bytes(const uint8_t *p, size_t count)
{
#if defined(ISA_AVX512)
    return (ivec)_mm512_cvtepu8_epi32(count == VLEN ? _mm_loadu_si128((const __m128i *)p) : _mm_maskz_loadu_epi8((1u << count) - 1, p));
#else
    byte_vec x = {0};
    memcpy(&x, p, count);
#if defined(ISA_AVX2)
    return (ivec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)x));
#else
    return __builtin_convertvector(x, ivec);
#endif
#endif
}

INLINE vec load_centred(const uint8_t *x, size_t n, int zero)
{
    return __builtin_convertvector(load_bytes(x, n) - zero, vec);
}

/* Rounds `vecs` vectors, of which the last has `tail` elements, adds the zero, and saturates. NaN gives 0. */
INLINE void store_rounded(uint8_t *p, const int vecs, const vec *x, int zero, size_t tail)
{
    const size_t count = (vecs - 1) * VLEN + tail;
#ifdef X86
    Bits words[4]; /* whatever is too low to convert, or NaN, becomes the least integer */
    UNROLLED(v, 4) words[v] = (Bits)vec_round(vec_min(vec_splat(255), x[v < vecs ? v : 0]));
    const Bits shift = X86(set1_epi16)(zero), low = X86(adds_epi16)(X86(packs_epi32)(words[0], words[1]), shift);
    const Bits mixed = X86(packus_epi16)(low, vecs > 2 ? X86(adds_epi16)(X86(packs_epi32)(words[2], words[3]), shift) : low);
#if defined(ISA_AVX512)
    const Bits bytes = _mm512_permutexvar_epi32((Bits)(ivec){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, mixed);
    if (tail != VLEN) return _mm512_mask_storeu_epi8(p, ~0ull >> (64 - count), bytes);
#else
    const Bits bytes = _mm256_permutevar8x32_epi32(mixed, (Bits)(ivec){0, 4, 1, 5, 2, 6, 3, 7});
#endif
    if (tail == VLEN) memcpy(p, &bytes, vecs * VLEN);
    else memcpy(p, &bytes, count);
#else
    UNROLLED(v, vecs) {
        const vec kept = vec_select(x[v] >= (float)-zero, vec_min(vec_splat(255 - zero), x[v]), vec_splat(-zero));
        const byte_vec bytes = __builtin_convertvector(vec_round(kept) + zero, byte_vec);
        memcpy(p + v * VLEN, &bytes, MIN(count - v * VLEN, VLEN));
    }
#endif
}

/* Two whole vectors, which must fit in 16 bits. */
INLINE void store_shorts(int16_t *p, vec first, vec second)
{
#ifdef X86
    const Bits mixed = X86(packs_epi32)((Bits)vec_round(first), (Bits)vec_round(second));
#if defined(ISA_AVX512)
    const Bits shorts = _mm512_permutexvar_epi64((Bits){0, 2, 4, 6, 1, 3, 5, 7}, mixed);
#else
    const Bits shorts = _mm256_permute4x64_epi64(mixed, 0xd8);
#endif
#else
    const short_vec shorts[] = {__builtin_convertvector(vec_round(first), short_vec),
                                __builtin_convertvector(vec_round(second), short_vec)};
#endif
    memcpy(p, &shorts, sizeof shorts);
}

/* Writes the product's rows to its scratch as bytes or shorts, each with a scale of its own. */
void K(narrow_rows)(const Product *product, float *scales);

#endif
