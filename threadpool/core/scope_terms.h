/* As much of a scope as the core, and native loops, read. */
#ifndef OARLOCK_SCOPE_TERMS_H
#define OARLOCK_SCOPE_TERMS_H

#include "platform.h"

/* Each takes in those of the scopes round it. */
typedef struct {
    Nanos deadline; /* or FOREVER */
    int priority;
    atomic_int cancelled; /* any thread may set it. It guards no data, so relaxed */
} ScopeTerms;

typedef enum { SCOPE_GOES_ON, SCOPE_CANCELLED, SCOPE_EXPIRED } ScopeStop;

/* NULL is no scope, which always goes on. */
static inline ScopeStop scope_stop(const ScopeTerms *terms)
{
    if (!terms)
        return SCOPE_GOES_ON;
    if (PEEK(&terms->cancelled))
        return SCOPE_CANCELLED;
    return terms->deadline != FOREVER && clock_now() >= terms->deadline ? SCOPE_EXPIRED : SCOPE_GOES_ON;
}

/* Follow it with permits_recall_stopped. */
static inline void scope_cancel(ScopeTerms *terms)
{
    POKE(&terms->cancelled, true);
}

#endif
