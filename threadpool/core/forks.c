/* How a fork is queued, taken back by its join, or stolen and awaited.
 *
 * A fork lives in its spawner's memory, and is on exactly one deque until someone takes it. Its join runs it if nobody
 * else has, so a missed wake-up here costs speed and nothing else. */
#include "forks.h"

#include "deque.h"
#include "helpers.h"
#include "permits.h"
#include "stand_ins.h"
#include "trace.h"

#define JOIN_SPIN (100 * MICROSECOND)

enum {
    QUEUES = 1024, /* with none left, a fork waits for its join */
    FAN_OUT = 2,
};

struct ForkQueue {
    Deque deque;
};

typedef struct __attribute__((may_alias)) Fork {
    oarlock_task_fn fn;
    void *arg;
    Latch unfinished;           /* used only once it is stolen */
    _Atomic(ForkQueue *) thief; /* where its own forks go, once it is stolen */
    /* Only its spawner touches these. */
    ForkQueue *queue;
    int64_t position;
    struct Fork *newer;
} Fork;

_Static_assert(sizeof(Fork) <= sizeof(oarlock_task), "a fork must fit the caller's storage");

/* Never freed, so a late thief reads valid memory. */
static ForkQueue queues[QUEUES];
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken[QUEUES / 64]; /* changes once for each outermost enter that spawns */
    /* Thieves are on their way. Without this, every spawn would wake another. A hint, so relaxed. */
    _Alignas(CACHE_LINE) atomic_bool calling;
} forks;

static ForkQueue *queue_take(void)
{
    for (int word = 0; word < QUEUES / 64; word++)
        for (uint64_t taken = PEEK(&forks.taken[word]); ~taken;) {
            int bit = __builtin_ctzll(~taken);
            /* Pairs with fork_queue_release. */
            if (atomic_compare_exchange_weak(&forks.taken[word], &taken, taken | (uint64_t)1 << bit))
                return &queues[word * 64 + bit];
        }
    return NULL;
}

void fork_queue_release(ForkQueue *queue)
{
    size_t index = queue - queues;
    atomic_fetch_and(&forks.taken[index / 64], ~((uint64_t)1 << index % 64)); /* pairs with queue_take */
}

static inline ForkQueue *queue_of(Thread *self)
{
    return UNLIKELY(!self->forks) ? self->forks = queue_take() : self->forks;
}

/* The first queue from `start` on, going round, that seems to hold a fork. */
static ForkQueue *queue_with_work(size_t start)
{
    ForkQueue *before_start = NULL;
    for (int word = 0; word < QUEUES / 64; word++)
        for (uint64_t taken = PEEK(&forks.taken[word]); taken; taken &= taken - 1) { /* a hint, which a steal confirms */
            size_t index = word * 64 + __builtin_ctzll(taken);
            if ((index < start && before_start) || !deque_has_items(&queues[index].deque))
                continue;
            if (index >= start)
                return &queues[index];
            before_start = &queues[index];
        }
    return before_start;
}

void forks_reset(void)
{
    /* Their rings are leaked: a thread that is now gone may have left them half changed. */
    for (size_t index = 0; index < QUEUES; index++)
        if (PEEK(&forks.taken[index / 64]) >> index % 64 & 1)
            memset(&queues[index], 0, sizeof *queues);
    memset(&forks, 0, sizeof forks);
}

/* Calling thieves. */

static inline bool thieves_can_be_called(void)
{
    return UNLIKELY(permits_are_spare()) && !PEEK(&forks.calling);
}

static __attribute__((noinline)) void call_thieves(void)
{
    if (!atomic_exchange_explicit(&forks.calling, true, RELAXED) && !helpers_recruit(FAN_OUT) && !stand_in_recruit())
        forks_call_answered();
}

void forks_advertise(void)
{
    if (thieves_can_be_called() && queue_with_work(0))
        call_thieves();
}

void forks_call_answered(void)
{
    if (PEEK(&forks.calling))
        POKE(&forks.calling, false);
}

/* The thief's side. Its own queue is empty, so all that appears there until the fork ends descends from the fork. */

static void run_stolen(Fork *fork, Thread *self)
{
    atomic_store_explicit(&fork->thief, queue_of(self), RELEASE); /* pairs with steal_descendant */
    if (self->helper_lane && self->counters) {
        count(&self->counters->steals, 1);
        count(&self->counters->tasks, 1);
    }
    forks_advertise();
    trace_mark(TRACE_STEAL, "native task");
    Nanos start = trace_begin();
    fork->fn(fork->arg);
    trace_end(start, TRACE_TASK, "native task");
    latch_count_down(&fork->unfinished, 1);
}

