# The submitting functions, which pack a call into a future. Part of _pool.pyx.
#
# They are declared to CPython by hand, since Cython would build two tuples and a dict for each `*args, **kwargs`.

ctypedef object (*Submit)(PyObject* owner, PyObject** args, Py_ssize_t count, PyObject* names)

cdef PyMethodDef definitions[8]
cdef int defined = 0


cdef PyMethodDef* define(const char* name, Submit function, const char* doc) noexcept:
    global defined
    definitions[defined] = PyMethodDef(name, <PyCFunction>function, METH_FASTCALL | METH_KEYWORDS, doc)
    defined += 1
    return &definitions[defined - 1]


cdef int add_method(type owner, PyMethodDef* definition) except -1:
    cdef PyTypeObject* raw = <PyTypeObject*>owner
    (<dict>raw.tp_dict)[definition.ml_name.decode()] = PyDescr_NewMethod(raw, definition)
    PyType_Modified(raw)
    return 0


cdef inline _Future pack(PyObject** args, Py_ssize_t count, PyObject* names):
    """A future for the call args[0](*args[1:]), given in the vectorcall layout."""
    if count < 1:
        raise TypeError("the function to call is missing: it must be the first positional argument")
    cdef _Future future = new_future()
    cdef Py_ssize_t index, values = count - 1
    future.fn = <object>args[0]
    if names != NULL:
        future.names = <tuple>names
        values += len(<tuple>names)
    if values == 1 and names == NULL:
        future.args, future.lone_argument = <object>args[1], True
        return future
    packed = PyTuple_New(values)
    for index in range(values):
        Py_INCREF(<object>args[index + 1])
        PyTuple_SET_ITEM(packed, index, <object>args[index + 1])
    future.args = packed
    return future


cdef object as_native_task = None  # set later, since native/_pointers.pyx imports this module
cdef object partial_type = functools.partial


def _set_native(as_task):
    global as_native_task
    as_native_task = as_task


cdef inline bint may_be_native(fn) noexcept:
    """False for the usual kinds of callable, which then pay nothing for the closer look."""
    if PyFunction_Check(fn) or PyMethod_Check(fn) or isinstance(fn, type) or type(fn) is partial_type:
        return False
    return not PyCFunction_Check(fn) or belongs_to_cffi(fn)


cdef inline _Future pack_task(PyObject** args, Py_ssize_t count, PyObject* names):
    """As pack(), for a ThreadPool, whose tasks carry their submitter's context."""
    cdef _Future future = pack(args, count, names)
    future.logs_unread = True
    if names == NULL and may_be_native(future.fn):
        if (task := as_native_task(future.fn, (future.args,) if future.lone_argument else future.args)) is not None:
            future.fn, future.args, future.lone_argument = task, (), False
    future.context = snapshot_context()
    if future.context is not None:
        join_scope(future)
    return future


cdef object submit_to_pool(PyObject* pool, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef _Future future = pack_task(args, count, names)
    future.hide_from_collector()
    (<_Pool>pool).submit_task(future)
    return future


cdef object submit_to_shared(PyObject* unused, PyObject** args, Py_ssize_t count, PyObject* names):
    return submit_to_pool(<PyObject*>shared_pool, args, count, names)


cdef object submit_to_io(PyObject* unused, PyObject** args, Py_ssize_t count, PyObject* names):
    return submit_to_pool(<PyObject*>io_pool, args, count, names)


cdef object prepare(PyObject* unused, PyObject** args, Py_ssize_t count, PyObject* names):
    return pack_task(args, count, names)


cdef object submit_to_group(PyObject* group, PyObject** args, Py_ssize_t count, PyObject* names):
    return (<TaskGroup>group).add(pack_task(args, count, names))


cdef object submit_in_order(PyObject* executor, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef _Fifo fifo = (<_FifoExecutor>executor)._fifo
    if fifo is None:
        raise RuntimeError("ThreadPoolExecutor.__init__ has not been called")
    cdef _Future future = pack(args, count, names)
    join_scope(future)
    return fifo.push(future)


add_method(_Pool, define("submit", submit_to_pool, b"""submit($self, fn, /, *args, **kwargs)\n--\n
Schedules fn(*args, **kwargs), and returns its Future."""))
add_method(_Pool, define("Run", submit_to_pool, b"""Run($self, fn, /, *args, **kwargs)\n--\n
The same as submit()."""))
add_method(TaskGroup, define("submit", submit_to_group, b"""submit($self, fn, /, *args, **kwargs)\n--\n
Schedules fn(*args, **kwargs) as one of the group's tasks, and returns its Future."""))
add_method(_FifoExecutor, define("submit", submit_in_order, b"""submit($self, fn, /, *args, **kwargs)\n--\n
Schedules fn(*args, **kwargs), and returns its Future."""))

Async = PyCFunction_NewEx(define("Async", submit_to_shared, b"""Async(fn, /, *args, **kwargs)\n--\n
Schedules fn(*args, **kwargs) on ThreadPool.GetInstance(), and returns its Future."""), NULL, "oarlock.threadpool")
AsyncIO = PyCFunction_NewEx(define("AsyncIO", submit_to_io, b"""AsyncIO(fn, /, *args, **kwargs)\n--\n
Like Async, for a call that blocks: it gets a thread of its own, and holds no core.

So it starts even while every core computes. There are up to 257 such threads, and the shared pool's shutdown does not
wait for them."""), NULL, "oarlock.threadpool")
_prepare = PyCFunction_NewEx(define("_prepare", prepare, b"A task that waits for _Pool._start."), NULL, __name__)
