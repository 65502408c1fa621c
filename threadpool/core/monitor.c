/* How the monitor tells a blocked worker from a busy one, by its CPU clock.
 *
 * A thread that waits for the GIL must not count as blocked, or Python tasks would breed threads. Such a thread wakes
 * every 5 ms to ask for the GIL, so its clock creeps, while a blocked thread's clock stands still. */
#include "monitor.h"

#define TICK (4 * MILLISECOND)
#define STILL_FOR (12 * MILLISECOND)
/* A task that polls in a sleeping loop creeps too. It is known by using under 1/POLLING_SHARE of a core for long
 * enough that it would have had the GIL many times. */
#define WINDOW_PER_SEAT (100 * MILLISECOND)
enum { POLLING_SHARE = 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `pools`; taken before any pool's lock */
static Pool *pools;

static struct {
    _Alignas(CACHE_LINE) atomic_uint alerted;
    atomic_bool started; /* relaxed: only elects the starter */
} monitor;

static bool is_blocked(Worker *worker, Nanos now)
{
    Sighting *seen = &worker->sighting;
    if (!PEEK(&worker->seated) || !PEEK(&worker->in_task) || PEEK(&worker->excused)) {
        seen->progress = -1;
        return false;
    }
    int64_t progress = PEEK(&worker->progress);
    Nanos cpu = probe_cpu_time(worker->probe);
    if (progress != seen->progress) {
        *seen = (Sighting){progress, cpu, now, cpu, now};
        return false;
    }
    if (cpu != seen->cpu) {
        seen->cpu = cpu;
        seen->cpu_moved = now;
    }
    bool starved = false;
    if (now - seen->window >= WINDOW_PER_SEAT * (worker->pool->size + (Nanos)1)) {
        starved = (cpu - seen->window_cpu) * POLLING_SHARE < now - seen->window;
        seen->window_cpu = cpu;
        seen->window = now;
    }
    return (starved || now - seen->cpu_moved >= STILL_FOR) && !probe_is_runnable(worker->probe);
}

/* Returns whether any pool has tasks that wait. */
static bool inspect_pools(void)
{
    bool waiting = false;
    pthread_mutex_lock(&lock);
    for (Pool *pool = pools; pool; pool = pool->next) {
        if (!pool_has_tasks(pool))
            continue;
        waiting = true;
        pthread_mutex_lock(&pool->lock);
        Nanos now = clock_now();
        for (Worker *worker = pool_first_worker(pool); worker; worker = worker_after(worker))
            if (is_blocked(worker, now))
                worker_unseat(worker);
        pthread_mutex_unlock(&pool->lock);
        pool_notify(pool); /* also retries a thread that could not be started */
    }
    pthread_mutex_unlock(&lock);
    return waiting;
}

static void *monitor_main(void *unused)
{
    thread_set_name("monitor", 0);
    for (;;) {
        futex_wait(&monitor.alerted, 1, TICK);
        if (inspect_pools())
            continue;
        /* Announce, recheck, commit: pairs with monitor_alert, which follows a push. */
        atomic_store(&monitor.alerted, 0);
        if (inspect_pools())
            atomic_store(&monitor.alerted, 1);
        while (!atomic_load(&monitor.alerted))
            futex_wait(&monitor.alerted, 0, FOREVER);
    }
    return unused;
}

void monitor_alert(void)
{
    if (!atomic_load(&monitor.alerted) && !atomic_exchange(&monitor.alerted, 1)) /* pairs with monitor_main */
        futex_wake(&monitor.alerted);
    if (!PEEK(&monitor.started) && !atomic_exchange_explicit(&monitor.started, true, RELAXED))
        POKE(&monitor.started, thread_spawn(monitor_main, NULL, false));
}

void monitor_add(Pool *pool)
{
    pthread_mutex_lock(&lock);
    pool->next = pools;
    pools = pool;
    pthread_mutex_unlock(&lock);
}

void monitor_remove(Pool *pool)
{
    pthread_mutex_lock(&lock);
    Pool **link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    pthread_mutex_unlock(&lock);
}

void monitor_before_fork(void)
{
    pthread_mutex_lock(&lock);
}

void monitor_after_fork(bool in_child)
{
    if (in_child) {
        memset(&monitor, 0, sizeof monitor);
        for (Pool *pool = pools; pool; pool = pool->next)
            pool_after_fork(pool);
    }
    pthread_mutex_unlock(&lock);
}
