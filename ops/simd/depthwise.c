/* Depthwise convolution of floats. */
#include "internal.h"

#define DEPTHWISE K(depthwise)
enum { EVERY_SIZE = 1 };
typedef float Pixel;

INLINE vec load_pixel(const float *x, size_t n, int zero) { return vec_load_part(x, n); }
INLINE vec biased(const Epilogue *epilogue, size_t channel, vec sum) { return sum + vec_load(epilogue->bias + channel); }
INLINE void store_pixel(const ConvJob *job, size_t at, vec y, size_t n) { vec_store_part(job->y + at, y, n); }

#include "depthwise_blocks.h"
