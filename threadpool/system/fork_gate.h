/* Keeps a fork from coming while a thread makes its Python thread state. Each library that includes this has one gate.
 *
 * A thread does that without the GIL, under CPython's lock on the list of states. Before 3.12 a forked child takes that
 * lock before it renews it, and so waits for ever if it was held. Deleting a state needs no gate: it has the GIL. */
#ifndef OARLOCK_FORK_GATE_H
#define OARLOCK_FORK_GATE_H

#include <Python.h>

#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

/* From 3.13 a fork holds CPython's lock itself, so it must not wait for a thread that wants it. */
enum { FORKS_NEED_GATE = PY_VERSION_HEX < 0x030D0000 };
enum { FORK_GATE_TRIES = 1000 }; /* a millisecond apart */

static pthread_mutex_t fork_gate = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool fork_holds_gate;

/* Under tracemalloc, the thread in the gate may be waiting for our GIL. It does so outside CPython's lock, so the fork
 * can give up and go ahead. */
static inline void fork_gate_before_fork(void)
{
    for (int tries = 0; !(fork_holds_gate = !pthread_mutex_trylock(&fork_gate)) && tries < FORK_GATE_TRIES; tries++)
        usleep(1000);
}

static inline void fork_gate_in_parent(void)
{
    if (fork_holds_gate)
        pthread_mutex_unlock(&fork_gate);
}

static inline void fork_gate_in_child(void)
{
    pthread_mutex_init(&fork_gate, NULL);
}

/* Call it once. False when out of memory. */
static inline bool fork_gate_install(void)
{
    return !FORKS_NEED_GATE || !pthread_atfork(fork_gate_before_fork, fork_gate_in_parent, fork_gate_in_child);
}

/* Returns make(interpreter), where `make` is PyThreadState_New: the C API's library is not linked to Python. */
static inline PyThreadState *new_thread_state(PyThreadState *(*make)(PyInterpreterState *),
                                              PyInterpreterState *interpreter)
{
    if (!FORKS_NEED_GATE)
        return make(interpreter);
    pthread_mutex_lock(&fork_gate);
    PyThreadState *state = make(interpreter);
    pthread_mutex_unlock(&fork_gate);
    return state;
}

#endif
