/* Frees CPython's lock on the list of thread states in a forked child, before CPython itself asks for it.
 *
 * fork_gate.h keeps our own threads out of that lock during a fork. But a callback from ctypes or cffi makes its thread
 * state where we have no say, on whichever native thread calls it. */
#define Py_BUILD_CORE_MODULE
#include <Python.h>

#include "state_list.h"

#if PY_VERSION_HEX < 0x030D0000 /* from 3.13, CPython's fork takes the lock itself */

#include <internal/pycore_runtime.h>

static void free_the_lock(void)
{
    PyThread_type_lock lock = _PyRuntime.interpreters.mutex;
    if (lock) { /* or else Python has been finalized */
        PyThread_acquire_lock(lock, NOWAIT_LOCK);
        PyThread_release_lock(lock);
    }
}

bool state_list_watch_forks(void) { return pthread_atfork(NULL, NULL, free_the_lock) == 0; }

#else

bool state_list_watch_forks(void) { return true; }

#endif
