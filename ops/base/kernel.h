/* What a kernel sees: tensors, and a context that lends it the pool, scratch memory and an error slot. */
#ifndef OARLOCK_KERNEL_H
#define OARLOCK_KERNEL_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

#include "../simd/simd.h"

enum { MAX_RANK = 8 };
#define MAX_DIM INT64_C(0x7fffffff)
#define MAX_ELEMENTS (INT64_C(1) << 40)

/* In the order of DTYPES in _kernel.pyx. */
enum { FLOAT32, INT64, INT32, BOOL, UINT8, INT8, INT16, FLOAT16, FLOAT64 };

/* What shape and run return. From shape, VIEW says that the output's data already points into the first input's, and
 * APPENDED that the output begins with all of the first input, whose memory it may therefore be given. */
enum { OK, VIEW, APPENDED, FAILED, NO_MEMORY, TIMED_OUT, CANCELLED };

/* Always contiguous and row-major. At load, data is null unless constant, and a negative dim names an unknown size. */
typedef struct {
    char *data;
    int dtype, rank;
    int64_t dim[MAX_RANK];
    int64_t symbol; /* at load: the unknown size that this one-element tensor holds, or 0 */
} Tensor;

typedef struct Ctx Ctx;
struct Ctx {
    const Simd *simd;
    int lanes; /* of this step's loops: each range gets one below it, on any thread. It changes from step to step. */
    /* Memory that lasts until the step ends. On failure it sets status and returns null. */
    void *(*scratch)(Ctx *ctx, size_t bytes);
    /* cost: about how many vector operations one item takes. Ranges start at multiples of `unit`. If the run
     * is stopped meanwhile, it sets status and leaves items undone, so check that before relying on what they wrote. */
    void (*parallel_for)(Ctx *ctx, RangeFn body, void *job, size_t items, size_t cost, size_t unit);
    /* At load: the name of the unknown size that an operation gives; the same operands always get the same name. */
    int64_t (*derive)(Ctx *ctx, int operation, int64_t a, int64_t b, int64_t c);
    void *owner;
    int status;
    char message[400];
};

/* Keeps the first failure. */
static inline __attribute__((format(printf, 2, 3))) int fail(Ctx *ctx, const char *format, ...)
{
    if (ctx->status != OK) return ctx->status;
    va_list values;
    va_start(values, format);
    vsnprintf(ctx->message, sizeof ctx->message, format, values);
    va_end(values);
    return ctx->status = FAILED;
}

typedef struct { char text[MAX_RANK * 22 + 3]; } ShapeText;

static inline ShapeText describe(const Tensor *t)
{
    ShapeText shape = {"["};
    int end = 1;
    for (int i = 0; i < t->rank; i++) {
        if (i) end += sprintf(shape.text + end, ", ");
        end += t->dim[i] < 0 ? sprintf(shape.text + end, "?") : sprintf(shape.text + end, "%lld", (long long)t->dim[i]);
    }
    shape.text[end] = ']';
    return shape;
}

static inline int mismatch(Ctx *ctx, const char *what, const Tensor *a, const Tensor *b)
{
    return fail(ctx, "%s: %s and %s", what, describe(a).text, describe(b).text);
}

static inline int refuse(Ctx *ctx, const char *what, const Tensor *t)
{
    return fail(ctx, "%s, got %s", what, describe(t).text);
}

static inline size_t item_size(int dtype)
{
    static const unsigned char sizes[] = {4, 8, 4, 1, 1, 1, 2, 2, 8};
    return sizes[dtype];
}

/* The number of elements in axes [first, stop). */
static inline size_t volume(const Tensor *t, int first, int stop)
{
    size_t count = 1;
    for (int i = first; i < stop; i++) count *= t->dim[i];
    return count;
}

static inline size_t elements(const Tensor *t) { return volume(t, 0, t->rank); }

/* Every tensor passes this, so that no product of its dims overflows. */
static inline int check_limits(Ctx *ctx, const Tensor *t)
{
    int64_t count = 1;
    for (int i = 0; i < t->rank; i++)
        if (t->dim[i] > MAX_DIM || __builtin_mul_overflow(count, t->dim[i] > 0 ? t->dim[i] : 1, &count)
            || count > MAX_ELEMENTS)
            return refuse(ctx, "a tensor is limited to 2^31 - 1 elements an axis and 2^40 in all", t);
    return OK;
}

/* Makes this thread round to nearest, and keep denormals or flush them to zero, whatever another library has set.
 * Returns the mode to give to restore_float_mode. */
#if defined(__x86_64__)
static inline void restore_float_mode(uint64_t mode)
{
    enum { STICKY_FLAGS = 0x3f };
    if ((__builtin_ia32_stmxcsr() ^ mode) & ~(uint64_t)STICKY_FLAGS) __builtin_ia32_ldmxcsr(mode);
}
static inline uint64_t set_float_mode(int flushes)
{
    enum { STICKY_FLAGS = 0x3f, NO_TRAPS = 0x1f80, FLUSH_INPUTS_AND_RESULTS = 0x8040 };
    const unsigned mode = __builtin_ia32_stmxcsr();
    const unsigned wanted = (mode & STICKY_FLAGS) | NO_TRAPS | (flushes ? FLUSH_INPUTS_AND_RESULTS : 0);
    if (mode != wanted) __builtin_ia32_ldmxcsr(wanted);
    return mode;
}
#elif defined(__aarch64__)
static inline void restore_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline uint64_t set_float_mode(int flushes)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    restore_float_mode(flushes ? 1 << 24 : 0);
    return mode;
}
#else
static inline uint64_t set_float_mode(int flushes) { return 0; }
static inline void restore_float_mode(uint64_t mode) {}
#endif

#endif
