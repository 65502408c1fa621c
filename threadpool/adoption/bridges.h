/* The functions that other libraries call, in place of their own threads. _bridges.pyx hands them to Python. */
#ifndef OARLOCK_BRIDGES_H
#define OARLOCK_BRIDGES_H

#include <Python.h>

#include "../core/hooks.h"

PRIVATE extern const oarlock_api *bridge_pool;

/* How long a call may wait for its permits. Not at all with the GIL, which the permits' holders may want. */
static inline Nanos patience_unless_gil(Nanos patience)
{
    return PyGILState_Check() ? 0 : patience;
}

enum { OPENBLAS_MAX_THREADS = 64 };
typedef void (*OpenblasRunJob)(int slot, void *job, int unused);
/* Takes the addresses in one copy of the library, which was built for OPENBLAS_MAX_THREADS, of exec_blas_async,
 * exec_blas_async_wait, blas_num_threads and the four laswp_plus. False if there are too many copies. Calls must not
 * overlap. */
PRIVATE bool openblas_add_copy(void *start, void *await, int *threads, void *swap_rows[4]);
/* For openblas_set_threads_callback_function, in a copy that has been added. */
PRIVATE void openblas_run_jobs(int sync, OpenblasRunJob run_job, int count, size_t job_size, void *jobs, int unused);
/* Takes a pair such as dgemm_thread_nn and dgemm_nn, of a copy whose hook is set. Calls must not overlap. */
PRIVATE void openblas_add_product(void *threaded_driver, void *serial);
PRIVATE void openblas_after_fork(void);

/* The plugin must claim the major version of the OpenCV that loads it. */
PRIVATE void opencv_expect(unsigned major);
PRIVATE bool opencv_has_taken_plugin(void);

/* Takes three functions of one copy of GNU's OpenMP runtime, and returns what to call in place of the first; or NULL,
 * if there are too many copies. Calls must not overlap. */
PRIVATE void *openmp_wrap(void *parallel, void *max_threads, void *in_parallel);

/* The paths of the shared libraries in the process, each ended by a zero, for the caller to free; or NULL. */
PRIVATE char *loaded_paths(size_t *size);
/* Makes a library call `replacement` where it has imported `original`. Returns at how many places. */
PRIVATE int loaded_redirect(const char *path, void *original, void *replacement);
/* The only 64-bit variable of an open library that holds `value` and has one that holds `beside` near it; or NULL. */
PRIVATE uint64_t *loaded_find_variable(const char *path, uint64_t value, uint64_t beside);

#endif
