# Attention's additive masks: how one broadcasts to [batch, heads, queries, keys], and which keys it surely hides.

from libc.math cimport INFINITY, fabsf

from ..base._kernel cimport *


cdef enum:
    UNDERFLOW = 128  # softmax gives exactly 0 to a score this far below its row's highest. e^-104 already rounds to 0
    ORDINARY = 1 << 20  # adding a number up to this size rounds a score by much less than UNDERFLOW has to spare


cdef inline int64_t mask_dim(const Tensor* mask, int axis) noexcept nogil:
    """As if the mask had rank 4."""
    return mask.dim[axis + mask.rank - 4] if axis + mask.rank >= 4 else 1


cdef inline size_t mask_stride(const Tensor* mask, int axis) noexcept nogil:
    return 0 if mask_dim(mask, axis) == 1 else volume(mask, axis + mask.rank - 3, mask.rank)


cdef inline float highest(const Simd* simd, const float* row, size_t keys) noexcept nogil:
    """NaN if any is."""
    cdef float peak = 0
    simd.reduce(BIN_MAX, -INFINITY, 1, 1, 0, keys, 1, 1, row, &peak)
    return peak


cdef inline float hidden_below(float peak, float largest_score) noexcept nogil:
    """A key weighs exactly 0 if its entry is below this, in a row of the mask whose highest entry is `peak`.

    No score may be larger in size than `largest_score`, so two differ by twice that at most. The rest is for rounding.
    """
    return peak - (<float>2.125 * largest_score + UNDERFLOW) if fabsf(peak) <= ORDINARY else -INFINITY


cdef inline float magnitude(const Simd* simd, const float* x, size_t count, float least) noexcept nogil:
    """The largest of `least` and the sizes of the numbers, or NaN if any of them is."""
    cdef float[2] ends = [-least, least]
    simd.widen_range(count, x, ends)
    return ends[1] if ends[1] > -ends[0] else -ends[0]


cdef inline int64_t count_live(const Tensor* live) noexcept nogil:
    cdef int64_t count = 0
    cdef size_t i
    for i in range(elements(live)):
        count += live.data[i] != 0
    return count
