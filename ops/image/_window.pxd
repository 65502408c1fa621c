# A window's native form, one axis at a time.

from libc.stdint cimport int64_t

from ..base._kernel cimport CLIPPED, OK, Axis, Ctx, Tensor, fail, quotient, refuse
from ..base._rows cimport Rows


cdef struct Slide:
    int64_t size, stride, dilation, before, after, span
    bint same, ceil, clip


cdef inline Slide read_slide(window, int axis) except *:
    from ..base.errors import OperandError  # a .pxd has no globals of its own

    cdef Slide s
    s.size, s.stride, s.dilation = window.size[axis], window.stride[axis], window.dilation[axis]
    s.before, s.after = window.pads[axis]
    s.same, s.ceil, s.clip = window.same, window.ceil, window.clip
    if min(s.size, s.stride, s.dilation) < 1 or min(s.before, s.after) < 0:
        raise OperandError(f"a window needs positive sizes, strides and dilations, and no negative padding: {window}")
    if max(s.size, s.stride, s.dilation, s.before, s.after) > 65536:
        raise OperandError(f"a window's sizes, strides, dilations and padding are limited to 65536: {window}")
    s.span = (s.size - 1) * s.dilation + 1
    return s


cdef inline int64_t count_windows(Ctx* ctx, const Slide* s, int64_t length) noexcept nogil:
    cdef int64_t offset = s.before + s.after - s.span + s.stride + (s.stride - 1) * s.ceil
    cdef int64_t count = quotient(ctx, length, s.stride - 1 if s.same else offset, s.stride)
    if s.clip and not s.same and offset + 1 < s.stride:  # the smallest images might hold no whole window
        if length < 0:
            return ctx.derive(ctx, CLIPPED, length, offset, s.stride)
        if count == 0 and length + offset > 0:
            count = 1
    if count == 0 or length == 0:
        fail(
            ctx, "the image is too small: a side of %lld does not hold a window of %lld",
            <long long>length, <long long>s.span,
        )
    return count


cdef inline Axis window_axis(const Slide* s, int64_t length, int64_t count) noexcept nogil:
    cdef int64_t pad = max((count - 1) * s.stride + s.span - length, 0) // 2 if s.same else s.before
    return Axis(s.size, s.stride, s.dilation, pad, length, count)


cdef inline Rows rows_under(Axis axis, Rows outputs) noexcept nogil:
    cdef int64_t last = (outputs.stop - 1) * axis.stride + (axis.size - 1) * axis.dilation
    return Rows(outputs.first * axis.stride - axis.pad, last + 1 - axis.pad)


cdef inline int check_image(Ctx* ctx, const Tensor* x) noexcept nogil:
    return OK if x.rank == 4 else refuse(ctx, "an image must have rank 4", x)
