/* The scenarios of pools of workers, and of their deque. */
#include "harness.h"

#include "brackets.h"
#include "latch.h"
#include "pool.h"

/* deque: every item is taken once, while the ring grows and the owner and thieves fight over the last item. */

enum { ITEMS = 200000 };
static Deque deque;
static int taken[ITEMS];
static atomic_bool all_pushed;

static void take(int *item)
{
    if (item)
        CHECK(++*item == 2);
}

static void *deque_thread(void *index)
{
    if (index) {
        while (!atomic_load(&all_pushed) || deque_has_items(&deque))
            take(deque_steal(&deque));
        return NULL;
    }
    unsigned seed = 1;
    for (int pushed = 0; pushed < ITEMS;) {
        for (int burst = rand_r(&seed) % 5000 ? 1 + rand_r(&seed) % 3 : 3000; burst-- && pushed < ITEMS; pushed++) {
            taken[pushed] = 1;
            CHECK(deque_push(&deque, &taken[pushed]));
        }
        for (int pops = rand_r(&seed) % 5; pops--;)
            take(deque_pop(&deque));
    }
    atomic_store(&all_pushed, true);
    return NULL;
}

static void test_deque(void)
{
    on_threads(4, deque_thread);
    for (int i = 0; i < ITEMS; i++)
        CHECK(taken[i] == 2);
    deque_destroy(&deque);
}

/* The host of these scenarios' pools. */

typedef struct Task {
    void (*run)(struct Task *);
    int input, output;
    Latch done;
} Task;

static Pool *pool;

static void serve(Worker *worker)
{
    while (worker_await_tasks(worker))
        for (Task *task; (task = worker_next_task(worker));) {
            task->run(task);
            latch_count_down(&task->done, 1);
        }
}

static void spawn(Task *task, void (*run)(Task *), int input)
{
    task->run = run;
    task->input = input;
    latch_reset(&task->done, 1);
    CHECK(pool_submit(pool, task));
}

static int await(Task *task)
{
    thread_wait_begin();
    while (!latch_sleep(&task->done, FOREVER)) {}
    thread_wait_end();
    return task->output;
}

static void with_pool(int size, int threads, void *(*main)(void *))
{
    CHECK((pool = pool_create(size, serve)));
    on_threads(threads, main);
    pool_abandon(pool);
    while (workers_alive())
        usleep(100);
}

/* tasks: trees of waiting tasks, whose leaves run loops. */

static void fib(Task *task)
{
    if (task->input < 2) {
        unsigned seed = clock_now();
        checked_loop(&seed, 0);
        task->output = task->input;
        return;
    }
    Task left, right;
    spawn(&left, fib, task->input - 1);
    spawn(&right, fib, task->input - 2);
    task->output = await(&left) + await(&right);
}

static void *fib_thread(void *unused)
{
    Task task;
    do {
        spawn(&task, fib, 7);
        CHECK(await(&task) == 13);
    } while (time_remains());
    return NULL;
}

static void test_tasks(void)
{
    with_pool(api->num_lanes(), 3, fib_thread);
}

/* ranked: tasks of every priority, each queued twice, whose workers are lent to and change priority as they run. */

typedef struct {
    Task task;
    atomic_int entries, runs;
} Ranked;

static int any_priority(unsigned *seed) { return PRIORITY_LOW + rand_r(seed) % 3; }

static void run_ranked(Task *task)
{
    unsigned seed = task->input;
    int outer = thread_swap_priority(any_priority(&seed));
    if (atomic_fetch_sub(&((Ranked *)task)->entries, 1) == 2 && ADD(&((Ranked *)task)->runs, 1) && seed % 8 == 0)
        checked_loop(&seed, 0);
    thread_swap_priority(outer);
}

static void *queue_twice_thread(void *index)
{
    enum { TASKS = 40 };
    unsigned seed = (uintptr_t)index;
    do {
        Ranked tasks[TASKS] = {0};
        for (Ranked *each = tasks; each < tasks + TASKS; each++) {
            each->task = (Task){run_ranked, rand_r(&seed)};
            POKE(&each->entries, 2);
            latch_reset(&each->task.done, 2);
            CHECK(pool_inject(pool, each, any_priority(&seed)) && pool_hurry(pool, each, any_priority(&seed)));
            int priority = rand_r(&seed) % 2 ? PRIORITY_HIGH : PRIORITY_LOW;
            void *newest = pool_take_back(pool, priority);
            CHECK(!newest || pool_inject(pool, newest, priority));
            if (pool_first_worker(pool))
                worker_lend_priority(pool_first_worker(pool), any_priority(&seed));
        }
        for (Ranked *each = tasks; each < tasks + TASKS; each++) {
            await(&each->task);
            CHECK(PEEK(&each->runs) == 1 && PEEK(&each->entries) == 0);
        }
    } while (time_remains());
    return NULL;
}

static void test_ranked(void)
{
    with_pool(api->num_lanes(), 3, queue_twice_thread);
}

/* wakeups: one task at a time, arriving at every point of a worker's way to sleep. A missed wake-up hangs. */

static void echo(Task *task) { task->output = task->input; }

static void *ping_thread(void *index)
{
    unsigned seed = (intptr_t)index;
    Task task;
    for (int i = 0; time_remains(); i++) {
        spawn(&task, echo, i);
        latch_spin(&task.done, 100 * MICROSECOND);
        CHECK(await(&task) == i);
        compute_for(rand_r(&seed) % (i % 2 ? 70 * MICROSECOND : MICROSECOND));
    }
    return NULL;
}

static void test_wakeups(void)
{
    for (int round = 0; round < 4; round++) {
        end_of_run = clock_now() + run_length / 2;
        with_pool(round % 2 ? api->num_lanes() : 1, 1 + round / 2, ping_thread);
    }
}

/* spares: more tasks than seats meet at a barrier, without declaring that they block. */

enum { PARTIES = 8 };
static pthread_barrier_t barrier;

static void meet(Task *task) { pthread_barrier_wait(&barrier); }

static void *barrier_thread(void *unused)
{
    Task tasks[PARTIES];
    for (int i = 0; i < PARTIES; i++)
        spawn(&tasks[i], meet, 0);
    for (int i = 0; i < PARTIES; i++)
        await(&tasks[i]);
    return NULL;
}

static void test_spares(void)
{
    pthread_barrier_init(&barrier, NULL, PARTIES);
    with_pool(2, 1, barrier_thread);
}

const Scenario task_pools_scenarios[] = {
    {"deque", test_deque},
    {"tasks", test_tasks},
    {"ranked", test_ranked},
    {"wakeups", test_wakeups},
    {"spares", test_spares},
    {NULL},
};
