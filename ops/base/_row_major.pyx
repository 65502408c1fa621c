"""Copies a transposed constant, as most filters are, without numpy's cache miss for each element."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t

from ._spreading cimport spread

import numpy as np

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t

cdef enum:
    STRIP = 16  # elements of the last axis, which are read as so many streams
    FEW = 4096  # elements, which stay in the cache whatever the order


cdef struct Copy:
    const char* source
    char* target
    Py_ssize_t dims[4]
    Py_ssize_t source_strides[4]
    Py_ssize_t target_strides[4]  # the last of which is the size of an element


cdef inline void copy_line(const char* source, Py_ssize_t stride, Py_ssize_t count, Word* target) noexcept nogil:
    cdef Py_ssize_t n
    for n in range(count):
        target[n] = (<const Word*>(source + n * stride))[0]


cdef void copy_strips(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Copy c = (<Copy*>arg)[0]
    cdef Py_ssize_t strip, first, count, i, j, k, stride = c.source_strides[3], item = c.target_strides[3]
    cdef const char* source
    cdef char* target
    for strip in range(start, stop):
        first = strip * STRIP
        count = min(<Py_ssize_t>STRIP, c.dims[3] - first)
        for i in range(c.dims[0]):
            for j in range(c.dims[1]):
                for k in range(c.dims[2]):
                    source = c.source + i * c.source_strides[0] + j * c.source_strides[1] + k * c.source_strides[2]
                    target = c.target + i * c.target_strides[0] + j * c.target_strides[1] + k * c.target_strides[2]
                    source, target = source + first * stride, target + first * item
                    if item == 4:
                        copy_line(source, stride, count, <uint32_t*>target)
                    elif item == 2:
                        copy_line(source, stride, count, <uint16_t*>target)
                    else:
                        copy_line(source, stride, count, <uint8_t*>target)


cdef char* address(array) except NULL:
    return <char*><size_t>array.__array_interface__["data"][0]


def row_major(array, dtype=None):
    """As np.ascontiguousarray."""
    is_transposed = array.size > FEW and abs(array.strides[-1]) > array.itemsize and not array.flags.c_contiguous
    if not is_transposed or array.ndim > 4 or array.itemsize not in (1, 2, 4) or not array.flags.aligned:
        return np.ascontiguousarray(array, dtype)
    copy = np.empty(array.shape, array.dtype)
    # The other axes are taken in the order in which the source has them.
    order = sorted(range(array.ndim - 1), key=lambda axis: -abs(array.strides[axis]) if array.shape[axis] > 1 else -np.inf)
    source, target = (each.transpose(*order, -1)[(None,) * (4 - array.ndim)] for each in (array, copy))
    cdef Copy job
    job.source, job.target = address(source), address(target)
    job.dims, job.source_strides, job.target_strides = source.shape, source.strides, (*target.strides[:3], copy.itemsize)
    cdef size_t strips = (job.dims[3] + STRIP - 1) // STRIP, strip_bytes = copy.nbytes // strips
    with nogil:
        spread(copy_strips, &job, strips, strip_bytes)
    return np.ascontiguousarray(copy, dtype)
