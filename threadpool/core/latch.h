/* A latch: a count in one word, whose fall to zero any number of threads can wait for. */
#ifndef OARLOCK_LATCH_H
#define OARLOCK_LATCH_H

#include "platform.h"

typedef struct {
    atomic_uint word; /* the count, and LATCH_SLEEPER */
} Latch;

#define LATCH_SLEEPER (1u << 31)

/* Nobody may be waiting. Relaxed: the caller publishes the latch afterwards. */
static inline void latch_reset(Latch *latch, unsigned count)
{
    POKE(&latch->word, count);
}

static inline bool latch_is_open(Latch *latch)
{
    /* Pairs with latch_count_down. */
    return (atomic_load_explicit(&latch->word, ACQUIRE) & ~LATCH_SLEEPER) == 0;
}

static inline void latch_count_down(Latch *latch, unsigned count)
{
    /* Pairs with latch_is_open. The flag shares the word, so either we see it or the sleeper sees the zero. */
    if (atomic_fetch_sub_explicit(&latch->word, count, RELEASE) == (LATCH_SLEEPER | count))
        futex_wake(&latch->word);
}

/* Each returns whether the latch is open. latch_sleep may give up early, as it does for a signal. */
PRIVATE bool latch_spin(Latch *latch, Nanos limit);
PRIVATE bool latch_sleep(Latch *latch, Nanos timeout);

#endif
