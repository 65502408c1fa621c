"""Runs one kernel on constants, at load, on the calling thread."""

from ._kernel cimport *

import numpy as np

from .errors import OperandError
from ._kernel import DTYPES

include "_operands.pxi"

cdef size_t MOST_SCRATCH = 1 << 28  # bytes


cdef void* scratch(Ctx* ctx, size_t size) noexcept with gil:
    """`owner` is the list that keeps the blocks. Scratch that is too large leaves the op to run time."""
    try:
        if size > MOST_SCRATCH:
            raise MemoryError
        block = aligned_floats(ceil_div(size, sizeof(float)))
        (<list>ctx.owner).append(block)
        return array_data(block)
    except MemoryError:
        ctx.status = NO_MEMORY
        return NULL


cdef void serial_for(Ctx* ctx, RangeFn body, void* job, size_t items, size_t cost, size_t unit) noexcept nogil:
    body(job, 0, 0, items)


def evaluate(Kernel kernel, arrays, InstructionSet isa, size_t limit):
    """A prepared kernel's result, or None if it may exceed `limit` elements. Raises OperandError for unfit operands."""
    cdef Operands t = Operands(len(arrays))
    cdef Tensor* y = t.y
    cdef uint64_t mode
    cdef Ctx ctx
    ctx.simd, ctx.lanes, ctx.owner, ctx.status = isa.simd, 1, <void*>t.held, OK
    ctx.scratch, ctx.parallel_for, ctx.derive = scratch, serial_for, NULL
    for index, array in enumerate(arrays):
        t.describe(index, array.dtype, array.shape, np.require(array, requirements=["C", "A"]))
    cdef int outcome = t.apply_rule(kernel, &ctx, OperandError)
    if elements(y) > limit:
        return None
    if outcome == VIEW:
        start = y.data - t.x[0].data
        data = t.held[0].reshape(-1).view(np.uint8)[start : start + elements(y) * item_size(y.dtype)]
        return data.view(DTYPES[y.dtype]).reshape(t.result_dims())
    result = np.empty(t.result_dims(), DTYPES[y.dtype])
    y.data = array_data(result)
    if result.size:
        with nogil:
            mode = set_float_mode(False)
            kernel.run(&ctx, t.x, t.count, y)
            restore_float_mode(mode)
    if ctx.status == FAILED:
        raise OperandError(ctx.message.decode(errors="replace"))
    if ctx.status != OK:
        return None
    return result[: y.dim[0]] if y.rank and y.dim[0] < len(result) else result
