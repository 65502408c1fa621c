# The parts of CPython's C API that the pool uses, and a few shorthands over them.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t

cdef extern from "Python.h":
    """
    #ifdef Py_GIL_DISABLED
    #define HAS_GIL 0
    #else
    #define HAS_GIL 1
    #endif

    /* For a count that threads share, which the GIL guards where there is one. Returns the new value. */
    static inline int64_t add_shared(int64_t *count, int64_t change)
    {
        return HAS_GIL ? (*count += change) : __atomic_add_fetch(count, change, __ATOMIC_SEQ_CST);
    }

    static inline PyObject *allocate_as(PyTypeObject *base, PyObject *type, PyObject *no_args)
    {
        return base->tp_new((PyTypeObject *)type, no_args, NULL);
    }

    static inline PyObject *current_context(void) { return PyThreadState_Get()->context; }

    static inline int raise_pending(void) { return -1; }

    static inline int recursion_depth(void)
    {
        PyThreadState *state = PyThreadState_Get();
    #if PY_VERSION_HEX >= 0x030C0000
        return state->py_recursion_limit - state->py_recursion_remaining;
    #elif PY_VERSION_HEX >= 0x030B0000
        return state->recursion_limit - state->recursion_remaining;
    #else
        return state->recursion_depth;
    #endif
    }

    /* Until the matching call, the thread is handling no exception, as far as Python can see. */
    static inline _PyErr_StackItem *hide_handled_exceptions(_PyErr_StackItem *blank)
    {
        PyThreadState *state = PyThreadState_Get();
        _PyErr_StackItem *hidden = state->exc_info;
        memset(blank, 0, sizeof *blank);
        state->exc_info = blank;
        return hidden;
    }

    static inline void show_handled_exceptions(_PyErr_StackItem *hidden)
    {
        PyErr_SetExcInfo(NULL, NULL, NULL);
        PyThreadState_Get()->exc_info = hidden;
    }

    static inline int belongs_to_cffi(PyObject *builtin)
    {
        PyObject *owner = PyCFunction_GET_SELF(builtin);
        return owner && strncmp(Py_TYPE(owner)->tp_name, "_cffi_backend.", 14) == 0;
    }

    static int note_variables(PyObject *referent, void *found)
    {
        if (!PyContext_CheckExact(referent))
            *(void **)found = referent;
        return 0;
    }

    /* A context refers to one immutable mapping, which its copies share and every set() replaces. */
    static inline void *variables_of(PyObject *context)
    {
        void *found = NULL;
        Py_TYPE(context)->tp_traverse(context, note_variables, &found);
        return found;
    }
    """
    const bint HAS_GIL
    int64_t add_shared(int64_t* count, int64_t change)
    object allocate_as(PyTypeObject* base, object type, tuple no_args)
    PyObject* current_context()  # borrowed, and NULL until the thread first needs one
    bint belongs_to_cffi(object builtin)
    int recursion_depth()
    int Py_GetRecursionLimit()
    ctypedef struct HandledExceptions "_PyErr_StackItem":
        pass
    HandledExceptions* hide_handled_exceptions(HandledExceptions* blank)
    void show_handled_exceptions(HandledExceptions* hidden)
    int raise_pending() except -1
    void* variables_of(object context)

    object PyContext_New()
    object PyContext_Copy(object context)
    object PyContext_CopyCurrent()
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1

    bint PyFunction_Check(object fn)
    bint PyCFunction_Check(object fn)
    bint PyMethod_Check(object fn)
    PyObject* PyObject_Vectorcall(object fn, PyObject** args, size_t count, PyObject* names)
    PyObject** PySequence_Fast_ITEMS(object sequence)

    bint PyObject_IS_GC(object value)
    bint PyObject_GC_IsTracked(object value)
    void PyObject_GC_Track(void* value)
    void PyObject_GC_UnTrack(void* value)
    int PyObject_GenericSetAttr(object owner, object name, object value) except -1

    const int METH_FASTCALL, METH_KEYWORDS
    ctypedef void* PyCFunction
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc
    object PyCFunction_NewEx(PyMethodDef* definition, PyObject* owner, object module_name)
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* definition)
    void PyType_Modified(PyTypeObject* owner)

cdef extern from "system/state_list.h":
    bint state_list_watch_forks()

cdef extern from "system/fork_gate.h" nogil:
    """
    /* For a thread of our own. Between these two it has the GIL, and the same thread state throughout. */
    static inline void attach_thread(void)
    {
        PyThreadState *state = new_thread_state(PyThreadState_New, PyInterpreterState_Main());
        if (!state)
            Py_FatalError("no memory for a thread state");
        PyEval_RestoreThread(state);
    }

    static inline void detach_thread(void)
    {
        PyThreadState_Clear(PyThreadState_Get());
        PyThreadState_DeleteCurrent();
    }
    """
    bint fork_gate_install()
    void attach_thread()
    void detach_thread()
