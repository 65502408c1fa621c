/* A worker's thread follows the priority in its record for life, so another thread can raise it in mid-run. */
#include "precedence.h"

#include "permits.h"

enum { MOST_EXTRA_PER_SEAT = 2 }; /* one for each priority that can be outranked */

static void note_priority(int priority)
{
    if (priority != PRIORITY_NORMAL && !permits_are_prioritised())
        POKE(&permits.prioritised, true);
}

static void raise_to(atomic_int *word, int least)
{
    int seen = atomic_load(word);
    while (seen < least && !atomic_compare_exchange_strong(word, &seen, least)) {}
}

/* A lender writes `lent` and then raises `priority`; the worker writes `priority` and then reads `lent`. So whichever
 * comes first, the loan holds. */
void worker_lend_priority(Worker *worker, int priority)
{
    note_priority(priority);
    raise_to(&worker->lent, priority);
    raise_to(&worker->priority, priority);
}

void worker_set_priority(Worker *worker, int priority)
{
    note_priority(priority);
    if (priority == PRIORITY_LOW)
        pool_note_priorities(worker->pool);
    if (priority != PEEK(&worker->priority)) {
        atomic_store(&worker->priority, priority);
        raise_to(&worker->priority, atomic_load(&worker->lent));
    }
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
