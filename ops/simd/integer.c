/* The integer multipliers for CPUs that have no instruction for dot products. */
#include <stdlib.h>

#include "bytes.h"

#define VARIANT(name) K(name##_multiplier)
enum { VARIANT_FEATURES = FEATURES, LEFT_BIAS = 0 };

#if defined(ISA_AVX512) || defined(ISA_AVX2)
enum { SATURATES = 1 };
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
#else
enum { SATURATES = 0 };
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
