/* A pool's queues, seats and threads, and the sleep protocol, which docs/internals/scheduler.md argues.
 * task_choice.h says which task a worker takes.
 *
 * In short: whoever makes a task available then reads `searching` and `seats_taken`; whoever lowers either then reads
 * every queue. All of these are sequentially consistent, so one of the two sees the other. */
#include "pool.h"

#include "monitor.h"
#include "permits.h"
#include "task_choice.h"
#include "thread.h"

/* Longer than a wake-up, or two threads that have once slept never catch each other awake again. On a virtual EPYC
 * (Zen 4) that takes 50 to 60 us, and a round trip stuck at 100 us with a spin of 50. */
#define SPIN (150 * MICROSECOND)
#define RETIRE_AFTER (2 * SECOND)

enum { MAX_SPARES = 256 };

static atomic_int all_threads;

static void *worker_main(void *arg);

static void pool_reset(Pool *pool, int size, ServeFn serve)
{
    *pool = (Pool){.size = size, .serve = serve, .closed = pool->closed, .shares_time = pool->shares_time,
                   .next = pool->next};
    pthread_mutex_init(&pool->lock, NULL);
    pthread_mutex_init(&pool->inject_lock, NULL);
}

Pool *pool_create(int size, ServeFn serve)
{
    Pool *pool = allocate_lines(sizeof *pool);
    if (pool) {
        pool_reset(pool, size, serve);
        monitor_add(pool);
    }
    return pool;
}

static void pool_free(Pool *pool)
{
    monitor_remove(pool);
    for (Worker *worker = pool_first_worker(pool), *next; worker; worker = next) {
        next = worker_after(worker);
        deque_destroy(&worker->deque);
        free(worker);
    }
    deque_destroy(&pool->injected);
    deque_destroy(&pool->hurried);
    deque_destroy(&pool->high);
    deque_destroy(&pool->low);
    deque_destroy(&pool->hurried_high);
    pthread_mutex_destroy(&pool->lock);
    pthread_mutex_destroy(&pool->inject_lock);
    free(pool);
}

void pool_after_fork(Pool *pool)
{
    /* The parent's queues and records are leaked: a thread that is now gone may have left them half changed. */
    pool_reset(pool, pool->size, pool->serve);
}

void workers_after_fork(void)
{
    POKE(&all_threads, 0);
}

int workers_alive(void)
{
    return atomic_load(&all_threads); /* pairs with worker_main */
}

static void *errand_main(void *errand)
{
    ((void (*)(void))errand)();
    atomic_fetch_sub(&all_threads, 1); /* pairs with workers_alive */
    return NULL;
}

bool workers_run_errand(void (*errand)(void))
{
    atomic_fetch_add(&all_threads, 1); /* pairs with workers_alive */
    bool started = thread_start(errand_main, (void *)errand, true);
    if (!started)
        atomic_fetch_sub(&all_threads, 1);
    return started;
}

void pool_share_time(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->shares_time = true;
    pthread_mutex_unlock(&pool->lock);
}

bool pool_take_stall(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool stalled = pool->stall.to_report;
    pool->stall.to_report = false;
    pthread_mutex_unlock(&pool->lock);
    return stalled;
}

int pool_count_threads(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    int threads = pool->threads;
    pthread_mutex_unlock(&pool->lock);
    return threads;
}

/* Seats and wake-ups. These run under the pool's lock. */

static void worker_seat(Worker *worker)
{
    if (!atomic_exchange_explicit(&worker->seated, true, RELAXED))
        atomic_fetch_add(&worker->pool->seats_taken, 1);
}

void worker_unseat(Worker *worker)
{
    if (atomic_exchange_explicit(&worker->seated, false, RELAXED))
        atomic_fetch_sub(&worker->pool->seats_taken, 1);
}

static Worker *add_worker(Pool *pool)
{
    Worker *worker = allocate_lines(sizeof *worker);
    if (!worker)
        return NULL;
    worker->pool = pool;
    worker->number = pool->last ? pool->last->number + 1 : 0;
    atomic_store(pool->last ? &pool->last->next : &pool->workers, worker); /* pairs with every walk of the list */
    return pool->last = worker;
}

/* The new thread waits for the lock before it does anything. */
static Worker *start_worker(Pool *pool)
{
    if (pool->threads - PEEK(&pool->waiters) - MAX_SPARES >= pool->size)
        return NULL;
    if (pool->abandoned && pool->threads == 0) /* the pool is being freed */
        return NULL;
    Worker *worker = pool_first_worker(pool);
    while (worker && worker->alive)
        worker = worker_after(worker);
    if (!(worker || (worker = add_worker(pool))) || !thread_start(worker_main, worker, true)) {
        POKE(&pool->refused, true);
        return NULL;
    }
    worker->alive = true;
    pool->threads++;
    atomic_fetch_add(&all_threads, 1);
    return worker;
}

