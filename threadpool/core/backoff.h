/* Decides whether a spin is worth trying. Spins keep failing when the thread that we wait for needs our own CPU. */
#ifndef OARLOCK_BACKOFF_H
#define OARLOCK_BACKOFF_H

#include <stdbool.h>

enum { MAX_SKIPPED_SPINS = 31 };

typedef struct {
    int to_skip, penalty;
} Backoff;

static inline bool backoff_allows_spin(Backoff *backoff)
{
    if (backoff->to_skip == 0)
        return true;
    backoff->to_skip--;
    return false;
}

/* Returns `succeeded`. One failure alone is free; each further one in a row doubles the spins to skip. */
static inline bool backoff_record(Backoff *backoff, bool succeeded)
{
    if (succeeded) {
        backoff->penalty = 0;
        return true;
    }
    backoff->to_skip = backoff->penalty;
    if (backoff->penalty < MAX_SKIPPED_SPINS)
        backoff->penalty = 2 * backoff->penalty + 1;
    return false;
}

#endif
