/* Functions of one float, epilogues, and arithmetic on broadcast blocks. */
#include <math.h>

#include "internal.h"

INLINE vec sigmoid(vec x) { return 1.0f / (1.0f + vec_exp(-x)); }

/* These two go down through the denormals, which a logarithm may read. */
INLINE vec full_exp(vec x)
{
    return lifted_exp(x, (x < 0) & LIFT, LOWEST_LIFTED) * vec_select(x < 0, vec_splat(UNLIFT), vec_splat(1));
}

INLINE vec full_sigmoid(vec x)
{
    const vec power = vec_lifted_exp(-vec_abs(x)), one = vec_splat(1 / UNLIFT);
    return vec_select(x < 0, power, one) / (one + power);
}

INLINE vec hyperbolic_tangent(vec x)
{
    const vec square = x * x; /* the series keeps the relative error small near 0 */
    const vec series = vec_fma(x * square, vec_fma(square, vec_splat(2.0f / 15), vec_splat(-1.0f / 3)), x);
    return vec_select(square < 0.01f, series, vec_fma(vec_splat(2), sigmoid(x + x), vec_splat(-1)));
}

/* erfc(|x|), within 1.5e-7: Abramowitz and Stegun, 7.1.26. */
INLINE vec erf_complement(vec x)
{
    static const float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    const vec t = 1.0f / vec_fma(vec_abs(x), vec_splat(0.3275911f), vec_splat(1));
    vec sum = vec_splat(1.061405429f);
    UNROLLED(i, 4) sum = vec_fma(sum, t, vec_splat(terms[i]));
    return sum * t * vec_exp(-x * x);
}

INLINE vec error_function(vec x)
{
    static const float terms[] = {0.112837917f, -0.376126389f, 1.12837917f};
    const vec tail = erf_complement(x), square = x * x;
    vec series = vec_splat(-0.0268661706f); /* which keeps the relative error small near 0 */
    UNROLLED(i, 3) series = vec_fma(series, square, vec_splat(terms[i]));
    return vec_select(square < 0.0625f, series * x, vec_select(x < 0, tail - 1.0f, 1.0f - tail));
}

/* max(x, 0) - |x| tail(|x|), where the normal distribution's tail is 2 to the power of a polynomial. That is a minimax
 * fit, which keeps the result within 1.3e-7 before rounding. */
INLINE vec gelu(vec x)
{
    static const float terms[] = {-7.15575514e-4f, 7.90255125e-3f, -5.31334343e-2f, -0.458980889f, -1.15113302f, -1};
    const vec size = vec_min(vec_splat(8), vec_abs(x));
    vec power = vec_splat(2.70249111e-5f);
    UNROLLED(i, 6) power = vec_fma(power, size, vec_splat(terms[i]));
    return vec_fma(-size, vec_exp2(power, 0), vec_max((vec){0}, x));
}

/* Four at a time, since one function's chain of steps is longer than a core looks ahead. */
#define VECTORS(expression)                                                                                            \
    for (; rows; rows--, x += stride, y += stride) {                                                                   \
        size_t done = 0;                                                                                               \
        for (vec four[4]; done + 4 * VLEN <= count; done += 4 * VLEN) {                                              \
            UNROLLED(j, 4) { const vec v = vec_load(x + done + j * VLEN); four[j] = expression; }                     \
            UNROLLED(j, 4) vec_store(y + done + j * VLEN, four[j]);                                                   \
        }                                                                                                              \
        FOR_VECTORS(i, n, count - done,                                                                                \
            const vec v = vec_load_part(x + done + i, n);                                                              \
            vec_store_part(y + done + i, expression, n));                                                              \
    }                                                                                                                  \
    return
#define SCALARS(expression)                                                                                            \
    for (; rows; rows--, x += stride, y += stride)                                                                     \
        for (size_t i = 0; i < count; i++) { const float v = x[i]; y[i] = expression; }                                \
    return

