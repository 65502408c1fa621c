/* Which of a pool's queued tasks a worker takes next. It knows nothing of sleep, and changes no seat.
 *
 * Only pool.c includes it. It is a header so that find_task is compiled into worker_next_task, which runs for every task. */
#ifndef OARLOCK_TASK_CHOICE_H
#define OARLOCK_TASK_CHOICE_H

#include "precedence.h"
#include "trace.h"

#define HURRY_SLICE (10 * MILLISECOND)

enum { FAIRNESS_PERIOD = 64 }; /* once in this many tasks a worker takes an old one, so that new ones cannot starve it */

static void *steal(Worker *thief)
{
    Worker *start = thief->victim ? thief->victim : thief, *victim = start;
    do {
        void *task = deque_steal(&victim->deque);
        if (task) {
            thief->victim = victim;
            if (victim != thief) {
                count(&thief->counters.steals, 1);
                trace_mark(TRACE_STEAL, "steal");
            }
            return task;
        }
        if (!(victim = worker_after(victim)))
            victim = pool_first_worker(thief->pool);
    } while (victim != start);
    return NULL;
}

/* Under inject_lock. The oldest task of some queue: by turns the injection queue, and the next worker's; and now and
 * then the low one. */
static void *take_in_fairness(Pool *pool)
{
    unsigned turn = pool->fair_turns++;
    void *task = turn % 2 == 0 ? deque_steal(&pool->injected) : turn % AGEING_PERIOD == 1 ? deque_steal(&pool->low) : NULL;
    Worker *last = pool->fair_victim ? pool->fair_victim : pool_first_worker(pool), *victim = last;
    while (!task) {
        if (!(victim = worker_after(victim)))
            victim = pool_first_worker(pool);
        task = deque_steal(&victim->deque);
        if (victim == last)
            break;
    }
    pool->fair_victim = victim;
    return task ? task : deque_steal(&pool->injected);
}

/* Takes the newest hurried task, so that a recursion goes down one branch at a time and few of its waits are open at
 * once. Ordinary tasks get a turn too, but more rarely as the recursion deepens, since each may open another branch. */
static void *take_hurried(Pool *pool, Deque *hurried)
{
    pthread_mutex_lock(&pool->inject_lock);
    int64_t length = PEEK(&hurried->bottom) - PEEK(&hurried->top), waiters = PEEK(&pool->waiters);
    Nanos now = clock_now(), depth = 1 + (length < waiters ? length : waiters) / pool->size;
    void *task = NULL;
    if (now - pool->last_fair_turn >= HURRY_SLICE * depth * depth) {
        pool->last_fair_turn = now;
        task = hurried == &pool->hurried ? take_in_fairness(pool) : deque_steal(&pool->high);
    }
    if (!task)
        task = deque_pop(hurried);
    pthread_mutex_unlock(&pool->inject_lock);
    return task;
}

static void *take_normal(Worker *worker)
{
    Deque *injected = &worker->pool->injected;
    int64_t turn = PEEK(&worker->progress) % (2 * FAIRNESS_PERIOD);
    void *task = NULL;
    if (UNLIKELY(deque_has_items(&worker->pool->hurried))) {
        task = take_hurried(worker->pool, &worker->pool->hurried);
    } else if (turn == FAIRNESS_PERIOD - 1) {
        task = deque_steal(injected);
    } else if (turn == 2 * FAIRNESS_PERIOD - 1) {
        worker->victim = worker->victim ? worker_after(worker->victim) : pool_first_worker(worker->pool);
        task = steal(worker);
    }
    if (task || (task = deque_pop(&worker->deque)) || (task = deque_steal(injected)))
        return task;
    return steal(worker);
}

static void *take_high(Pool *pool)
{
    void *task = deque_has_items(&pool->hurried_high) ? take_hurried(pool, &pool->hurried_high) : NULL;
    return task ? task : deque_steal(&pool->high);
}

/* Counts one more pass over a priority's queued tasks, unless their turn has come. Lost counts only delay that. */
static bool has_aged(Worker *worker, int priority)
{
    atomic_int *passes = &worker->pool->passes[priority - PRIORITY_LOW];
    int passed = PEEK(passes);
    POKE(passes, passed < AGEING_PERIOD ? passed + 1 : 0);
    if (passed >= AGEING_PERIOD)
        worker->aged_turn = passes;
    return passed >= AGEING_PERIOD;
}

/* Highest first, but for ageing. A worker on an extra seat takes only the tasks that the seat is for. */
static void *take_by_priority(Worker *worker, int *priority)
{
    Pool *pool = worker->pool;
    void *task = NULL;
    worker->aged_turn = NULL;
    if (PEEK(&pool->seats_taken) > pool->size) {
        if ((*priority = pool_highest_queued(pool)) == PRIORITY_HIGH)
            return take_high(pool);
        if (*priority == PRIORITY_LOW || !pool_count_extra_seats(pool, worker))
            return NULL;
        return (task = deque_pop(&worker->deque)) || (task = deque_steal(&pool->injected)) ? task : steal(worker);
    }
    bool hurried = deque_has_items(&pool->hurried), high = pool_has_high_tasks(pool);
    /* While a recursion is being hurried, low tasks get their turns from take_in_fairness. */
    if ((high || !hurried) && deque_has_items(&pool->low) && has_aged(worker, PRIORITY_LOW) &&
        (task = deque_steal(&pool->low)))
        return *priority = PRIORITY_LOW, task;
    if (high && (hurried || pool_has_normal_tasks(pool)) && has_aged(worker, PRIORITY_NORMAL) && (task = take_normal(worker)))
        return *priority = PRIORITY_NORMAL, task;
    if (high && (task = take_high(pool)))
        return *priority = PRIORITY_HIGH, task;
    if ((task = take_normal(worker)))
        return *priority = PRIORITY_NORMAL, task;
    return *priority = PRIORITY_LOW, deque_steal(&pool->low);
}

static void *find_task(Worker *worker)
{
    int priority = PRIORITY_NORMAL;
    void *task = UNLIKELY(PEEK(&worker->pool->has_priorities)) ? take_by_priority(worker, &priority) : take_normal(worker);
    /* Relaxed, and only if they change: nobody lends to a worker until the host has said that it runs the task. */
    if (task && UNLIKELY(PEEK(&worker->priority) != priority))
        POKE(&worker->priority, priority);
    if (UNLIKELY(PEEK(&worker->lent) != PRIORITY_LOW))
        POKE(&worker->lent, PRIORITY_LOW);
    return task;
}

#endif
