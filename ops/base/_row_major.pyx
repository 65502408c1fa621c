"""Copies a transposed constant, as most filters are, without numpy's cache miss for each element."""

cimport cython
from libc.stdint cimport uint8_t, uint16_t, uint32_t

import numpy as np

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t

cdef enum:
    STRIP = 16  # elements of the last axis, which are read as so many streams
    FEW = 4096  # elements, which stay in the cache whatever the order


@cython.boundscheck(False)
@cython.wraparound(False)
cdef void copy_in_strips(const Word[:, :, :, :] source, Word[:, :, :, :] target) noexcept nogil:
    cdef Py_ssize_t strip, first, i, j, k, n, stride = source.strides[3]
    cdef const char* reading
    cdef Word* writing
    for strip in range((source.shape[3] + STRIP - 1) // STRIP):
        first = strip * STRIP
        for i in range(source.shape[0]):
            for j in range(source.shape[1]):
                for k in range(source.shape[2]):
                    reading, writing = <const char*>&source[i, j, k, first], &target[i, j, k, first]
                    for n in range(min(<Py_ssize_t>STRIP, source.shape[3] - first)):
                        writing[n] = (<const Word*>(reading + n * stride))[0]


def row_major(array, dtype=None):
    """As np.ascontiguousarray."""
    is_transposed = array.size > FEW and abs(array.strides[-1]) > array.itemsize and not array.flags.c_contiguous
    if not is_transposed or array.ndim > 4 or array.itemsize not in (1, 2, 4) or not array.flags.aligned:
        return np.ascontiguousarray(array, dtype)
    copy = np.empty(array.shape, array.dtype)
    # The other axes are taken in the order in which the source has them.
    order = sorted(range(array.ndim - 1), key=lambda axis: -abs(array.strides[axis]) if array.shape[axis] > 1 else -np.inf)
    source, target = (
        each.view(f"u{array.itemsize}").transpose(*order, -1)[(None,) * (4 - array.ndim)] for each in (array, copy)
    )
    if array.itemsize == 1:
        copy_in_strips[uint8_t](source, target)
    elif array.itemsize == 2:
        copy_in_strips[uint16_t](source, target)
    else:
        copy_in_strips[uint32_t](source, target)
    return np.ascontiguousarray(copy, dtype)
