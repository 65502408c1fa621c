/* The priority of native work. Every interface passes one as a plain int. */
#ifndef OARLOCK_PRIORITY_H
#define OARLOCK_PRIORITY_H

#include "platform.h"

enum { PRIORITY_LOW = -1, PRIORITY_NORMAL, PRIORITY_HIGH };

/* Where a priority is kept; NULL is normal. Another thread may raise it at any time, so readers look again often. */
typedef const _Atomic int *PrioritySource;

static inline int priority_at(PrioritySource source)
{
    return source ? PEEK(source) : PRIORITY_NORMAL;
}

/* A source that never changes, for a thread that runs another's work. */
static inline PrioritySource fixed_priority(int priority)
{
    static const _Atomic int low = PRIORITY_LOW, high = PRIORITY_HIGH;
    return priority == PRIORITY_NORMAL ? NULL : priority < PRIORITY_NORMAL ? &low : &high;
}

#endif