/* Seats a sleeper or a new thread, as a searcher. The caller wakes it. */
static Worker *call_worker(Pool *pool)
{
    Worker *worker = pool->idle;
    if (worker)
        pool->idle = worker->next_idle;
    else if (!(worker = start_worker(pool)))
        return NULL;
    POKE(&pool->refused, false);
    worker_seat(worker);
    atomic_fetch_add(&pool->searching, 1);
    atomic_store(&worker->called, 1); /* pairs with worker_sleep */
    return worker;
}

static inline bool has_free_seat(Pool *pool)
{
    int taken = atomic_load(&pool->seats_taken);
    return taken < pool->size || taken - pool->size < pool_extra_seats(pool, NULL);
}

void pool_notify(Pool *pool)
{
    if (atomic_load(&pool->searching) > 0)
        return;
    if (has_free_seat(pool)) {
        pthread_mutex_lock(&pool->lock);
        /* By now the task may have been run and the pool shut down. With no task queued, no thread must start. */
        bool covered = atomic_load(&pool->searching) > 0 || !pool_has_tasks(pool);
        Worker *called = !covered && has_free_seat(pool) ? call_worker(pool) : NULL;
        pthread_mutex_unlock(&pool->lock);
        if (called)
            futex_wake(&called->called);
        if (called || covered)
            return;
    }
    monitor_alert();
}

static void notify_if_tasks(Pool *pool)
{
    if (pool_has_tasks(pool))
        pool_notify(pool);
}

bool pool_staff(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    bool staffed = pool->threads > 0 || call_worker(pool);
    POKE(&pool->staffed, staffed);
    pthread_mutex_unlock(&pool->lock);
    return staffed;
}

bool pool_is_starved(Pool *pool)
{
    if (PEEK(&pool->refused) || !monitor_has_started())
        notify_if_tasks(pool);
    return PEEK(&pool->refused) && PEEK(&pool->seats_taken) < pool->size;
}

static void close_locked(Pool *pool)
{
    pool->closed = true;
    while (pool->idle)
        futex_wake(&call_worker(pool)->called);
}

void pool_close(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    close_locked(pool);
    pthread_mutex_unlock(&pool->lock);
}

void pool_abandon(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    close_locked(pool);
    pool->abandoned = true;
    bool unused = pool->threads == 0;
    pthread_mutex_unlock(&pool->lock);
    if (unused)
        pool_free(pool);
}

/* Queues. */

static inline bool push_shared(Pool *pool, Deque *queue, void *task)
{
    pthread_mutex_lock(&pool->inject_lock);
    bool pushed = deque_push(queue, task);
    pthread_mutex_unlock(&pool->inject_lock);
    if (pushed)
        pool_notify(pool);
    return pushed;
}

bool pool_hurry(Pool *pool, void *task, int priority)
{
    if (priority != PRIORITY_HIGH)
        return push_shared(pool, &pool->hurried, task);
    pool_note_priorities(pool);
    return push_shared(pool, &pool->hurried_high, task);
}

bool pool_inject(Pool *pool, void *task, int priority)
{
    if (priority == PRIORITY_NORMAL)
        return push_shared(pool, &pool->injected, task);
    pool_note_priorities(pool);
    return push_shared(pool, priority == PRIORITY_HIGH ? &pool->high : &pool->low, task);
}

void *pool_take_back(Pool *pool, int priority)
{
    pthread_mutex_lock(&pool->inject_lock);
    void *task = deque_pop(priority == PRIORITY_HIGH ? &pool->high : &pool->low);
    pthread_mutex_unlock(&pool->inject_lock);
    return task;
}

bool pool_submit(Pool *pool, void *task)
{
    Worker *worker = this_thread.worker;
    if (!worker || worker->pool != pool)
        return push_shared(pool, &pool->injected, task);
    bool pushed = deque_push(&worker->deque, task);
    if (pushed)
        pool_notify(pool);
    return pushed;
}

bool pool_has_tasks(Pool *pool)
{
    if (pool_has_normal_tasks(pool) || deque_has_items(&pool->hurried))
        return true;
    return atomic_load(&pool->has_priorities) && (pool_has_high_tasks(pool) || deque_has_items(&pool->low));
}

void *pool_withdraw(Pool *pool)
{
    void *task = deque_steal(&pool->injected);
    for (Worker *worker = pool_first_worker(pool); worker && !task; worker = worker_after(worker))
        task = deque_steal(&worker->deque);
    return task || (task = deque_steal(&pool->high)) ? task : deque_steal(&pool->low);
}

/* A worker's own steps. */

static void stop_searching(Worker *worker)
{
    if (worker->searching) {
        worker->searching = false;
        atomic_fetch_sub(&worker->pool->searching, 1);
    }
}

static bool is_in_excess(Worker *worker)
{
    int excess = PEEK(&worker->pool->seats_taken) - worker->pool->size; /* a hint: worker_sleep's recheck mends an error */
    return excess > 0 && excess > pool_extra_seats(worker->pool, worker);
}

