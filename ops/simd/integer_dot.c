/* The integer multipliers for CPUs that have instructions for dot products: AVX-512 VNNI, AVX-VNNI, and Arm's. They are
 * written in assembly, so that the rest of the file needs no more of the CPU or the compiler than its build does. */
#include <stdlib.h>

#include "bytes.h"

#ifdef DOT_FEATURE
#define VARIANT(name) K(name##_dot_multiplier)
enum { VARIANT_FEATURES = FEATURES | DOT_FEATURE };
#define SATURATES 0
#define BYTES_SPEED 4

#ifdef ISA_NEON
enum { LEFT_BIAS = 128 }; /* sdot takes both sides as signed */
#define SHORTS_SPEED 0.5f

INLINE ivec dot_bytes(ivec sums, ivec x, ivec weights)
{
    x ^= (int32_t)0x80808080;
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(x), "w"(weights));
    return sums;
}

INLINE ivec dot_shorts(ivec sums, ivec x, ivec weights)
{
    const int16x8_t a = (int16x8_t)x, b = (int16x8_t)weights;
    return vaddq_s32(sums, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}
#else
enum { LEFT_BIAS = 0 };
#define SHORTS_SPEED 2

#ifdef ISA_AVX2
#define ENCODING "%{vex%} "
#else
#define ENCODING ""
#endif

INLINE ivec dot_bytes(ivec sums, ivec x, ivec weights)
{
    __asm__(ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights));
    return sums;
}

INLINE ivec dot_shorts(ivec sums, ivec x, ivec weights)
{
    __asm__(ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights));
    return sums;
}
#endif

#include "blocked_tiles.h"
#include "integer_tiles.h"
#endif
