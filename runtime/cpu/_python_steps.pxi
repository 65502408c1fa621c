# The steps that take the GIL. Each gives up its core meanwhile.


cdef class PythonStep(Kernel):
    cdef object function

    cdef int call(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        pool.block_begin()
        cdef StopCheck own = suspend_stop_check()
        self.call_with_gil(ctx, x, count, y)
        swap_stop_check(pool, own)
        pool.block_end()
        return ctx.status

    cdef void call_with_gil(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept with gil:
        try:
            with np.errstate(all="ignore"):
                self.deliver(ctx, self.function(*[as_array(x[i], x[i].data) for i in range(count)]), y)
        except BaseException as error:
            stop_with(<Frame*>ctx.owner, error, not isinstance(error, Exception))

    cdef int deliver(self, Ctx* ctx, result, Tensor* y) except -1:
        raise NotImplementedError


@cython.final
cdef class Reference(PythonStep):
    """Runs an op that has no native kernel for its operands on its numpy reference."""

    cdef Kernel rule

    def __init__(self, Kernel rule, function):
        self.rule, self.function = rule, function

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return self.rule.shape(ctx, x, count, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        set_float_mode(False)  # numpy keeps denormals even in a step that may flush them
        return self.call(ctx, x, count, y)

    cdef int deliver(self, Ctx* ctx, result, Tensor* y) except -1:
        if y.rank and np.ndim(result) == y.rank:
            y.dim[0] = min(y.dim[0], len(result))  # the rule may have given a bound
        as_array(y, y.data)[...] = result
        return 0


@cython.final
cdef class Foreign(PythonStep):
    """Calls a Python function whose results come packed in one array of bytes, as ops/tensor/foreign.py describes.

    Only the call tells that array's size, so the shape rule makes the call, and leaves the bytes in scratch memory.
    """

    def __init__(self, function):
        self.function = function

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        return self.call(ctx, x, count, y)

    cdef int deliver(self, Ctx* ctx, result, Tensor* y) except -1:
        y.dtype, y.rank, y.dim[0] = UINT8, 1, len(result)
        if ctx.scratch(ctx, y.dim[0]):
            memcpy((<Frame*>ctx.owner).scratch[0], array_data(result), y.dim[0])
        return 0

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        memcpy(y.data, (<Frame*>ctx.owner).scratch[0], y.dim[0])
        return OK
