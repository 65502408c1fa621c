"""Shape rules and kernels of the ops on runs of rows."""

from libc.string cimport memcpy, memset

from ..base._kernel cimport *
from ..base._strided cimport row_bytes


cdef class TakeRanges(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef long long start, length, total = 0, rows = x[0].dim[0]
        cdef size_t i
        if x[0].rank < 1:
            return refuse(ctx, "needs a tensor with rows", x[0])
        if x[1].dtype != INT64 or x[1].rank != 1 or shapes_differ(x[1], x[2]):
            return mismatch(ctx, "starts and lengths must be int64 vectors of one length", x[1], x[2])
        copy_type(y, x[0])
        if at_load(ctx):
            y.dim[0] = unknown(ctx)
            return OK
        for i in range(elements(x[1])):
            start, length = (<int64_t*>x[1].data)[i], (<int64_t*>x[2].data)[i]
            if start < 0 or length < 0 or length > rows - start:
                return fail(ctx, "%lld rows from row %lld on are outside the %lld rows", length, start, rows)
            total += length
        y.dim[0] = total
        if elements(x[1]) != 1:
            return OK
        y.data += (<int64_t*>x[1].data)[0] * row_bytes(y, 1)
        return VIEW

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t width = row_bytes(y, 1), size, i
        cdef char* target = y.data
        for i in range(elements(x[1])):
            size = (<int64_t*>x[2].data)[i] * width
            memcpy(target, x[0].data + (<int64_t*>x[1].data)[i] * width, size)
            target += size
        return OK


cdef class Put(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t at = 0
        copy_type(y, x[0])
        y.dim[0] = x[2].dim[0]
        if y.rank < 1 or shapes_differ(y, x[2]):
            return mismatch(ctx, "the rows differ", x[0], x[2])
        cdef bint known = read_integer(ctx, x[1], &at)
        if known and not 0 <= at <= MAX_DIM:
            return fail(ctx, "position %lld is outside [0, 2^31)", <long long>at)
        if ctx.status != OK:
            return FAILED
        if not known or min(x[0].dim[0], x[2].dim[0]) < 0:
            y.dim[0] = unknown(ctx)
            return OK
        y.dim[0] = max(x[0].dim[0], at + x[2].dim[0])
        return APPENDED if at >= x[0].dim[0] else OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef size_t width = row_bytes(y, 1), kept = x[0].dim[0] * width, at = (<int64_t*>x[1].data)[0] * width
        if y.data != x[0].data:
            memcpy(y.data, x[0].data, kept)
        if at > kept:
            memset(y.data + kept, 0, at - kept)
        memcpy(y.data + at, x[2].data, x[2].dim[0] * width)
        return OK
