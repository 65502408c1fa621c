/* What the scheduler knows of the calling thread. */
#ifndef OARLOCK_THREAD_H
#define OARLOCK_THREAD_H

#include "boards.h"
#include "permits.h"
#include "pool_records.h"

enum { MAX_FLIPS = 32 };

/* Private to its thread. All zeros is an outside thread that holds nothing. */
typedef struct {
    Worker *worker;     /* set on a pool's threads */
    int helper_lane;    /* above zero on a helper */
    Counters *counters; /* a worker's or a helper's */
    int64_t chunks;     /* run by an outside thread since it took its permit, and not yet added to the shared count */

    bool has_permit;
    Nanos permit_since;
    int depth;                 /* open brackets, of enter and of block_begin */
    int flips;                 /* how many of those took or gave up the permit, and so must undo that as they close */
    int flip_depth[MAX_FLIPS]; /* the `depth` of each such bracket */
    int blocks;                /* open block brackets */
    int unseating_block;       /* which of those gave up a worker's seat, or 0 */
    StopCheck stop_check;
    PrioritySource priority;
    int counted_priority;  /* as the census of holders has it */
    Nanos sheltered_until; /* having aged in line, it does not give way till then */
    Nanos next_offer;      /* of its CPU, while its work is low */
    bool owes_turn;        /* it went ahead of its equals in line, so its slice is over at its next checkpoint */
    int core;              /* the receipt from core_occupy, or 0 */
    bool evicted;          /* a helper, between eviction_begin and eviction_end */

    int loops;          /* loop bodies on the stack */
    Board *board;       /* kept from one loop to the next, until the last bracket closes */
    Deque *spawn_queue; /* kept likewise, from the thread's first spawn or steal */

    Backoff backoff; /* for thread_spin_on */

    int teams;            /* parts of teams on the stack */
    Backoff team_backoff; /* for the wait until a team's overdraft is repaid */

    /* For the pool's host; the core never reads them. */
    void *batch, *future; /* the innermost running task's */
    int task_depth;       /* how many tasks are on the stack */
} Thread;

PRIVATE extern _Thread_local Thread this_thread;

#endif
