/* The table through which native code reaches the process's one pool. No function here needs the GIL, and those
 * that can wait (enter, checkpoint, parallel_for) must be called without it. */
#ifndef OARLOCK_H
#define OARLOCK_H

#include <stddef.h>
#include <stdint.h>

#define OARLOCK_API_VERSION 1
#define OARLOCK_API_CAPSULE "oarlock.threadpool._pool._C_API"

/* Runs items [start, stop) of a loop. `lane` is below num_lanes(), and no two threads hold the same lane of one loop
 * at once, so it can index scratch memory that belongs to that loop. */
typedef void (*oarlock_range_fn)(void *arg, int lane, size_t start, size_t stop);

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
} oarlock_api;

#endif
