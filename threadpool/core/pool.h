/* A pool of workers that steal tasks from one another. A task is any pointer: only the pool's host, the code that
 * created the pool, knows how to run it.
 *
 * A pool has `size` seats, and a worker needs one to start a task. A worker that blocks gives its seat to a spare. */
#ifndef OARLOCK_POOL_H
#define OARLOCK_POOL_H

#include "precedence.h"

/* NULL when out of memory. Threads start as tasks arrive. */
PRIVATE Pool *pool_create(int size, ServeFn serve);
/* Workers exit from now on, instead of sleeping. Tasks still run. */
PRIVATE void pool_close(Pool *pool);
/* Closes the pool, and frees it once its last thread has gone. */
PRIVATE void pool_abandon(Pool *pool);
PRIVATE int pool_count_threads(Pool *pool);
/* From now on, a task that outlasts a time slice in native code may lose its seat. Permits still limit it. */
PRIVATE void pool_share_time(Pool *pool);
/* Whether the monitor has found this pool stalled, since the last call. */
PRIVATE bool pool_take_stall(Pool *pool);

/* False when out of memory. */
PRIVATE bool pool_submit(Pool *pool, void *task);
/* The same, but at the back of its priority's queue even when a worker calls it. */
PRIVATE bool pool_inject(Pool *pool, void *task, int priority);
/* Queues a task once more, ahead of the others; only high ones pass it, unless it is high itself. The host must see that
 * only one of its entries runs it. */
PRIVATE bool pool_hurry(Pool *pool, void *task, int priority);
/* Removes the newest entry of the high or the low queue, or returns NULL. */
PRIVATE void *pool_take_back(Pool *pool, int priority);
/* Starts the pool's first thread. False if the system refuses, in which case nothing would run a task. */
PRIVATE bool pool_staff(Pool *pool);
/* Asks again for any thread that queued tasks lack, and returns whether the system refuses it. */
PRIVATE bool pool_is_starved(Pool *pool);
/* Removes some queued task, or returns NULL if there is none. */
PRIVATE void *pool_withdraw(Pool *pool);
PRIVATE bool pool_has_tasks(Pool *pool);
/* Call after making a task or a seat available: sees that a worker, or else the monitor, will come. */
PRIVATE void pool_notify(Pool *pool);

/* Spins or sleeps until some queue holds a task. False when the thread should exit instead. */
PRIVATE bool worker_await_tasks(Worker *worker);
/* NULL if no task is queued, or if the pool is over its size and this worker should give up its seat. */
PRIVATE void *worker_next_task(Worker *worker);
/* The entry that it has just taken had nothing to run. If that used a turn of the lower tasks, they get another. */
static inline void worker_skip_entry(Worker *worker)
{
    if (worker->aged_turn)
        POKE(worker->aged_turn, AGEING_PERIOD);
}
/* Give up the seat for the length of a wait, and take it back at once, even if that puts the pool over its size. */
PRIVATE void worker_block_begin(Worker *worker);
PRIVATE void worker_block_end(Worker *worker);
/* Whoever ends a worker's wait may do this for it, so that no new task starts in the time that it takes to wake. */
PRIVATE void worker_take_seat_back(Worker *worker);
/* Under the pool's lock. */
PRIVATE void worker_unseat(Worker *worker);

PRIVATE void pool_after_fork(Pool *pool);
/* Over all pools, abandoned ones included. A thread counts until it has returned from its ServeFn. */
PRIVATE int workers_alive(void);
PRIVATE void workers_after_fork(void);
/* Runs `errand` on a new thread, which workers_alive counts. Exit must not pass that count meanwhile: hold the lock of
 * a pool that has a thread, or one that exit takes first. */
PRIVATE bool workers_run_errand(void (*errand)(void));

static inline bool pool_is_staffed(Pool *pool) { return PEEK(&pool->staffed); }
/* The system has refused a thread, and no worker is running a task. */
static inline bool pool_is_at_a_standstill(Pool *pool) { return PEEK(&pool->refused) && !PEEK(&pool->seats_taken); }

static inline void pool_count_waiter(Pool *pool, int change)
{
    atomic_fetch_add_explicit(&pool->waiters, change, RELAXED);
}

#endif
