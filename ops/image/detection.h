/* Inner loops of suppression and sampling. They wait on branches and scattered loads rather than on arithmetic, so they
 * are written once, in the four-float vectors that every CPU has. */
#ifndef OARLOCK_DETECTION_H
#define OARLOCK_DETECTION_H

#include <stddef.h>
#include <stdint.h>

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t quad_mask __attribute__((vector_size(16)));

static inline quad quad_splat(float x) { return (quad){x, x, x, x}; }

static inline quad quad_select(quad_mask mask, quad yes, quad no)
{
    return (quad)((mask & (quad_mask)yes) | (~mask & (quad_mask)no));
}

static inline int any_set(quad_mask mask)
{
#if defined(__x86_64__)
    return __builtin_ia32_movmskps((quad)mask);
#else
    typedef int64_t halves __attribute__((vector_size(16)));
    return (((halves)mask)[0] | ((halves)mask)[1]) != 0;
#endif
}

/* count is below 2^32. */
static inline size_t count_above(const float *x, size_t count, float threshold)
{
    quad_mask found = {0};
    size_t i = 0, rest = 0;
    for (; i + 4 <= count; i += 4) found -= *(const quad *)(x + i) > threshold;
    for (; i < count; i++) rest += x[i] > threshold;
    return rest + found[0] + found[1] + found[2] + found[3];
}

static inline int any_of_16_above(const float *x, float threshold)
{
    const quad *q = (const quad *)x;
    return any_set((q[0] > threshold) | (q[1] > threshold) | (q[2] > threshold) | (q[3] > threshold));
}

typedef struct { float left, top, right, bottom, area; } Box;

/* Four boxes, side by side. `worst` is each one's largest overlap with a better box. With an inverted box it can be
 * above 1, and then a linear decay reaches every later box, however far away. */
typedef struct { float left[4], top[4], right[4], bottom[4], area[4], worst[4]; } FourBoxes;

#define QUAD(field) (*(const quad *)(field))

/* Intersection over union with each of four boxes. Returns 0, and writes nothing, if all of them lie apart from it. */
static inline int overlaps(const Box *box, const FourBoxes *four, float extra, float *ratios)
{
    const quad left = QUAD(four->left), top = QUAD(four->top), right = QUAD(four->right), bottom = QUAD(four->bottom);
    const quad_mask near = ~((left > box->right) | (right < box->left) | (top > box->bottom) | (bottom < box->top));
    if (!any_set(near)) return 0;
    const quad width = quad_select(right < box->right, right, quad_splat(box->right))
        - quad_select(left > box->left, left, quad_splat(box->left)) + extra;
    const quad height = quad_select(bottom < box->bottom, bottom, quad_splat(box->bottom))
        - quad_select(top > box->top, top, quad_splat(box->top)) + extra;
    const quad shared = width * height;
    *(quad *)ratios = quad_select(near, shared / (box->area + QUAD(four->area) - shared), quad_splat(0));
    return 1;
}

/* Whether the overlap with one of `count` boxes is above the threshold, or is NaN. */
static inline int collides(const Box *box, const FourBoxes *others, size_t count, float extra, float threshold)
{
    if (!(threshold >= 0)) return count > 0;
    float ratios[4];
    for (size_t first = 0; first < count; first += 4, others++) {
        const quad_mask filled = (quad_mask){0, 1, 2, 3} < (int32_t)(count - first);
        if (overlaps(box, others, extra, ratios) && any_set(filled & ~(QUAD(ratios) <= threshold))) return 1;
    }
    return 0;
}

/* A pixel, as its distance in floats from the start of an image, and its share of a sum. */
typedef struct { size_t offset; float weight; } Share;

static inline void weighted_sum(const float *x, const Share *shares, size_t count, size_t channels, float *y)
{
    size_t c = 0;
    for (; c + 16 <= channels; c += 16) {
        quad a = {0}, b = {0}, d = {0}, e = {0};
        for (const Share *share = shares; share < shares + count; share++) {
            const quad *pixel = (const quad *)(x + share->offset + c), weight = quad_splat(share->weight);
            a += pixel[0] * weight, b += pixel[1] * weight, d += pixel[2] * weight, e += pixel[3] * weight;
        }
        quad *out = (quad *)(y + c);
        out[0] = a, out[1] = b, out[2] = d, out[3] = e;
    }
    for (; c < channels; c++) {
        float sum = 0;
        for (size_t i = 0; i < count; i++) sum += x[shares[i].offset + c] * shares[i].weight;
        y[c] = sum;
    }
}

#endif