static void unary_rows(Function f, size_t rows, size_t count, size_t stride, const float *x, float *y)
{
    switch ((FunctionKind)f.kind) {
    case FN_IDENTITY: VECTORS(v);
    case FN_CLAMP: VECTORS(vec_clamp(v, f.a, f.b));
    case FN_HARD_SWISH: VECTORS(v * hard_sigmoid(v, f.a, f.b));
    case FN_HARD_SIGMOID: VECTORS(hard_sigmoid(v, f.a, f.b));
    case FN_LEAKY_RELU: VECTORS(vec_select(v < 0, v * f.a, v));
    case FN_SIGMOID: VECTORS(full_sigmoid(v));
    case FN_SWISH: VECTORS(v / (1.0f + vec_exp(v * -f.a)));
    case FN_TANH: VECTORS(hyperbolic_tangent(v));
    case FN_GELU: VECTORS(gelu(v));
    case FN_GELU_TANH: VECTORS(v * sigmoid(v * vec_fma(v * v, vec_splat(0.0713548163f), vec_splat(1.59576912f))));
    case FN_ERF: VECTORS(error_function(v));
    case FN_EXP: VECTORS(full_exp(v));
    case FN_ABS: VECTORS(vec_abs(v));
    case FN_SQRT: SCALARS(sqrtf(v));
    case FN_LOG: SCALARS(logf(v));
    case FN_FLOOR: SCALARS(floorf(v));
    case FN_CEIL: SCALARS(ceilf(v));
    case FN_SIN: SCALARS(sinf(v));
    case FN_COS: SCALARS(cosf(v));
    case FN_ELU: SCALARS(v < 0 ? f.a * expm1f(v) : v);
    case FN_SOFTPLUS: SCALARS((v < 0 ? 0 : v) + log1pf(expf(-fabsf(v))));
    }
}

void K(unary)(Function f, size_t count, const float *x, float *y) { unary_rows(f, 1, count, 0, x, y); }

void K(finish_late)(const Epilogue *epilogue, size_t pixels, size_t first, size_t count, float *y, size_t stride)
{
    y += first;
    if (count == stride) K(unary)(epilogue->function, pixels * count, y, y);
    else unary_rows(epilogue->function, pixels, count, stride, y, y);
    if (!epilogue->scale) return;
    const Block scale = {epilogue->scale + first, 0, 1}, shift = {epilogue->shift + first, 0, 1};
    K(multiply_add)(pixels, count, (Block){y, stride, 1}, scale, shift, y, stride);
}

void K(finish)(const Epilogue *epilogue, size_t pixels, size_t channels, float *y)
{
    K(binary)(BIN_ADD, pixels, channels, (Block){y, channels, 1}, (Block){epilogue->bias, 0, 1}, y, channels);
    K(finish_late)(epilogue, pixels, 0, channels, y, channels);
}

INLINE vec fetch(Block block, size_t row, size_t i, size_t n)
{
    const float *start = block.data + row * block.row;
    return block.step ? vec_load_part(start + i, n) : vec_splat(*start);
}

INLINE vec power(vec a, vec b)
{
    for (int i = 0; i < VLEN; i++) a[i] = powf(a[i], b[i]);
    return a;
}

#define ROWS(count, expression)                                                                                        \
    for (vec results[count]; row + count <= rows; row += count)                                                        \
        FOR_VECTORS(i, n, cols,                                                                                        \
            UNROLLED(k, count) {                                                                                       \
                const size_t r = row + k;                                                                              \
                const vec u = fetch(a, r, i, n), v = fetch(b, r, i, n);                                                \
                results[k] = expression;                                                                               \
            }                                                                                                          \
            UNROLLED(k, count) vec_store_part(y + (row + k) * y_row + i, results[k], n))
/* Four rows at a time: in place, a row's first load waits for the masked store that ended the row before. */
#define BLOCK(expression)                                                                                              \
    {                                                                                                                  \
        size_t row = 0;                                                                                                \
        if (cols % VLEN) ROWS(4, expression);                                                                         \
        ROWS(1, expression);                                                                                           \
    }                                                                                                                  \
    return

void K(binary)(int kind, size_t rows, size_t cols, Block a, Block b, float *y, size_t y_row)
{
    switch (kind) {
    case BIN_ADD: BLOCK(u + v);
    case BIN_SUB: BLOCK(u - v);
    case BIN_MUL: BLOCK(u * v);
    case BIN_DIV: BLOCK(u / v);
    case BIN_MAX: BLOCK(vec_select(u != u, u, vec_max(u, v)));
    case BIN_MIN: BLOCK(vec_select(u != u, u, vec_min(u, v)));
    case BIN_POW: BLOCK(power(u, v));
    }
}

void K(multiply_add)(size_t rows, size_t cols, Block a, Block b, Block addend, float *y, size_t y_row)
{
    BLOCK(vec_fma(u, v, fetch(addend, r, i, n)));
}
