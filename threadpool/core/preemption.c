/* The census of the permits' holders, and the open requests for helpers. */
#include "preemption.h"

#include "helpers.h"
#include "permits.h"

static struct {
    _Alignas(CACHE_LINE) Census callers;
    Census helpers;
    /* By priority: low work has nobody to ask. On a line of its own, since lower work reads it between chunks. */
    _Alignas(CACHE_LINE) atomic_int requested[PRIORITY_HIGH + 1];
} holders;

void holders_move(bool is_helper, int from, int to)
{
    Census *census = is_helper ? &holders.helpers : &holders.callers;
    census_add(census, from, -1);
    census_add(census, to, 1);
}

int callers_from(int priority)
{
    return census_from(&holders.callers, permits_held() - helpers_count_awake(), priority);
}

int helpers_from(int priority)
{
    return census_from(&holders.helpers, helpers_count_awake(), priority);
}

int holders_below(int priority)
{
    if (priority == PRIORITY_HIGH)
        return permits_held() - PEEK(&holders.callers.high) - PEEK(&holders.helpers.high);
    return priority == PRIORITY_NORMAL ? PEEK(&holders.callers.low) + PEEK(&holders.helpers.low) : 0;
}

void helpers_request(int priority, int wanted)
{
    int below = holders_below(priority);
    if (wanted > below)
        wanted = below;
    if (wanted > 0 && wanted > PEEK(&holders.requested[priority]))
        POKE(&holders.requested[priority], wanted);
}

int helpers_take_request(int priority)
{
    for (int above = PRIORITY_HIGH; above > priority; above--)
        for (int open = PEEK(&holders.requested[above]); open > 0;)
            if (atomic_compare_exchange_weak_explicit(&holders.requested[above], &open, open - 1, RELAXED, RELAXED))
                return above;
    return priority;
}

void helpers_withdraw_request(int priority)
{
    if (priority > PRIORITY_LOW && PEEK(&holders.requested[priority]))
        POKE(&holders.requested[priority], 0);
}

void preemption_reset(void)
{
    memset(&holders, 0, sizeof holders);
}
