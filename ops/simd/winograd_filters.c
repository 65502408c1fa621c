/* Transforms a filter for Winograd's method, in float64, straight into the packed matrix of each plane. */
#include "internal.h"

enum { MOST_TAPS = 5 };

INLINE void combine(const double *factors, size_t taps, const double *terms, size_t stride, double *restrict sums)
{
    for (int i = 0; i < VLEN; i++) sums[i] = 0;
    for (size_t tap = 0; tap < taps; tap++)
        for (int i = 0; i < VLEN; i++) sums[i] += factors[tap] * terms[tap * stride + i];
}

/* One vector of outputs, for one input channel of one piece of the window. */
static void transform(const FilterJob *job, const float *source, size_t rows, size_t cols, size_t count, char *target)
{
    double window[MOST_TAPS][MOST_TAPS][VLEN], line[MOST_TAPS][VLEN], point[VLEN];
    const ptrdiff_t *strides = job->strides;
    for (size_t row = 0; row < job->taps[0]; row++)
        for (size_t col = 0; col < job->taps[1]; col++) {
            const size_t given = row < rows && col < cols ? count : 0;
            for (int i = 0; i < VLEN; i++) window[row][col][i] = 0;
            for (ptrdiff_t i = 0; i < (ptrdiff_t)given; i++)
                window[row][col][i] = source[(ptrdiff_t)row * strides[0] + (ptrdiff_t)col * strides[1] + i * strides[3]];
        }
    for (size_t a = 0; a < job->points[0]; a++) {
        for (size_t col = 0; col < job->taps[1]; col++)
            combine(job->at_points[0] + a * job->taps[0], job->taps[0], window[0][col], MOST_TAPS * VLEN, line[col]);
        for (size_t b = 0; b < job->points[1]; b++, target += job->planes.bytes) {
            combine(job->at_points[1] + b * job->taps[1], job->taps[1], line[0], VLEN, point);
            for (int i = 0; i < VLEN; i++) ((float *)target)[i] = (float)point[i];
        }
    }
}

/* Items are ordered (panel, piece of the window, input channel). The last piece along each axis is padded with zeros. */
void K(winograd_filters)(void *arg, int lane, size_t start, size_t stop)
{
    const FilterJob *job = arg;
    const size_t depth = job->planes.depth, col_pieces = (job->dims[1] + job->taps[1] - 1) / job->taps[1];
    for (size_t item = start; item < stop; item++) {
        const size_t index = item / depth, k = item % depth, piece = k / job->dims[2];
        const size_t top = piece / col_pieces * job->taps[0], left = piece % col_pieces * job->taps[1];
        const Packed panel = some_panels(&job->planes, index, index + 1);
        const ptrdiff_t at[4] = {top, left, k % job->dims[2], index * panel.width};
        const float *source = job->filter;
        for (int axis = 0; axis < 4; axis++) source += at[axis] * job->strides[axis];
        float *row = (float *)panel.data + k * round_up(panel.cols, VLEN);
        for (size_t c = 0; c < panel.cols; c += VLEN)
            transform(job, source + (ptrdiff_t)c * job->strides[3], job->dims[0] - top, job->dims[1] - left,
                      MIN(VLEN, panel.cols - c), (char *)(row + c));
    }
}