bool forks_help(Thread *self)
{
    ForkQueue *victim = queue_with_work(self->forks ? self->forks - queues : 0); /* thieves start at different places */
    Fork *fork = victim ? deque_steal(&victim->deque) : NULL;
    if (!fork)
        return false;
    forks_call_answered();
    if (self->counters)
        busy_begin(self->counters, clock_now());
    run_stolen(fork, self);
    return true;
}

/* The spawner's side. */

void fork_spawn(oarlock_task *task, oarlock_task_fn fn, void *arg)
{
    Thread *self = &this_thread;
    ForkQueue *queue = UNLIKELY(!self->has_permit) ? NULL : queue_of(self);
    Fork *fork = (Fork *)task;
    fork->fn = fn;
    fork->arg = arg;
    fork->queue = queue;
    if (UNLIKELY(!queue))
        return;
    latch_reset(&fork->unfinished, 1);
    POKE(&fork->thief, NULL);
    fork->position = deque_end(&queue->deque);
    if (UNLIKELY(!deque_offer(&queue->deque, fork)))
        fork->queue = NULL;
    else if (thieves_can_be_called())
        call_thieves();
}

/* Takes back a fork that is not the newest. False if it has been stolen. */
static bool withdraw(Fork *fork)
{
    Deque *deque = &fork->queue->deque;
    if (deque_claim(deque, fork->position))
        return true;
    if (PEEK(&deque->top) > fork->position) /* if this is stale, the pops below find out */
        return false;
    Fork *set_aside = NULL, *popped;
    while ((popped = deque_pop(deque)) && popped != fork) {
        popped->newer = set_aside;
        set_aside = popped;
    }
    for (Fork *next; (next = set_aside); deque_offer(deque, next)) { /* cannot fail: their slots are still there */
        set_aside = next->newer;
        next->position = deque_end(deque);
    }
    return popped;
}

/* A fork that the awaited one cannot finish without. Running it on this stack adds no dependency to the wait. */
static Fork *steal_descendant(Fork *awaited)
{
    ForkQueue *thief = atomic_load_explicit(&awaited->thief, ACQUIRE); /* pairs with run_stolen */
    int64_t position;
    Fork *fork = thief ? deque_peek(&thief->deque, &position) : NULL;
    /* The thief opens the latch before it pushes anything unrelated, so the latch is read after the peek. */
    return fork && !latch_is_open(&awaited->unfinished) && deque_claim(&thief->deque, position) ? fork : NULL;
}

static void await_stolen(Fork *fork, Thread *self)
{
    for (Nanos give_up = clock_now() + JOIN_SPIN; self->has_permit && !permits_are_wanted() && clock_now() < give_up;) {
        if (latch_is_open(&fork->unfinished))
            return;
        if (deque_has_items(&fork->queue->deque)) { /* later forks are not ours to run, and can use this core */
            if (latch_spin(&fork->unfinished, JOIN_SPIN / 16))
                return;
            break;
        }
        Fork *descendant = steal_descendant(fork);
        if (descendant) {
            run_stolen(descendant, self);
            give_up = clock_now() + JOIN_SPIN;
        } else if (latch_spin(&fork->unfinished, 0)) {
            return;
        }
    }
    if (latch_is_open(&fork->unfinished))
        return;
    thread_wait_begin();
    while (!latch_sleep(&fork->unfinished, FOREVER)) {}
    thread_wait_end();
}

static __attribute__((noinline)) void join_slowly(Fork *fork)
{
    if (fork->queue && !withdraw(fork)) {
        await_stolen(fork, &this_thread);
        return;
    }
    thread_enter();
    forks_advertise();
    fork->fn(fork->arg);
    thread_leave();
}

void fork_join(oarlock_task *task)
{
    Fork *fork = (Fork *)task;
    Deque *deque = (Deque *)fork->queue;
    if (UNLIKELY(!deque || fork->position != deque_end(deque) - 1 || !deque_pop(deque))) {
        join_slowly(fork);
        return;
    }
    if (thieves_can_be_called()) /* a core may have come free since the spawns */
        forks_advertise();
    fork->fn(fork->arg);
}
