"""Runs one kernel on constants, at load, on the calling thread."""

from cpython.mem cimport PyMem_Calloc, PyMem_Free

from ._kernel cimport *

import numpy as np

from ._kernel import DTYPES


cdef void* scratch(Ctx* ctx, size_t size) noexcept with gil:
    """`owner` is the list that keeps the blocks."""
    try:
        block = aligned_floats(ceil_div(size, sizeof(float)))
        (<list>ctx.owner).append(block)
        return array_data(block)
    except MemoryError:
        ctx.status = NO_MEMORY
        return NULL


cdef void serial_for(Ctx* ctx, RangeFn body, void* job, size_t items, size_t cost, size_t unit) noexcept nogil:
    body(job, 0, 0, items)


def evaluate(Kernel kernel, arrays, InstructionSet isa, size_t limit):
    """A prepared kernel's result, or None if it may exceed `limit` elements. Raises ValueError for unfit operands."""
    cdef int count = len(arrays), outcome, i
    cdef Tensor* tensors = <Tensor*>PyMem_Calloc(count + 1, sizeof(Tensor) + sizeof(Tensor*))
    if tensors == NULL:
        raise MemoryError
    cdef Tensor** x = <Tensor**>(tensors + count + 1)
    cdef Tensor* y = tensors + count
    cdef uint64_t mode
    cdef Ctx ctx
    try:
        held = [np.require(array, requirements="CA") for array in arrays]
        ctx.simd, ctx.lanes, ctx.owner, ctx.status = isa.simd, 1, <void*>held, OK
        ctx.scratch, ctx.parallel_for, ctx.derive = scratch, serial_for, NULL
        for i in range(count):
            x[i] = &tensors[i]
            describe_operand(x[i], held[i].dtype, held[i].shape)
            x[i].data = array_data(held[i])
        outcome = kernel.shape(&ctx, x, count, y)
        if ctx.status != OK or check_limits(&ctx, y) != OK:
            raise ValueError(ctx.message.decode(errors="replace"))
        if elements(y) > limit:
            return None
        dims = [y.dim[i] for i in range(y.rank)]
        if outcome == VIEW:
            start = y.data - x[0].data
            data = held[0].reshape(-1).view(np.uint8)[start : start + elements(y) * item_size(y.dtype)]
            return data.view(DTYPES[y.dtype]).reshape(dims)
        result = np.empty(dims, DTYPES[y.dtype])
        y.data = array_data(result)
        if result.size:
            with nogil:
                mode = flush_denormals()
                kernel.run(&ctx, x, count, y)
                restore_float_mode(mode)
        if ctx.status != OK:
            raise ValueError(ctx.message.decode(errors="replace")) if ctx.status == FAILED else MemoryError
        return result[: y.dim[0]] if y.rank else result
    finally:
        PyMem_Free(tensors)
