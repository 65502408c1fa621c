/* A guess at whether the GIL is free, for a thread that has just spun and now needs it.
 *
 * The task or result that it spun for was published by a thread that holds the GIL and is about to release it. Asking
 * for the GIL too early means sleeping on CPython's condition variable, which wastes the spin. So the pool's own waits
 * note here when they release the GIL. */
#ifndef OARLOCK_GIL_HANDOVER_H
#define OARLOCK_GIL_HANDOVER_H

#include "../core/permits.h"
#include "../core/thread.h"

#define HANDOVER_SPIN (2 * MICROSECOND) /* ample for the way from submit() to result() */

/* Relaxed: it orders nothing, and a wrong guess costs one short spin or one sleep. */
static struct {
    _Alignas(CACHE_LINE) _Atomic(Thread *) released_by; /* NULL once it is taken again */
    atomic_int cpu;                                     /* where that thread ran */
} handover;

#ifdef Py_GIL_DISABLED
enum { HANDS_OVER = false };
#else
enum { HANDS_OVER = true };
#endif

static inline void handover_released(void)
{
    if (HANDS_OVER) {
        POKE(&handover.cpu, current_cpu());
        POKE(&handover.released_by, &this_thread);
    }
}

/* If the GIL came from a thread on this very CPU, the next spin is skipped: it could only keep that thread out. */
static inline void handover_acquired(Backoff *backoff)
{
    Thread *from = PEEK(&handover.released_by);
    if (!from)
        return;
    POKE(&handover.released_by, NULL);
    int cpu = PEEK(&handover.cpu);
    if (from != &this_thread && cpu >= 0 && cpu == current_cpu())
        *backoff = (Backoff){.to_skip = 1};
}

static inline void handover_await(void)
{
    if (!HANDS_OVER || PEEK(&handover.released_by) || !permits_allow_spinning())
        return;
    for (Nanos end = clock_now() + HANDOVER_SPIN; !PEEK(&handover.released_by) && clock_now() < end;)
        cpu_relax();
}

#endif
