/* The process's fixed set of spawn queues, and the calling of thieves to them. */
#include "spawn_queues.h"

#include "helpers.h"
#include "stand_ins.h"

enum {
    QUEUES = 1024, /* with none left, a spawned task waits for its join */
    FAN_OUT = 2,   /* helpers that one call wakes; each that finds a task calls more */
};

static Deque queues[QUEUES]; /* never freed, so a late thief reads valid memory */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken[QUEUES / 64]; /* changes once for each outermost enter that spawns */
} claims;
Thieves thieves;

Deque *spawn_queue_take(void)
{
    for (int word = 0; word < QUEUES / 64; word++)
        for (uint64_t taken = PEEK(&claims.taken[word]); ~taken;) {
            int bit = __builtin_ctzll(~taken);
            /* Pairs with spawn_queue_release. */
            if (atomic_compare_exchange_weak(&claims.taken[word], &taken, taken | (uint64_t)1 << bit))
                return &queues[word * 64 + bit];
        }
    return NULL;
}

void spawn_queue_release(Deque *queue)
{
    size_t index = queue - queues;
    atomic_fetch_and(&claims.taken[index / 64], ~((uint64_t)1 << index % 64)); /* pairs with spawn_queue_take */
}

Deque *spawn_queue_with_work(const Deque *own)
{
    size_t start = own ? own - queues : 0;
    Deque *before_start = NULL;
    for (int word = 0; word < QUEUES / 64; word++)
        for (uint64_t taken = PEEK(&claims.taken[word]); taken; taken &= taken - 1) { /* a hint, which a steal confirms */
            size_t index = word * 64 + __builtin_ctzll(taken);
            if ((index < start && before_start) || !deque_has_items(&queues[index]))
                continue;
            if (index >= start)
                return &queues[index];
            before_start = &queues[index];
        }
    return before_start;
}

void spawn_queues_reset(void)
{
    /* Their rings are leaked: a thread that is now gone may have left them half changed. */
    for (size_t index = 0; index < QUEUES; index++)
        if (PEEK(&claims.taken[index / 64]) >> index % 64 & 1)
            memset(&queues[index], 0, sizeof *queues);
    memset(&claims, 0, sizeof claims);
    memset(&thieves, 0, sizeof thieves);
}

__attribute__((noinline)) void thieves_call(void)
{
    if (!atomic_exchange_explicit(&thieves.called, true, RELAXED) && !helpers_recruit(FAN_OUT) && !stand_in_recruit())
        thieves_call_answered();
}

void thieves_call_if_needed(void)
{
    if (thieves_can_be_called() && spawn_queue_with_work(NULL))
        thieves_call();
}

void thieves_call_answered(void)
{
    if (PEEK(&thieves.called))
        POKE(&thieves.called, false);
}
