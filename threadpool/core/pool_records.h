/* What is kept about a pool and each of its workers. pool.c runs them, and inspection.c watches them. */
#ifndef OARLOCK_POOL_RECORDS_H
#define OARLOCK_POOL_RECORDS_H

#include "backoff.h"
#include "deque.h"
#include "priority.h"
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
    bool noticed;  /* keeps the warning from being repeated until the queues have emptied */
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
    atomic_uint called; /* the word that it sleeps on, set by whoever seats it to look for tasks */
    Worker *next_idle;
    Probe probe;
    Sighting sighting;
    int64_t overran; /* its `progress` when the monitor last unseated it for a long stay in native code */

    /* Its task's priority, and the least that a waiter has lent it. Apart, since other threads read them often. */
    _Alignas(CACHE_LINE) atomic_int priority, lent;

    /* Written by its own thread. The atomics are hints for the monitor, so relaxed. */
    _Alignas(CACHE_LINE) Counters counters;
    _Atomic int64_t progress; /* tasks taken */
    atomic_bool in_task, excused;
    _Atomic Nanos native_since; /* when it entered native code, or zero outside it */
    unsigned long host_id;      /* the host's name for the thread */
    _Atomic int64_t backlog;    /* for the host: the tasks that this worker has queued, less those that it has started */
    bool searching;
    atomic_int *aged_turn;      /* the count in `passes` that gave it its task, if one did */
    Backoff backoff;
    Worker *victim; /* where the last steal succeeded */
};

struct Pool {
    Deque injected; /* tasks from outside: pushed under inject_lock, and stolen in order with no lock */
    Deque hurried;  /* second entries for tasks that sleeping workers wait for; both ends are under inject_lock */
    Deque high, low;    /* as `injected`, for all the tasks of those priorities; workers' deques hold only normal ones */
    Deque hurried_high; /* as `hurried` */
    _Alignas(CACHE_LINE) atomic_int passes[2]; /* how often queued low and normal tasks have been passed over; relaxed */
    _Alignas(CACHE_LINE) pthread_mutex_t inject_lock;
    Nanos last_fair_turn; /* when an ordinary task last passed the hurried ones; these three are under inject_lock */
    unsigned fair_turns;
    Worker *fair_victim;

    _Alignas(CACHE_LINE) atomic_int searching; /* awake workers that will look at every queue before they sleep */
    atomic_int seats_taken;                    /* changed under the lock; above size while overdrawn */
    int size;
    atomic_bool staffed; /* it has a thread, and keeps one until it is closed; relaxed, as it orders nothing */
    atomic_bool has_priorities; /* set before the first push on a queue that is not normal, and never cleared */
    ServeFn serve;
    _Atomic(Worker *) workers;

    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    Worker *idle;       /* the latest sleeper first: its cache is warm, and the rest can retire */
    Worker *last;
    int threads;
    atomic_int waiters; /* threads that wait for other tasks; relaxed, as the monitor retries a refused spare */
    atomic_bool refused; /* the system refused the last thread that was asked for; a hint, so relaxed */
    bool closed, abandoned, shares_time;
    Stall stall;
    Pool *next;         /* the monitor's list */
};

/* These pair with the store in add_worker. */
static inline Worker *pool_first_worker(Pool *pool) { return atomic_load(&pool->workers); }
static inline Worker *worker_after(Worker *worker) { return atomic_load(&worker->next); }

static inline void pool_note_priorities(Pool *pool)
{
    if (!atomic_load(&pool->has_priorities))
        atomic_store(&pool->has_priorities, true); /* pairs with pool_has_tasks */
}

static inline bool pool_has_high_tasks(Pool *pool)
{
    return deque_has_items(&pool->high) || deque_has_items(&pool->hurried_high);
}

static inline bool pool_has_normal_tasks(Pool *pool)
{
    if (deque_has_items(&pool->injected))
        return true;
    for (Worker *worker = pool_first_worker(pool); worker; worker = worker_after(worker))
        if (deque_has_items(&worker->deque))
            return true;
    return false;
}

/* Tells the monitor not to take this worker for blocked. It sleeps only until other threads have computed, and a spare
 * that took its seat would have to wait for the same cores. These two accept NULL, for a thread that is no worker. */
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
