/* What the scheduler knows of the calling thread, and the brackets (enter, block) that change it. */
#ifndef OARLOCK_THREAD_H
#define OARLOCK_THREAD_H

#include "backoff.h"
#include "hooks.h"
#include "latch.h"
#include "stats.h"

enum { MAX_FLIPS = 32 };

/* Private to its thread. All zeros is an outside thread that holds nothing. */
typedef struct {
    struct Worker *worker; /* set on a pool's threads */
    int helper_lane;       /* above zero on a helper */
    Counters *counters;    /* a worker's or a helper's */
    int64_t chunks;        /* an outside thread's, until it gives up its permit */

    bool has_permit;
    Nanos permit_since;
    int depth;                 /* open brackets of both kinds */
    int flips;                 /* how many of them took or gave up the permit */
    int flip_depth[MAX_FLIPS]; /* and which */
    int blocks;                /* open block brackets */
    int unseating_block;       /* which of those gave up a worker's seat, or 0 */
    StopCheck stop_check;

    int loops;               /* loop bodies on the stack */
    struct Board *board;     /* kept from one loop to the next, until the last bracket closes */
    struct ForkQueue *forks; /* likewise, from its first spawn or steal */

    Backoff backoff; /* for thread_spin_on */

    void *task, *future; /* the innermost running task, kept for the pool's host */
    int task_depth;      /* and how many are on the stack */
} Thread;

PRIVATE extern _Thread_local Thread this_thread;

PRIVATE void thread_enter(void);
/* The same, for a thread that has been handed a permit and has no bracket open. */
PRIVATE void thread_enter_with_permit(void);
PRIVATE void thread_leave(void);
/* Returns the one that it replaces, for the caller to put back. All zeros is none. */
PRIVATE StopCheck thread_swap_stop_check(StopCheck check);
PRIVATE void thread_checkpoint(void);
PRIVATE void thread_block_begin(void);
PRIVATE void thread_block_end(void);

/* The same as a block, for a wait on another task: these do not count towards a pool's cap on threads. */
PRIVATE void thread_wait_begin(void);
PRIVATE void thread_wait_end(void);
/* Bracket a wait for a turn to compute, which `enter` must follow. It counts as time in native code and not as
 * blocking, since a spare in this worker's place would only join the same queue. */
PRIVATE void thread_queue_begin(Steering *steering);
PRIVATE void thread_queue_end(Steering *steering);
/* Spins briefly for another task, if a core is spare and spinning has been paying. Returns whether the latch opened. */
PRIVATE bool thread_spin_on(Latch *latch);

/* The sum over outside threads. */
PRIVATE Stats callers_stats(void);
PRIVATE void thread_after_fork(void);

#endif
