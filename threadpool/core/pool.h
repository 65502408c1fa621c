/* A pool of workers that steal tasks from one another. A task is any pointer: the pool's host knows how to run it.
 *
 * A pool has `size` seats, and a worker needs one to start a task. A worker that blocks gives its seat to a spare. */
#ifndef OARLOCK_POOL_H
#define OARLOCK_POOL_H

#include "backoff.h"
#include "deque.h"
#include "stats.h"

typedef struct Pool Pool;
typedef struct Worker Worker;

/* A worker's whole life:  while (worker_await_tasks(w)) while ((task = worker_next_task(w))) run(task);
 * The host takes what its tasks need (the GIL) between the two loops, so a task stays stealable until it starts. */
typedef void (*ServeFn)(Worker *worker);

/* What the monitor last saw of a worker. */
typedef struct {
    int64_t progress;
    Nanos cpu, cpu_moved;      /* its CPU time, and when that last changed */
    Nanos window_cpu, window;  /* its CPU time at the start of a longer period, and when that was */
} Sighting;

/* What the monitor last saw of a pool whose tasks had a seat but no thread. */
typedef struct {
    int64_t progress;
    Nanos since;   /* zero while there is no stall */
    bool noticed;  /* once, until the queues have emptied */
    bool to_report;
} Stall;

/* A record outlives its thread, and passes to the next one that the pool starts. */
struct Worker {
    Deque deque;

    _Alignas(CACHE_LINE) Pool *pool;
    _Atomic(Worker *) next; /* the list only grows, so thieves walk it with no lock */
    int number;

    /* Under the pool's lock. */
    _Alignas(CACHE_LINE) bool alive;
    atomic_bool seated; /* its own thread also reads this between tasks: a stale yes costs one task of excess */
    atomic_uint called;
    Worker *next_idle;
    Probe probe;
    Sighting sighting;
    int64_t overran; /* the `progress` at which it lost its seat to a time slice */

    /* Written by its own thread. The atomics are hints for the monitor, so relaxed. */
    _Alignas(CACHE_LINE) Counters counters;
    _Atomic int64_t progress; /* tasks taken */
    atomic_bool in_task, excused;
    _Atomic Nanos native_since; /* when it entered native code, or zero outside it */
    unsigned long host_id;      /* the host's name for the thread */
    bool searching;
    Backoff backoff;
    Worker *victim; /* where the last steal succeeded */
};

struct Pool {
    Deque injected; /* tasks from outside: pushed under inject_lock, and stolen in order with no lock */
    Deque hurried;  /* second entries for tasks that workers sleep for; both ends are under inject_lock */
    _Alignas(CACHE_LINE) pthread_mutex_t inject_lock;
    Nanos last_fair_turn; /* when another task last went ahead of those; these three are under inject_lock too */
    unsigned fair_turns;
    Worker *fair_victim;

    _Alignas(CACHE_LINE) atomic_int searching; /* awake workers that will look at every queue before they sleep */
    atomic_int seats_taken;                    /* changed under the lock; above size while overdrawn */
    int size;
    atomic_bool staffed; /* it has a thread, and keeps one until it is closed; relaxed, as it orders nothing */
    ServeFn serve;
    _Atomic(Worker *) workers;

    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    Worker *idle;       /* the latest sleeper first: its cache is warm, and the rest can retire */
    Worker *last;
    int threads;
    atomic_int waiters; /* threads that wait for other tasks; relaxed, as the monitor retries a refused spare */
    atomic_bool refused; /* by the system, when a worker was last called; a hint, so relaxed */
    bool closed, abandoned, shares_time;
    Stall stall;
    Pool *next;         /* the monitor's list */
};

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
/* The same, but behind the tasks from outside even when a worker calls it. */
PRIVATE bool pool_inject(Pool *pool, void *task);
/* Queues a task once more, ahead of all others. The host must see that only one of its entries runs it. */
PRIVATE bool pool_hurry(Pool *pool, void *task);
/* Starts the pool's first thread. False if the system refuses, in which case nothing would run a task. */
PRIVATE bool pool_staff(Pool *pool);
/* Asks again for any thread that queued tasks lack, and returns whether the system refuses it. */
PRIVATE bool pool_is_starved(Pool *pool);
/* Removes some queued task, or returns NULL if there is none. */
PRIVATE void *pool_withdraw(Pool *pool);
PRIVATE bool pool_has_tasks(Pool *pool);
/* Call after making a task or a seat available: sees that a worker, or else the monitor, will come. */
PRIVATE void pool_notify(Pool *pool);

PRIVATE bool worker_await_tasks(Worker *worker);
PRIVATE void *worker_next_task(Worker *worker);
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
/* Runs `errand` on a new thread, which workers_alive counts. Call it under the lock of a pool that has a thread. */
PRIVATE bool workers_run_errand(void (*errand)(void));

/* These pair with the store in add_worker. */
static inline Worker *pool_first_worker(Pool *pool) { return atomic_load(&pool->workers); }
static inline Worker *worker_after(Worker *worker) { return atomic_load(&worker->next); }

static inline bool pool_is_staffed(Pool *pool) { return PEEK(&pool->staffed); }
static inline bool pool_is_at_a_standstill(Pool *pool) { return PEEK(&pool->refused) && !PEEK(&pool->seats_taken); }

static inline void pool_count_waiter(Pool *pool, int change)
{
    atomic_fetch_add_explicit(&pool->waiters, change, RELAXED);
}

/* An excused worker sleeps until other threads have computed, so a spare in its place would only join the line. */
static inline void worker_excuse(Worker *worker, bool excused)
{
    if (worker)
        POKE(&worker->excused, excused);
}

static inline void worker_set_native(Worker *worker, Nanos since)
{
    if (worker)
        POKE(&worker->native_since, since);
}

#endif