void worker_take_seat_back(Worker *worker)
{
    pthread_mutex_lock(&worker->pool->lock);
    worker_seat(worker);
    pthread_mutex_unlock(&worker->pool->lock);
}

void *worker_next_task(Worker *worker)
{
    if (this_thread.worker != worker) /* a task forked, and this is the child */
        return NULL;
    if (!PEEK(&worker->seated))
        worker_take_seat_back(worker);
    void *task = is_in_excess(worker) ? NULL : find_task(worker);
    if (task)
        count(&worker->progress, 1);
    if (task && worker->searching) {
        stop_searching(worker);
        notify_if_tasks(worker->pool); /* submitters woke nobody while this worker searched, so it does that now */
        POKE(&worker->in_task, true);
        busy_begin(&worker->counters, clock_now());
    } else if (!task && !worker->searching) {
        POKE(&worker->in_task, false);
        busy_end(&worker->counters, clock_now());
    }
    return task;
}

static bool spin_for_tasks(Worker *worker)
{
    if (!worker->searching) {
        worker->searching = true;
        atomic_fetch_add(&worker->pool->searching, 1);
    }
    if (pool_has_tasks(worker->pool))
        return true;
    if (!backoff_allows_spin(&worker->backoff))
        return false;
    bool found = false;
    for (Nanos end = clock_now() + SPIN; !found && permits_allow_spinning() && clock_now() < end; cpu_relax())
        found = pool_has_tasks(worker->pool);
    return backoff_record(&worker->backoff, found);
}

/* Takes a sleeper that nobody has called off the idle list, if the pool can do without it. */
static bool try_retire(Worker *worker)
{
    Pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    int sleepers = 0;
    Worker **own_link = NULL;
    for (Worker **link = &pool->idle; *link; link = &(*link)->next_idle, sleepers++)
        if (*link == worker)
            own_link = link;
    bool retires = own_link && (pool->closed || sleepers > pool->size);
    if (retires)
        *own_link = worker->next_idle;
    pthread_mutex_unlock(&pool->lock);
    return retires;
}

/* Returns true once called, as a seated searcher, or false if the thread should exit. */
static bool worker_sleep(Worker *worker)
{
    Pool *pool = worker->pool;

    /* Announce. */
    pthread_mutex_lock(&pool->lock);
    stop_searching(worker);
    worker_unseat(worker);
    POKE(&worker->called, 0);
    worker->next_idle = pool->idle;
    pool->idle = worker;
    Nanos retire_at = pool->closed ? 0 : pool->threads > pool->size ? clock_now() + RETIRE_AFTER : FOREVER;
    pthread_mutex_unlock(&pool->lock);

    /* Recheck. This may well call the worker itself, which is first on the list. */
    notify_if_tasks(pool);

    /* Commit. */
    while (!atomic_load(&worker->called)) { /* pairs with call_worker */
        Nanos timeout = retire_at == FOREVER ? FOREVER : retire_at - clock_now();
        if (timeout > 0)
            futex_wait(&worker->called, 0, timeout);
        else if (try_retire(worker))
            return false;
        else
            retire_at = FOREVER;
    }
    return worker->searching = true;
}

bool worker_await_tasks(Worker *worker)
{
    if (this_thread.worker != worker)
        return false;
    while (is_in_excess(worker) || !spin_for_tasks(worker))
        if (!worker_sleep(worker))
            return false;
    return true;
}

void worker_block_begin(Worker *worker)
{
    if (!PEEK(&worker->in_task)) /* the host's own code, on its way in or out */
        return;
    busy_end(&worker->counters, clock_now());
    pthread_mutex_lock(&worker->pool->lock);
    worker_unseat(worker);
    pthread_mutex_unlock(&worker->pool->lock);
    notify_if_tasks(worker->pool);
}

void worker_block_end(Worker *worker)
{
    if (!PEEK(&worker->in_task))
        return;
    worker_take_seat_back(worker);
    busy_begin(&worker->counters, clock_now());
}

static void *worker_main(void *arg)
{
    Worker *worker = arg;
    Pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    worker->probe = probe_self();
    pthread_mutex_unlock(&pool->lock);
    thread_set_up("worker", worker->number);
    worker->searching = true;
    this_thread.worker = worker;
    this_thread.counters = &worker->counters;
    this_thread.priority = &worker->priority;

    pool->serve(worker);

    if (this_thread.worker != worker)
        return NULL;
    this_thread = (Thread){0};
    pthread_mutex_lock(&pool->lock);
    worker->alive = false;
    bool was_last = --pool->threads == 0 && pool->abandoned;
    pthread_mutex_unlock(&pool->lock);
    if (was_last)
        pool_free(pool);
    atomic_fetch_sub(&all_threads, 1); /* pairs with workers_alive */
    return NULL;
}
