/* The process's fixed set of spawn queues, and the calling of thieves to them. */
#include "spawn_queues.h"

#include "helpers.h"
#include "preemption.h"
#include "stand_ins.h"
#include "topology.h"

enum {
    QUEUES = 1024, /* with none left, a spawned task waits for its join */
    FAN_OUT = 2,   /* helpers that one call wakes; each that finds a task calls more */
};

static Deque queues[QUEUES]; /* never freed, so a late thief reads valid memory */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken[QUEUES / 64]; /* changes once for each outermost enter that spawns */
} claims;
/* Hints, so relaxed. Packed, and written only when they change, so that a thief ranks queues without touching them. */
static struct {
    atomic_schar priority, cache;
} labels[QUEUES];
Thieves thieves;

static void set_label(atomic_schar *label, int value)
{
    if (PEEK(label) != value)
        POKE(label, value);
}

void spawn_queue_note_priority(Deque *queue, int priority)
{
    set_label(&labels[queue - queues].priority, priority);
}

int spawn_queue_priority(const Deque *queue)
{
    return PEEK(&labels[queue - queues].priority);
}

static Deque *labelled(size_t index, int priority)
{
    if (permits_are_prioritised()) {
        set_label(&labels[index].priority, priority);
        thieves_request(priority);
    }
    if (topology.divides[SAME_CACHE])
        set_label(&labels[index].cache, current_cache());
    return &queues[index];
}

Deque *spawn_queue_take(int priority)
{
    for (int word = 0; word < QUEUES / 64; word++)
        for (uint64_t taken = PEEK(&claims.taken[word]); ~taken;) {
            int bit = __builtin_ctzll(~taken);
            /* Pairs with spawn_queue_release. */
            if (atomic_compare_exchange_weak(&claims.taken[word], &taken, taken | (uint64_t)1 << bit))
                return labelled(word * 64 + bit, priority);
        }
    return NULL;
}

void spawn_queue_release(Deque *queue)
{
    size_t index = queue - queues;
    atomic_fetch_and(&claims.taken[index / 64], ~((uint64_t)1 << index % 64)); /* pairs with spawn_queue_take */
}

static int rank(int priority, bool is_near, bool is_past_start)
{
    return 4 * priority + 2 * is_near + is_past_start;
}

Deque *spawn_queue_with_work(const Deque *own, int least_priority)
{
    size_t start = own ? own - queues : 0;
    bool prioritised = permits_are_prioritised(), divided = topology.divides[SAME_CACHE];
    int cache = current_cache(), to_beat = rank(least_priority, false, false) - 1;
    Deque *best = NULL;
    for (int word = 0; word < QUEUES / 64; word++)
        for (uint64_t taken = PEEK(&claims.taken[word]); taken; taken &= taken - 1) { /* a hint, which a steal confirms */
            size_t index = word * 64 + __builtin_ctzll(taken);
            int its_rank = rank(prioritised ? PEEK(&labels[index].priority) : PRIORITY_NORMAL,
                                !divided || PEEK(&labels[index].cache) == cache, index >= start);
            if (its_rank <= to_beat || !deque_has_items(&queues[index]))
                continue;
            best = &queues[index];
            to_beat = its_rank;
            if (its_rank == rank(prioritised ? PRIORITY_HIGH : PRIORITY_NORMAL, true, true))
                return best;
        }
    return best;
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

static bool only_low_tasks_wait(void)
{
    Deque *best = permits_are_prioritised() ? spawn_queue_with_work(NULL, PRIORITY_LOW) : NULL;
    return best && spawn_queue_priority(best) == PRIORITY_LOW;
}

__attribute__((noinline)) void thieves_call(void)
{
    if (atomic_exchange_explicit(&thieves.called, true, RELAXED))
        return;
    if ((only_low_tasks_wait() || !helpers_recruit(FAN_OUT)) && !stand_in_recruit())
        thieves_call_answered();
}

void thieves_call_if_needed(void)
{
    if (thieves_can_be_called() && spawn_queue_with_work(NULL, PRIORITY_LOW))
        thieves_call();
}

void thieves_request(int priority)
{
    if (!permits_are_spare())
        helpers_request(priority, FAN_OUT);
}

void thieves_call_answered(void)
{
    if (PEEK(&thieves.called))
        POKE(&thieves.called, false);
}
