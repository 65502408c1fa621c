/* The priorities of a pool's running tasks, and the extra seats that they leave for higher ones. */
#ifndef OARLOCK_PRECEDENCE_H
#define OARLOCK_PRECEDENCE_H

#include "pool_records.h"

enum { AGEING_PERIOD = 16 }; /* a priority's queued tasks get a turn after this many higher ones */

/* For the worker itself. It stays at or above what its task has been lent. */
PRIVATE void worker_set_priority(Worker *worker, int priority);
/* From any thread: the worker's task has at least this priority until it ends. The caller keeps it from ending meanwhile. */
PRIVATE void worker_lend_priority(Worker *worker, int priority);
/* For the worker itself. These pair with worker_lend_priority. */
static inline int worker_lent_priority(Worker *worker) { return atomic_load(&worker->lent); }
static inline void worker_restore_lent_priority(Worker *worker, int lent) { atomic_store(&worker->lent, lent); }

/* Low if nothing higher is queued. */
PRIVATE int pool_highest_queued(Pool *pool);
PRIVATE int pool_count_extra_seats(Pool *pool, const Worker *asker);

/* A seat whose task is lower than one that is queued counts twice, so that the higher task need not wait for it.
 * `asker`, which may be NULL, is between tasks. This is a hint: the monitor asks again while tasks are queued. */
static inline int pool_extra_seats(Pool *pool, const Worker *asker)
{
    return UNLIKELY(PEEK(&pool->has_priorities)) ? pool_count_extra_seats(pool, asker) : 0;
}

#endif
