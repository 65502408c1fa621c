/* How the monitor tells a blocked worker from a busy one, by its CPU clock.
 *
 * A thread that waits for the GIL must not count as blocked, or Python tasks would breed threads. Such a thread wakes
 * every 5 ms to ask for the GIL, so its clock creeps, while a blocked thread's clock stands still. */
#include "inspection.h"

#include <stdio.h>

#include "pool.h"

#define STILL_FOR (12 * MILLISECOND)
/* The clock of a task that polls in a sleeping loop creeps too. Such a task counts as blocked once it has used under
 * 1/POLLING_SHARE of a core over a window so long that a thread which wanted the GIL would have had it many times. */
#define WINDOW_PER_SEAT (100 * MILLISECOND)
enum { POLLING_SHARE = 20 };

#define NATIVE_SLICE (2 * MILLISECOND)
enum { OVERRUNS_PER_SEAT = 3 }; /* a limit, since each costs a thread and a model's working memory */
#define STALLED_AFTER SECOND

static void (*report_stalls)(void);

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
    bool polls = false;
    if (now - seen->window >= WINDOW_PER_SEAT * (worker->pool->size + (Nanos)1)) {
        polls = (cpu - seen->window_cpu) * POLLING_SHARE < now - seen->window;
        seen->window_cpu = cpu;
        seen->window = now;
    }
    if (!(polls || now - seen->cpu_moved >= STILL_FOR) || probe_is_runnable(worker->probe))
        return false;
    /* On a loaded machine, it may have lacked a CPU all that time, and then had one since we read its clock. */
    return !PEEK(&worker->excused) && (polls || probe_cpu_time(worker->probe) == cpu);
}

/* Unseats workers that have had their slice in native code, so that a short task need not wait for a long one. */
static void unseat_overruns(Pool *pool, Nanos now)
{
    int room = OVERRUNS_PER_SEAT * pool->size;
    for (Worker *worker = pool_first_worker(pool); worker; worker = worker_after(worker))
        room -= !PEEK(&worker->seated) && PEEK(&worker->in_task) && worker->overran == PEEK(&worker->progress);
    for (Worker *worker = pool_first_worker(pool); worker && room > 0; worker = worker_after(worker)) {
        Nanos since = PEEK(&worker->native_since);
        if (since && now - since >= NATIVE_SLICE && PEEK(&worker->seated) && PEEK(&worker->in_task)) {
            worker->overran = PEEK(&worker->progress);
            worker_unseat(worker);
            room--;
        }
    }
}

/* Tasks are queued. If a seat stays free and nobody starts one, no thread is to be had, and the user should know. */
static void watch_for_stall(Pool *pool, Nanos now)
{
    Stall *stall = &pool->stall;
    int64_t progress = 0;
    for (Worker *worker = pool_first_worker(pool); worker; worker = worker_after(worker))
        progress += PEEK(&worker->progress);
    /* The counters change under the lock that we hold, or else are hints that the next tick mends. */
    bool unserved = PEEK(&pool->seats_taken) < pool->size && PEEK(&pool->searching) == 0;
    if (!unserved || !stall->since || progress != stall->progress) {
        stall->since = unserved ? now : 0;
        stall->progress = progress;
    } else if (now - stall->since >= STALLED_AFTER && !stall->noticed && report_stalls) {
        stall->noticed = stall->to_report = true;
        if (!pool->threads || !workers_run_errand(report_stalls))
            fputs("oarlock.threadpool: tasks are waiting, and the system refuses to start another thread\n", stderr);
    }
}

bool pool_inspect(Pool *pool)
{
    bool waiting = pool_has_tasks(pool);
    if (!waiting && !pool->stall.since && !pool->stall.noticed) /* only the monitor writes these two */
        return false;
    pthread_mutex_lock(&pool->lock);
    if (waiting) {
        Nanos now = clock_now();
        for (Worker *worker = pool_first_worker(pool); worker; worker = worker_after(worker))
            if (is_blocked(worker, now))
                worker_unseat(worker);
        if (pool->shares_time)
            unseat_overruns(pool, now);
        watch_for_stall(pool, now);
    } else {
        pool->stall.since = 0;
        pool->stall.noticed = false;
    }
    pthread_mutex_unlock(&pool->lock);
    if (waiting)
        pool_notify(pool); /* also retries a thread that could not be started */
    return waiting;
}

void monitor_on_stall(void (*report)(void))
{
    report_stalls = report;
}
