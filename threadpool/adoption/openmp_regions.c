/* Makes each parallel region of GNU's OpenMP hold one permit for each of its threads.
 *
 * A region keeps the threads that it asked for, however few permits are free: its code may have divided its work, or
 * sized a barrier, by that number. */
#include "bridges.h"

#define PATIENCE (250 * MILLISECOND) /* a bound only: the caller may hold a lock that a permit's holder waits for */

typedef struct {
    void (*parallel)(void (*fn)(void *), void *data, unsigned threads, unsigned flags);
    int (*max_threads)(void), (*in_parallel)(void);
} OpenmpRuntime;

typedef struct {
    void (*fn)(void *);
    void *data;
} Region;

static void take_part(void *arg)
{
    Region *region = arg;
    hooks_in(bridge_pool)->team_take_part(region->fn, region->data);
}

static void run_region(const OpenmpRuntime *runtime, Region region, unsigned threads, unsigned flags)
{
    if (runtime->in_parallel()) { /* the outer region has the permits */
        runtime->parallel(take_part, &region, threads, flags);
        return;
    }
    unsigned size = threads ? threads : (unsigned)runtime->max_threads(), lanes = bridge_pool->num_lanes();
    size = size < lanes ? size : lanes;
    hooks_in(bridge_pool)->team_enter(size, patience_unless_gil(PATIENCE));
    runtime->parallel(take_part, &region, threads, flags);
    hooks_in(bridge_pool)->team_leave(size);
}

/* Wheels bring copies of the runtime, and a call does not say which it was meant for. So each has its own wrapper. */
#define EACH_COPY(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
enum { MAX_COPIES = 8 };
static OpenmpRuntime runtimes[MAX_COPIES];

#define DEFINE_WRAPPER(copy)                                                                     \
    static void wrapper_##copy(void (*fn)(void *), void *data, unsigned threads, unsigned flags) \
    {                                                                                            \
        run_region(&runtimes[copy], (Region){fn, data}, threads, flags);                         \
    }
EACH_COPY(DEFINE_WRAPPER)

void *openmp_wrap(void *parallel, void *max_threads, void *in_parallel)
{
#define NAME_WRAPPER(copy) wrapper_##copy,
    static void *const wrappers[MAX_COPIES] = {EACH_COPY(NAME_WRAPPER)};
    static int copies;
    if (copies == MAX_COPIES)
        return NULL;
    runtimes[copies] = (OpenmpRuntime){parallel, max_threads, in_parallel};
    return wrappers[copies++];
}
