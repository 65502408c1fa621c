/* The two ways to wait for a latch. */
#include "latch.h"

bool latch_spin(Latch *latch, Nanos limit)
{
    Nanos end = 0;
    for (;;) {
        for (int i = 0; i < 16; i++) {
            if (latch_is_open(latch))
                return true;
            cpu_relax();
        }
        Nanos now = clock_now();
        if (!end)
            end = now + limit;
        if (now >= end)
            return false;
    }
}

bool latch_sleep(Latch *latch, Nanos timeout)
{
    /* Pairs with latch_count_down, on the same word. */
    unsigned seen = atomic_fetch_or(&latch->word, LATCH_SLEEPER) | LATCH_SLEEPER;
    if (seen != LATCH_SLEEPER)
        futex_wait(&latch->word, seen, timeout);
    return latch_is_open(latch);
}
