/* The counters behind stats(). Each set has one writer and orders nothing, so keeping it costs plain stores. */
#ifndef OARLOCK_STATS_H
#define OARLOCK_STATS_H

#include "platform.h"

typedef struct {
    _Atomic int64_t tasks, steals, chunks;
    /* Twice the busy time. While busy: less twice the start, plus one. A reader gets it all in one load. */
    _Atomic Nanos busy;
} Counters;

typedef struct {
    int64_t tasks, steals, chunks;
    Nanos busy;
} Stats;

static inline void count(_Atomic int64_t *counter, int64_t amount)
{
    POKE(counter, PEEK(counter) + amount);
}

/* Either may be repeated: a task can end with a block still open, in a suspended generator. */
static inline void busy_begin(Counters *counters, Nanos now)
{
    if (!(PEEK(&counters->busy) & 1))
        count(&counters->busy, 1 - 2 * now);
}

static inline void busy_end(Counters *counters, Nanos now)
{
    if (PEEK(&counters->busy) & 1)
        count(&counters->busy, 2 * now - 1);
}

static inline Stats counters_read(Counters *counters)
{
    Nanos busy = PEEK(&counters->busy);
    if (busy & 1)
        busy += 2 * clock_now() - 1;
    return (Stats){PEEK(&counters->tasks), PEEK(&counters->steals), PEEK(&counters->chunks), busy / 2};
}

#endif
