/* The integer multipliers for CPUs that have no instruction for dot products. */
#include <stdlib.h>

#include "bytes.h"

#define VARIANT(name) K(name##_multiplier)
enum { VARIANT_FEATURES = FEATURES, LEFT_BIAS = 0 };

#if defined(ISA_AVX512) || defined(ISA_AVX2)
#define SATURATES 1
#define BYTES_SPEED 2
#define SHORTS_SPEED 1.29f /* measured on Zen 4; Zen 3 has the same pipes */

INLINE ivec dot_shorts(ivec sums, ivec x, ivec weights)
{
    sums = (ivec)((uvec)sums + (uvec)X86(madd_epi16)((Bits)x, (Bits)weights));
    __asm__("" : "+v"(sums)); /* or the compiler makes all the products first, and runs out of registers */
    return sums;
}

INLINE ivec dot_bytes(ivec sums, ivec x, ivec weights)
{
    return dot_shorts(sums, (ivec)X86(maddubs_epi16)((Bits)x, (Bits)weights), 0x00010001 - (ivec){0});
}

/* Adds what dot_bytes loses to saturation, which always fits in 16 bits. */
INLINE ivec dot_lost(ivec sums, ivec x, ivec weights)
{
    const Bits even = X86(maddubs_epi16)((Bits)(x & 0x00ff00ff), (Bits)weights);
    const Bits odd = X86(maddubs_epi16)((Bits)(x & ~0x00ff00ff), (Bits)weights);
    const Bits lost = X86(sub_epi16)(X86(add_epi16)(even, odd), X86(adds_epi16)(even, odd));
    return dot_shorts(sums, (ivec)lost, 0x00010001 - (ivec){0});
}

INLINE ivec larger_bytes(ivec a, ivec b) { return (ivec)X86(max_epu8)((Bits)a, (Bits)b); }

/* A bit for each word in which a pair of products by weights that are not positive reaches the least short. */
INLINE unsigned saturated_words(ivec x, ivec weights)
{
    const Bits pairs = X86(maddubs_epi16)((Bits)x, (Bits)weights), least = X86(set1_epi16)(INT16_MIN);
#ifdef ISA_AVX512
    const Bits reached = _mm512_movm_epi16(_mm512_cmpeq_epi16_mask(pairs, least));
    return _mm512_test_epi32_mask(reached, reached);
#else
    const Bits reached = _mm256_cmpeq_epi16(pairs, least);
    if (__builtin_expect(!_mm256_movemask_epi8(reached), 1)) return 0;
    return _mm256_movemask_ps((__m256)((ivec)reached != 0));
#endif
}
#else
#define SATURATES 0
#define BYTES_SPEED 0.5f
#define SHORTS_SPEED 0.5f

/* The signed field of `bits` bits that is number `index` of each word. */
INLINE uvec field(ivec words, int bits, int index) { return (uvec)((ivec)((uvec)words << (32 - bits * (index + 1))) >> (32 - bits)); }

INLINE ivec dot_shorts(ivec sums, ivec x, ivec weights)
{
    UNROLLED(i, 2) sums = (ivec)((uvec)sums + field(x, 16, i) * field(weights, 16, i));
    return sums;
}

INLINE ivec dot_bytes(ivec sums, ivec x, ivec weights)
{
    UNROLLED(i, 4) sums = (ivec)((uvec)sums + ((uvec)x >> 8 * i & 255) * field(weights, 8, i));
    return sums;
}
#endif

#include "blocked_tiles.h"
#include "integer_tiles.h"
