/* A guess at whether the GIL is free, for a thread that has just spun and now needs it.
 *
 * What it spun for was published under the GIL, which is about to be released. Asking too early means sleeping on
 * CPython's condition variable, which wastes the spin. So the pool's own waits say when they let go. */
#ifndef OARLOCK_HANDOVER_H
#define OARLOCK_HANDOVER_H

#include "core/permits.h"

#define HANDOVER_SPIN (2 * MICROSECOND) /* ample for the way from submit() to result() */

/* Relaxed: it orders nothing, and a wrong guess costs one short spin or one sleep. */
static struct {
    _Alignas(CACHE_LINE) atomic_bool released;
} handover;

#ifdef Py_GIL_DISABLED
enum { HANDS_OVER = false };
#else
enum { HANDS_OVER = true };
#endif

static inline void handover_released(void)
{
    if (HANDS_OVER)
        POKE(&handover.released, true);
}

static inline void handover_acquired(void)
{
    if (HANDS_OVER)
        POKE(&handover.released, false);
}

static inline void handover_await(void)
{
    if (!HANDS_OVER || PEEK(&handover.released) || !permits_allow_spinning())
        return;
    for (Nanos end = clock_now() + HANDOVER_SPIN; !PEEK(&handover.released) && clock_now() < end;)
        cpu_relax();
}

#endif
