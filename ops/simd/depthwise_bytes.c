/* Depthwise convolution of bytes. It has no sum along the channels for a dot product to make, so it multiplies whole
 * numbers as floats, which is exact for up to 256 taps. */
#include "bytes.h"

#define DEPTHWISE K(depthwise_bytes)
enum { EVERY_SIZE = 0 };
typedef uint8_t Pixel;

INLINE vec load_pixel(const uint8_t *x, size_t n, int zero) { return load_centred(x, n, zero); }

INLINE vec biased(const Epilogue *epilogue, size_t channel, vec sum)
{
    return vec_fma(sum, vec_load(epilogue->gains + channel) * epilogue->input.scale, vec_load(epilogue->bias + channel));
}

INLINE void store_pixel(const ConvJob *job, size_t at, vec y, size_t n)
{
    if (job->epilogue.result == RESULT_BYTES) store_rounded((uint8_t *)job->y + at, 1, &y, job->epilogue.output_zero, n);
    else vec_store_part(job->y + at, y, n);
}

#include "depthwise_blocks.h"
