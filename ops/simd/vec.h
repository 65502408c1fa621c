/* The vector type of the instruction set being compiled for, and the few operations that need an intrinsic.
 * "wide" is portable C with AVX-512's vectors and tiles, so that any machine can test those tails. */
#ifndef OARLOCK_VEC_H
#define OARLOCK_VEC_H

#include <stdint.h>
#include <string.h>

#if defined(ISA_AVX512) || defined(ISA_WIDE)
enum { VLEN = 16, REGISTERS = 32 };
#elif defined(ISA_AVX2)
enum { VLEN = 8, REGISTERS = 16 };
#elif defined(ISA_NEON)
enum { VLEN = 4, REGISTERS = 32 };
#else
enum { VLEN = 4, REGISTERS = 16 };
#endif

#if defined(ISA_AVX512) || defined(ISA_AVX2)
#include <immintrin.h>
#elif defined(ISA_NEON)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#ifdef ISA_WIDE /* only there to be checked, and slow to compile when unrolled */
#define UNROLLED(i, count) for (int i = 0; i < (count); i++)
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef float vec __attribute__((vector_size(VLEN * 4)));
typedef int32_t ivec __attribute__((vector_size(VLEN * 4)));
typedef uint32_t uvec __attribute__((vector_size(VLEN * 4)));
typedef float loose_vec __attribute__((vector_size(VLEN * 4), aligned(4), may_alias));

INLINE size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

INLINE vec vec_splat(float x) { return x - (vec){0}; }
INLINE vec vec_load(const float *p) { return *(const loose_vec *)p; }
INLINE void vec_store(float *p, vec x) { *(loose_vec *)p = x; }
INLINE vec vec_select(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE vec vec_abs(vec x) { return (vec)((ivec)x & 0x7fffffff); }

INLINE ivec first_elements(size_t count)
{
    static const int32_t window[32] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    return (ivec)vec_load((const float *)(window + 16 - count));
}

/* vec_max and vec_min give NaN if their second operand is NaN. The _part forms touch only the first `count` floats
 * (1 to VLEN), and read the rest as zero. */
#if defined(ISA_AVX512)
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_load_part(const float *p, size_t count) { return _mm512_maskz_loadu_ps((1u << count) - 1, p); }
INLINE void vec_store_part(float *p, vec x, size_t count) { _mm512_mask_storeu_ps(p, (1u << count) - 1, x); }
#else
#if defined(ISA_AVX2)
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec load_few(const float *p, size_t count) { return _mm256_maskload_ps(p, (__m256i)first_elements(count)); }

/* In pieces, since a masked store is microcoded on AMD. */
INLINE void store_few(float *p, vec x, size_t count)
{
    __m128 part = _mm256_castps256_ps128(x);
    if (count & 4) _mm_storeu_ps(p, part), part = _mm256_extractf128_ps(x, 1), p += 4;
    if (count & 2) _mm_storel_pi((__m64 *)p, part), part = _mm_movehl_ps(part, part), p += 2;
    if (count & 1) _mm_store_ss(p, part);
}
#else
#if defined(ISA_NEON)
INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_max(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vec_min(vec a, vec b) { return vminq_f32(a, b); }
#else
INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
#endif

INLINE vec load_few(const float *p, size_t count)
{
    if (VLEN == 4) return (vec){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0};
    vec x = {0};
    memcpy(&x, p, count * sizeof(float));
    return x;
}

INLINE void store_few(float *p, vec x, size_t count)
{
    if (VLEN > 4) {
        memcpy(p, &x, count * sizeof(float));
        return;
    }
    p[0] = x[0];
    if (count > 1) p[1] = x[1];
    if (count > 2) p[2] = x[2];
}
#endif

INLINE vec vec_load_part(const float *p, size_t count) { return count == VLEN ? vec_load(p) : load_few(p, count); }
INLINE void vec_store_part(float *p, vec x, size_t count) { count == VLEN ? vec_store(p, x) : store_few(p, x, count); }
#endif

/* VLEN half-precision numbers. The portable form is for finite ones, and makes no denormal on the way. */
INLINE vec vec_load_halves(const uint16_t *p)
{
#if defined(ISA_AVX512)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p));
#elif defined(ISA_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p));
#elif defined(ISA_NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)));
#else
    typedef uint16_t halves __attribute__((vector_size(VLEN * 2), aligned(2), may_alias));
    const ivec bits = __builtin_convertvector(*(const halves *)p, ivec), size = bits & 0x7fff;
    const vec normal = (vec)((size << 13) + ((127 - 15) << 23)), tiny = __builtin_convertvector(size, vec) * 0x1p-24f;
    return (vec)((uvec)vec_select(size < 0x400, tiny, normal) | (uvec)(bits & 0x8000) << 16);
#endif
}

/* VLEN bfloat16 numbers, which are the upper halves of floats. */
INLINE vec vec_load_upper(const uint16_t *p)
{
#if defined(ISA_AVX512)
    const uvec bits = (uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)p));
#elif defined(ISA_AVX2)
    const uvec bits = (uvec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)p));
#else
    typedef uint16_t halves __attribute__((vector_size(VLEN * 2), aligned(2), may_alias));
    const uvec bits = __builtin_convertvector(*(const halves *)p, uvec);
#endif
    return (vec)(bits << 16);
}

INLINE vec vec_clamp(vec x, float low, float high) { return vec_min(vec_splat(high), vec_max(vec_splat(low), x)); }

/* Across a vector. What vec_peak makes of a NaN is not defined. */
#if defined(ISA_AVX512)
INLINE float vec_sum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float vec_peak(vec x) { return _mm512_reduce_max_ps(x); }
#elif defined(ISA_AVX2)
#define ACROSS(combine)                                                                                                \
    __m128 part = combine(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));                                     \
    part = combine(part, _mm_movehl_ps(part, part));                                                                   \
    return combine(part, _mm_movehdup_ps(part))[0]
INLINE float vec_sum(vec x) { ACROSS(_mm_add_ps); }
INLINE float vec_peak(vec x) { ACROSS(_mm_max_ps); }
#elif defined(ISA_NEON)
INLINE float vec_sum(vec x) { return vaddvq_f32(x); }
INLINE float vec_peak(vec x) { return vmaxvq_f32(x); }
#else
INLINE float vec_sum(vec x)
{
    UNROLLED(level, __builtin_ctz(VLEN)) UNROLLED(i, VLEN >> (level + 1)) x[i] += x[i + (VLEN >> (level + 1))];
    return x[0];
}

INLINE float vec_peak(vec x)
{
    UNROLLED(i, VLEN) x[0] = MAX(x[0], x[i]);
    return x[0];
}
#endif

/* Runs the statement for each vector of [0, count), with `i` its first index and `n` its elements, which are constant
 * but at the tail. */
#define FOR_VECTORS(i, n, count, ...)                                                                                  \
    do {                                                                                                               \
        size_t i = 0;                                                                                                  \
        for (const size_t n = VLEN; i + n <= (count); i += n) { __VA_ARGS__; }                                        \
        if (i < (count)) { const size_t n = (count) - i; __VA_ARGS__; }                                                \
    } while (0)

#endif
