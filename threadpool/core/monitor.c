/* The monitor's thread, its sleep, and the list of pools that it goes through. */
#include "monitor.h"

#define TICK (4 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `pools`; taken before any pool's lock */
static Pool *pools;
static bool (*inspect)(Pool *);

static struct {
    _Alignas(CACHE_LINE) atomic_uint alerted;
    atomic_bool started; /* relaxed: only elects the starter */
} monitor;

/* Returns whether any pool has tasks that wait. */
static bool inspect_pools(void)
{
    bool waiting = false;
    pthread_mutex_lock(&lock);
    for (Pool *pool = pools; pool; pool = pool->next)
        waiting |= inspect(pool);
    pthread_mutex_unlock(&lock);
    return waiting;
}

static void *monitor_main(void *unused)
{
    thread_set_up("monitor", 0);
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

void monitor_init(bool (*inspect_pool)(Pool *))
{
    inspect = inspect_pool;
}

void monitor_alert(void)
{
    if (!atomic_load(&monitor.alerted) && !atomic_exchange(&monitor.alerted, 1)) /* pairs with monitor_main */
        futex_wake(&monitor.alerted);
    if (!PEEK(&monitor.started) && !atomic_exchange_explicit(&monitor.started, true, RELAXED))
        POKE(&monitor.started, thread_start(monitor_main, NULL, false));
}

bool monitor_has_started(void)
{
    return PEEK(&monitor.started);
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

void monitor_after_fork_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

void monitor_after_fork_in_child(void (*renew)(Pool *))
{
    memset(&monitor, 0, sizeof monitor);
    for (Pool *pool = pools; pool; pool = pool->next)
        renew(pool);
    pthread_mutex_unlock(&lock);
}
