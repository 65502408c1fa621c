/* Core permits: the right to compute natively, and the line of threads that wait for it. */
#ifndef OARLOCK_PERMITS_H
#define OARLOCK_PERMITS_H

#include "census.h"
#include "scope_terms.h"

enum { MAX_PERMITS = 256 };
#define TIME_SLICE (2 * MILLISECOND) /* a holder is left alone by its equals for this long */

/* Written when a permit changes hands, and otherwise only read. */
typedef struct {
    _Alignas(CACHE_LINE) atomic_int free; /* negative while overdrawn */
    atomic_int waiting;                   /* the length of the line */
    Census waiters;
    atomic_bool prioritised; /* some thread has followed a priority; until then, nobody looks at any. Relaxed */
    int total;
    atomic_int withheld; /* by permits_set_limit; relaxed, as `free` carries the effect */
} Permits;

PRIVATE extern Permits permits;

/* A thread's standing in the line, which it keeps while it steps out to run its stop check. */
typedef struct {
    bool rests;     /* it has just had its time slice, and lets newcomers go first for a while */
    bool steerable; /* it is a pool's worker, so its CPU mask is ours to change: see Steering */
    Nanos due;      /* within a priority, the line is sorted by this; zero until it first joins */
    Nanos joined;   /* when it first did */
    PrioritySource priority;
    const ScopeTerms *scope; /* it leaves the line as soon as this stops; or NULL */
    bool aged; /* higher work has kept it waiting so long that it stands as high, and is owed a whole slice */
} Turn;

/* Asked now and then during a wait for a permit. Once it says yes, the thread overdraws, so that it can wind up. */
typedef struct {
    int (*should_stop)(void *arg);
    void *arg;
    const ScopeTerms *scope; /* or NULL. It is also asked as soon as this stops, and must then say yes */
} StopCheck;

/* Hints, so relaxed: whoever acts on one checks again, and whoever misses one looks again soon. */
static inline bool permits_are_spare(void)
{
    return PEEK(&permits.free) > 0 && PEEK(&permits.waiting) == 0;
}

/* For a thread with no permit: it must not spin on a core that is needed. */
static inline bool permits_allow_spinning(void)
{
    return permits.total > 1 && permits_are_spare();
}

static inline int permits_limit(void)
{
    return permits.total - PEEK(&permits.withheld);
}

static inline bool permits_are_wanted(void)
{
    return PEEK(&permits.waiting) > 0 || PEEK(&permits.free) < 0;
}

static inline int permits_held(void)
{
    return permits_limit() - PEEK(&permits.free);
}

static inline bool permits_are_prioritised(void)
{
    return UNLIKELY(PEEK(&permits.prioritised));
}

static inline int permits_waiting_from(int priority)
{
    return census_from(&permits.waiters, PEEK(&permits.waiting), priority);
}

/* How many permits must be given up, to repay an overdraft and serve the waiters of this priority or a higher one. */
static inline int permits_owed(int priority)
{
    return permits_waiting_from(priority) - PEEK(&permits.free);
}

PRIVATE void permits_reset(int total, int held);
/* Lets only `limit` permits circulate, from 1 to total. Those that are out are repaid like any overdraft. */
PRIVATE void permits_set_limit(int limit);
/* From now on nobody joins the line: at exit, a holder may be stopped for good. */
PRIVATE void permits_stop_waiting(void);

/* The CPU on which this thread is likely to wake if it sleeps now: with every CPU busy, Linux queues a thread where it
 * last ran. A core that is given to it from another CPU then stands idle, while two threads share this one. Negative if
 * it does not matter who wakes the thread: it can be steered, or there are more CPUs than permits, so one is idle. */
PRIVATE int likely_wake_cpu(bool steerable);

/* Takes a free permit, even past a line, or fails. */
PRIVATE bool permit_try(void);
/* Waits in line, or leaves it and returns false after `patience`. Given the same turn again, it loses no ground. */
PRIVATE bool permit_wait(Turn *turn, Nanos patience);
/* Ends the waits of those whose scope has been cancelled. */
PRIVATE void permits_recall_stopped(void);
/* Takes a permit at once, overdrawing if there is none. */
PRIVATE void permit_force(void);

/* Gives a permit back, for a thread that may soon want one again. */
PRIVATE void permit_release_as(int priority);
static inline void permit_release(void) { permit_release_as(PRIORITY_NORMAL); }
/* Gives a permit straight to a waiter, if there is one: the first in line or, for a while, one that will wake here. */
PRIVATE void permit_hand_on(void);
/* The same, from a CPU that another holder needs, so the next one should not wake there. */
PRIVATE void permit_hand_on_elsewhere(void);
/* Whether a thread that has held its permit from `since` should hand it on now. */
PRIVATE bool permit_is_due(Nanos since, int priority);
/* Hands a permit on only if the first in line has a higher priority. Returns whether it did. */
PRIVATE bool permit_yield_to_higher(int priority);
/* Moves up the waiters whose priority has been raised, or who have aged. Holders call this often, so that waiters
 * need not wake to look; it does its work once a millisecond. */
PRIVATE void permits_review_line(void);

/* Elects, of all the helpers that see a permit owed, only as many as are needed. One that is elected must hand its
 * permit on at once, and then end its eviction. */
PRIVATE bool eviction_begin(int priority);
PRIVATE void eviction_end(void);

#endif
