"""The running code's own context, which `contextvars` only copies.

Python can reach it through gc.get_referents, but on a free-threaded build that pauses every other thread.
"""

from cpython.object cimport PyObject

from contextvars import copy_context


cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        PyObject* context
    PyThreadState* PyThreadState_Get()


def current_context():
    if PyThreadState_Get().context == NULL:
        copy_context()  # a thread or a greenlet has none until it first needs one
    return <object>PyThreadState_Get().context
