/* How a spawned task is queued, taken back by its join, or stolen and awaited.
 *
 * The task lives in its spawner's memory, and is on exactly one deque until someone takes it. Its join runs it if nobody
 * else has, so a missed wake-up here costs speed and nothing else. */
#include "spawning.h"

#include "brackets.h"
#include "spawn_queues.h"
#include "trace.h"

#define JOIN_SPIN (100 * MICROSECOND)

/* What an oarlock_task holds. */
typedef struct __attribute__((may_alias)) Spawned {
    oarlock_task_fn fn;
    void *arg;
    Latch unfinished;       /* used only once the task is stolen */
    _Atomic(Deque *) thief; /* the queue of the thread that stole it */
    /* Only its spawner touches these. */
    Deque *queue; /* NULL if it could not be queued, and so waits for its join */
    int64_t position;
    struct Spawned *newer; /* while withdraw has set it aside */
} Spawned;

_Static_assert(sizeof(Spawned) <= sizeof(oarlock_task), "a spawned task must fit the caller's storage");

static __attribute__((noinline)) Deque *take_queue(Thread *self)
{
    return self->spawn_queue = spawn_queue_take(priority_at(self->priority));
}

static inline Deque *queue_of(Thread *self)
{
    return UNLIKELY(!self->spawn_queue) ? take_queue(self) : self->spawn_queue;
}

/* The thief's side. A thread steals only while its own queue is empty, so every task that appears on that queue until
 * the stolen task ends is a descendant of the stolen task. */

static void run_stolen(Spawned *spawned, Thread *self)
{
    atomic_store_explicit(&spawned->thief, queue_of(self), RELEASE); /* pairs with steal_descendant */
    if (self->helper_lane && self->counters) {
        count(&self->counters->steals, 1);
        count(&self->counters->tasks, 1);
    }
    thieves_call_if_needed();
    trace_mark(TRACE_STEAL, "native task");
    Nanos start = trace_begin();
    spawned->fn(spawned->arg);
    trace_end(start, TRACE_TASK, "native task");
    latch_count_down(&spawned->unfinished, 1);
}

bool task_steal_and_run(Thread *self)
{
    int least_priority = PRIORITY_LOW;
    if (self->helper_lane) /* it cannot give way inside a task, so it leaves low ones to the stand-ins, who can */
        least_priority = priority_at(self->priority) == PRIORITY_HIGH ? PRIORITY_HIGH : PRIORITY_NORMAL;
    Deque *victim = spawn_queue_with_work(self->spawn_queue, least_priority);
    if (victim && permits_are_prioritised() && spawn_queue_priority(victim) < least_priority)
        return false; /* it was ranked by its last owner's priority */
    Spawned *spawned = victim ? deque_steal(victim) : NULL;
    if (!spawned)
        return false;
    thieves_call_answered();
    if (permits_are_prioritised()) {
        thread_follow_priority(fixed_priority(spawn_queue_priority(victim)));
        if (deque_has_items(victim))
            thieves_request(self->counted_priority);
    }
    if (self->counters)
        busy_begin(self->counters, clock_now());
    run_stolen(spawned, self);
    return true;
}

/* The spawner's side. */

void task_spawn(oarlock_task *task, oarlock_task_fn fn, void *arg)
{
    Spawned *spawned = (Spawned *)task;
    spawned->fn = fn;
    spawned->arg = arg;
    Thread *self = &this_thread;
    Deque *queue = spawned->queue = UNLIKELY(!self->has_permit) ? NULL : queue_of(self);
    if (UNLIKELY(!queue))
        return;
    latch_reset(&spawned->unfinished, 1);
    POKE(&spawned->thief, NULL);
    spawned->position = deque_end(queue);
    if (UNLIKELY(!deque_offer(queue, spawned)))
        spawned->queue = NULL;
    else if (thieves_can_be_called())
        thieves_call();
}

/* Takes back a task that is not the newest on its queue. False if it has been stolen. */
static bool withdraw(Spawned *spawned)
{
    Deque *deque = spawned->queue;
    if (deque_claim(deque, spawned->position))
        return true;
    if (PEEK(&deque->top) > spawned->position) /* if this is stale, the pops below find out */
        return false;
    Spawned *set_aside = NULL, *popped;
    while ((popped = deque_pop(deque)) && popped != spawned) {
        popped->newer = set_aside;
        set_aside = popped;
    }
    for (Spawned *next; (next = set_aside); deque_offer(deque, next)) { /* cannot fail: the ring held them before */
        set_aside = next->newer;
        next->position = deque_end(deque);
    }
    return popped;
}

/* Steals a task that the awaited one cannot finish without, so running it on this stack cannot delay the join. */
static Spawned *steal_descendant(Spawned *awaited)
{
    Deque *thief = atomic_load_explicit(&awaited->thief, ACQUIRE); /* pairs with run_stolen */
    int64_t position;
    Spawned *spawned = thief ? deque_peek(thief, &position) : NULL;
    /* The thief opens the latch before it pushes anything unrelated, so the latch is read after the peek. */
    return spawned && !latch_is_open(&awaited->unfinished) && deque_claim(thief, position) ? spawned : NULL;
}

static void await_stolen(Spawned *spawned, Thread *self)
{
    Nanos give_up = clock_now() + JOIN_SPIN;
    while (self->has_permit && permits_owed(priority_at(self->priority)) <= 0 && clock_now() < give_up) {
        if (latch_is_open(&spawned->unfinished))
            return;
        if (deque_has_items(spawned->queue)) { /* this join may not run later tasks, so it parks for one who may */
            if (latch_spin(&spawned->unfinished, JOIN_SPIN / 16))
                return;
            break;
        }
        Spawned *descendant = steal_descendant(spawned);
        if (descendant) {
            run_stolen(descendant, self);
            give_up = clock_now() + JOIN_SPIN;
        } else if (latch_spin(&spawned->unfinished, 0)) {
            return;
        }
    }
    if (latch_is_open(&spawned->unfinished))
        return;
    thread_wait_begin();
    while (!latch_sleep(&spawned->unfinished, FOREVER)) {}
    thread_wait_end();
}

static __attribute__((noinline)) void join_slowly(Spawned *spawned)
{
    if (spawned->queue && !withdraw(spawned)) {
        await_stolen(spawned, &this_thread);
        return;
    }
    thread_enter();
    thieves_call_if_needed();
    spawned->fn(spawned->arg);
    thread_leave();
}

void task_join(oarlock_task *task)
{
    Spawned *spawned = (Spawned *)task;
    Deque *deque = spawned->queue;
    if (UNLIKELY(!deque || spawned->position != deque_end(deque) - 1 || !deque_pop(deque))) {
        join_slowly(spawned);
        return;
    }
    if (thieves_can_be_called()) /* a core may have come free since the spawns */
        thieves_call_if_needed();
    spawned->fn(spawned->arg);
}
