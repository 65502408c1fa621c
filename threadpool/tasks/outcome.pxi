# Making a call, and what comes of it: a result, or a _Failure. Futures and maps hold these. Part of _pool.pyx.


@cython.final
cdef class _Failure:
    """An exception as an outcome. The finalizer lives here so that a future that succeeds pays nothing for it."""

    cdef object error
    cdef bint unread  # only ever cleared once shared, so threads may race to do it
    cdef unsigned generation

    def __del__(self):
        if self.unread and self.generation == scheduler_generation:
            POOL_LOGGER.error("a task failed, and nobody read its exception", exc_info=self.error)

    cdef object read(self):
        self.unread = False
        return self.error


cdef _Failure failure(error, bint must_be_read):
    cdef _Failure made = _Failure.__new__(_Failure)
    made.error, made.unread, made.generation = error, must_be_read, scheduler_generation
    return made


cdef inline object outcome_of(PyObject* returned, bint must_be_read):
    """Takes over what a call returned. A `try` round the call itself would cost every call that succeeds."""
    if returned == NULL:
        return pending_failure(must_be_read)
    result = <object>returned
    Py_DECREF(result)
    return result


cdef object pending_failure(bint must_be_read):
    try:
        raise_pending()
    except BaseException as error:
        return failure(error, must_be_read)


cdef inline bint is_failure(outcome) noexcept:
    return type(outcome) is _Failure


cdef inline PyObject* call_with_one(fn, argument) noexcept:
    cdef PyObject* lone = <PyObject*>argument
    return PyObject_Vectorcall(fn, &lone, 1, NULL)


cdef inline PyObject* call_with_tuple(fn, args, tuple names) noexcept:
    """`args` ends with the values for `names`, which may be None."""
    if names is None:
        return PyObject_Vectorcall(fn, PySequence_Fast_ITEMS(args), len(<tuple>args), NULL)
    return PyObject_Vectorcall(fn, PySequence_Fast_ITEMS(args), len(<tuple>args) - len(names), <PyObject*>names)
