/* A census counts a set of threads by priority. Normal ones are the rest of a total that is kept anyway, so a process
 * with no priorities never writes here. The counts are hints, so relaxed. */
#ifndef OARLOCK_CENSUS_H
#define OARLOCK_CENSUS_H

#include "priority.h"

typedef struct {
    atomic_int low, high;
} Census;

static inline void census_add(Census *census, int priority, int threads)
{
    if (UNLIKELY(priority != PRIORITY_NORMAL))
        atomic_fetch_add_explicit(priority < PRIORITY_NORMAL ? &census->low : &census->high, threads, RELAXED);
}

/* How many of the `total` have this priority or a higher one. */
static inline int census_from(Census *census, int total, int priority)
{
    if (priority == PRIORITY_NORMAL)
        return total - PEEK(&census->low);
    return priority < PRIORITY_NORMAL ? total : priority == PRIORITY_HIGH ? PEEK(&census->high) : 0;
}

static inline void census_reset(Census *census)
{
    POKE(&census->low, 0);
    POKE(&census->high, 0);
}

#endif
