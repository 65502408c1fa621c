/* The table through which native code reaches the process's one pool. No function here needs the GIL, and those
 * that can wait (enter, checkpoint, parallel_for, join, team) must be called without it.
 *
 * The table only grows, and OARLOCK_API_VERSION counts the additions, so an extension works with every later oarlock.
 * Include Python.h first to get oarlock_import. */
#ifndef OARLOCK_H
#define OARLOCK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OARLOCK_API_VERSION 3
#define OARLOCK_API_CAPSULE "oarlock.threadpool._pool._C_API"

/* Runs items [start, stop) of a loop. `lane` is below num_lanes(), and no two threads hold the same lane of one loop
 * at once, so it can index scratch memory that belongs to that loop. */
typedef void (*oarlock_range_fn)(void *arg, int lane, size_t start, size_t stop);

typedef void (*oarlock_task_fn)(void *arg);

/* Does one member's part of a team's work. */
typedef void (*oarlock_member_fn)(void *arg, int member);

/* Room for one spawned task, usually on the spawner's stack. It must not move between spawn and join. */
typedef struct oarlock_task {
    uint64_t opaque[8];
} oarlock_task;

typedef struct oarlock_api {
    uint32_t version;

    /* The number of core permits: the most threads that can share one loop. Fixed for the life of the process. */
    int (*num_lanes)(void);

    /* Bracket native computation on any thread. enter waits for a core permit, unless this thread holds one. Nestable. */
    void (*enter)(void);
    void (*leave)(void);

    /* Call between steps of a long computation: hands the permit on if the time slice is over and someone waits. */
    void (*checkpoint)(void);

    /* Bracket a wait inside enter and leave: the permit is given up meanwhile, and taken back without waiting. */
    void (*block_begin)(void);
    void (*block_end)(void);

    /* Calls body on disjoint ranges that cover [0, n), and returns once all have finished. Every range starts at a
     * multiple of grain. Runs inline when no core is free. Nestable. Call it between enter and leave. */
    void (*parallel_for)(size_t n, size_t grain, oarlock_range_fn body, void *arg);

    /* Since version 2. spawn offers fn(arg) to idle cores; join returns once it has run, and runs it here if nobody
     * has begun. Between enter and leave, the function that spawns a task must join it, once; newest first is the
     * fastest order. A task may not start before its join, so wait for it in no other way. Neither call can fail. */
    void (*spawn)(oarlock_task *task, oarlock_task_fn fn, void *arg);
    void (*join)(oarlock_task *task);

    const void *internal; /* not for extensions: it changes with any release */

    /* Since version 3. Calls fn for members 0 to size - 1, each on a thread of its own and all at once, so they may
     * wait for one another. The caller is member 0. The team holds `size` permits, which it takes from other work, so
     * use parallel_for where that will do. Nestable. Returns 0 once all have finished; or -1, with nothing run, if
     * size is not from 1 to 256 or the system refuses a thread. */
    int (*team)(int size, oarlock_member_fn fn, void *arg);
} oarlock_api;

#ifdef Py_PYTHON_H
/* Call with the GIL, once. The table lasts as long as the process. NULL, with an exception set, on failure. */
static inline const oarlock_api *oarlock_import(void)
{
    PyObject *module = PyImport_ImportModule("oarlock.threadpool._pool");
    PyObject *capsule = module ? PyObject_GetAttrString(module, "_C_API") : NULL;
    const oarlock_api *api = capsule ? (const oarlock_api *)PyCapsule_GetPointer(capsule, OARLOCK_API_CAPSULE) : NULL;
    Py_XDECREF(capsule);
    Py_XDECREF(module);
    if (api && api->version < OARLOCK_API_VERSION) {
        PyErr_Format(PyExc_ImportError, "this extension needs version %d of oarlock's C API, but version %d is installed",
                     OARLOCK_API_VERSION, (int)api->version);
        return NULL;
    }
    return api;
}
#endif

#ifdef __cplusplus
}
#endif

#endif
