# How each task gets a copy of its submitter's contextvars, mostly without one being made. Part of _pool.pyx.
#
# A copy that nobody has written to is as good as a new one. So tasks share snapshots, which are never entered, and a
# worker stays in one copy for as long as its variables are those that the next task wants.

cdef object last_snapshot = weakref.ref(PyContext_New())  # weak, so as to keep no values alive


cdef inline object snapshot_context():
    """The current context as it is now, or None if it has no variables."""
    global last_snapshot
    cdef PyObject* current = current_context()
    if current == NULL or not len(<object>current):
        return None
    if not HAS_GIL:  # nothing would guard last_snapshot
        return PyContext_CopyCurrent()
    snapshot = last_snapshot()
    if snapshot is None or variables_of(snapshot) != variables_of(<object>current):
        snapshot = PyContext_CopyCurrent()
        last_snapshot = weakref.ref(snapshot)
    return snapshot


cdef object renew_context(entered, snapshot):
    """Leaves the context `entered`, if any, and enters and returns a copy of `snapshot`."""
    fresh = PyContext_New() if snapshot is None else PyContext_Copy(snapshot)
    if entered is not None:
        PyContext_Exit(entered)
    PyContext_Enter(fresh)
    return fresh


cdef inline object switch_context(entered, snapshot):
    """The same, unless `entered` already holds just what `snapshot` does."""
    if not len(entered) if snapshot is None else variables_of(entered) == variables_of(snapshot):
        return entered
    return renew_context(entered, snapshot)
