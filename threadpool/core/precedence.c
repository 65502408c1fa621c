/* A worker's thread follows the priority in its record for life, so another thread can raise it in mid-run. */
#include "precedence.h"

#include "thread.h"

enum { MOST_EXTRA_PER_SEAT = 2 }; /* one for each priority that can be outranked */

/* What other threads follow. These last for ever, so greenlets that put them back out of order leave none dangling. */
static const _Atomic int fixed[] = {PRIORITY_LOW, PRIORITY_NORMAL, PRIORITY_HIGH};

static void raise_to(atomic_int *word, int least)
{
    int seen = atomic_load(word);
    while (seen < least && !atomic_compare_exchange_strong(word, &seen, least)) {}
}

/* A lender writes `lent` and then raises `priority`; the worker writes `priority` and then reads `lent`. So whichever
 * comes first, the loan holds. */
void worker_lend_priority(Worker *worker, int priority)
{
    raise_to(&worker->lent, priority);
    raise_to(&worker->priority, priority);
}

int thread_swap_priority(int priority)
{
    Worker *worker = this_thread.worker;
    int before = priority_at(this_thread.priority);
    if (!worker) {
        this_thread.priority = &fixed[priority - PRIORITY_LOW];
    } else if (priority != before) {
        if (priority == PRIORITY_LOW)
            pool_note_priorities(worker->pool);
        atomic_store(&worker->priority, priority);
        raise_to(&worker->priority, atomic_load(&worker->lent));
    }
    return before;
}

int pool_highest_queued(Pool *pool)
{
    if (pool_has_high_tasks(pool))
        return PRIORITY_HIGH;
    return pool_has_normal_tasks(pool) ? PRIORITY_NORMAL : PRIORITY_LOW;
}

int pool_count_extra_seats(Pool *pool, const Worker *asker)
{
    int highest = pool_highest_queued(pool), extra = 0;
    for (Worker *worker = pool_first_worker(pool); worker; worker = worker_after(worker))
        extra += worker != asker && PEEK(&worker->priority) < highest && PEEK(&worker->seated) && PEEK(&worker->in_task);
    return extra / MOST_EXTRA_PER_SEAT < pool->size ? extra : MOST_EXTRA_PER_SEAT * pool->size;
}
