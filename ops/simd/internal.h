/* What the microkernel files share. Each name ends in the instruction set's, so that all can be linked at once. */
#ifndef OARLOCK_SIMD_INTERNAL_H
#define OARLOCK_SIMD_INTERNAL_H

#include "simd.h"
#include "vec.h"

#define JOIN_(name, isa) oarlock_##name##_##isa
#define JOIN(name, isa) JOIN_(name, isa)
#define K(name) JOIN(name, ISA)

#define KERNELS(X)                                                                                                     \
    X(conv) X(depthwise) X(winograd) X(conv_scratch) X(winograd_scratch) X(unary)                                      \
    X(finish) X(binary) X(multiply_add) X(reduce) X(softmax_columns) X(softmax_rows) X(layer_norm) X(resample_row)     \
    X(blend_rows) X(transpose) X(copy_rows) X(cache_bytes) X(spin) X(winograd_spread) X(winograd_multiply)             \
    X(winograd_collect) X(shallow_conv) X(shallow_scratch) X(quantize) X(dequantize) X(binary_bytes) X(look_up)        \
    X(widen_range) X(largest_bytes) X(interleave) X(depthwise_bytes) X(dot_rows) X(winograd_filters)
#define DECLARE(name) __typeof__(*((Simd *)0)->name) K(name);
KERNELS(DECLARE)

extern const Simd K(simd);
extern const Multiplier K(float32_multiplier), K(float16_multiplier), K(bfloat16_multiplier);
extern const Multiplier K(bytes_multiplier), K(int8_multiplier), K(int16_multiplier);
extern const Multiplier K(bytes_dot_multiplier), K(int8_dot_multiplier), K(int16_dot_multiplier); /* with DOT_FEATURE */
extern const Multiplier K(blocked_multiplier), K(blocked_int8_multiplier), K(blocked_int8_dot_multiplier);

#if defined(ISA_AVX512)
enum { FEATURES = CPU_AVX512 };
#define DOT_FEATURE CPU_AVX512_VNNI
#elif defined(ISA_AVX2)
enum { FEATURES = CPU_AVX2 };
#define DOT_FEATURE CPU_AVX_VNNI
#else
enum { FEATURES = 0 };
#ifdef ISA_NEON
#define DOT_FEATURE CPU_ARM_DOT
#endif
#endif

/* A product by one float32 panel that is in the cache, less a late epilogue's function. Meanwhile it fetches from
 * `ahead` so many bytes for each row of the panel. */
void K(multiply_widened)(const Product *product, const char *ahead, size_t ahead_pitch);

/* The rest of an epilogue whose function is too long for finish_in_registers: y[pixels][first, first + count). */
void K(finish_late)(const Epilogue *epilogue, size_t pixels, size_t first, size_t count, float *y, size_t stride);

INLINE int is_late(const Epilogue *epilogue) { return epilogue->function.kind > FN_HARD_SWISH; }

INLINE Epilogue from_channel(Epilogue epilogue, size_t channel)
{
    epilogue.bias += channel;
    if (epilogue.scale) epilogue.scale += channel, epilogue.shift += channel;
    if (epilogue.gains) epilogue.gains += channel;
    if (epilogue.weight_zeros) epilogue.weight_zeros += channel;
    return epilogue;
}

INLINE vec hard_sigmoid(vec x, float a, float b) { return vec_clamp(vec_fma(x, vec_splat(a), vec_splat(b)), 0, 1); }

/* Function, scale and shift for sums[pixels][vecs], which start at `channel`; nothing if the epilogue is late. */
INLINE void finish_in_registers(const Epilogue *epilogue, size_t channel, int pixels, int vecs, vec *sums)
{
    const Function f = epilogue->function;
    if (f.kind == FN_CLAMP) {
        UNROLLED(i, pixels * vecs) sums[i] = vec_clamp(sums[i], f.a, f.b);
    } else if (f.kind == FN_HARD_SWISH) {
        UNROLLED(i, pixels * vecs) sums[i] *= hard_sigmoid(sums[i], f.a, f.b);
    } else if (f.kind != FN_IDENTITY) {
        return;
    }
    if (!epilogue->scale) return;
    UNROLLED(v, vecs) {
        const vec scale = vec_load(epilogue->scale + channel + v * VLEN);
        const vec shift = vec_load(epilogue->shift + channel + v * VLEN);
        UNROLLED(p, pixels) sums[p * vecs + v] = vec_fma(sums[p * vecs + v], scale, shift);
    }
}

/* 2^(x + lift) for x + lift in [-126, 127], within 2 ulp, and 0 for -127. The polynomial is a minimax fit on
 * [-1/2, 1/2]. */
INLINE vec vec_exp2(vec x, int lift)
{
    static const float terms[] = {9.67152109e-3f, 5.55073378e-2f, 0.24022242f, 0.693146978f, 1};
    const vec rounder = vec_splat(12582912.0f + 127 + lift), shifted = x + rounder, fraction = x - (shifted - rounder);
    vec sum = vec_splat(1.32647458e-3f);
    UNROLLED(i, 5) sum = vec_fma(sum, fraction, vec_splat(terms[i]));
    return sum * (vec)((uvec)shifted << 23);
}

/* e^x * 2^lift, within 2 ulp. x is clamped to where that power of 2 is a float's, and the result is 0 at the low end. */
INLINE vec lifted_exp(vec x, ivec lift, float low)
{
    const vec rounder = vec_splat(12582912.0f); /* 1.5 * 2^23: adding it leaves an integer in the low bits */
    x = vec_clamp(x, low, 89.0f);
    const vec shifted = vec_fma(x, vec_splat(1.44269504f), rounder), n = shifted - rounder;
    /* x - n ln 2, with ln 2 in two parts. */
    const vec r = vec_fma(n, vec_splat(2.12194440e-4f), vec_fma(n, vec_splat(-0.693359375f), x));
    /* Twice e^r, by its series, times 2^(n - 1): 2^128 itself is not a float. */
    static const float series[] = {2.0f / 120, 2.0f / 24, 2.0f / 6, 1.0f, 2.0f, 2.0f};
    vec sum = vec_splat(2.0f / 720);
    UNROLLED(i, 6) sum = vec_fma(sum, r, vec_splat(series[i]));
    return sum * (vec)(((uvec)shifted + (uvec)(lift + 126)) << 23);
}

/* 0 below -87.3, where the result would be denormal: for a power that is added to a normal number. */
INLINE vec vec_exp(vec x) { return lifted_exp(x, (ivec){0}, -87.4f); }

/* Small powers are computed 2^LIFT times too large, so that one last multiplication rounds them to denormals. */
enum { LIFT = 32 };
#define UNLIFT 0x1p-32f
#define LOWEST_LIFTED -109.58f /* -87.4 - LIFT ln 2 */

/* e^x * 2^LIFT, for x up to 0. */
INLINE vec vec_lifted_exp(vec x) { return lifted_exp(x, (ivec){0} + LIFT, LOWEST_LIFTED); }

#endif
