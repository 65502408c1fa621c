/* Drives the core with no Python, so that ThreadSanitizer can watch it.  Usage: stress PERMITS SCENARIO EFFORT
 *
 * Whatever the core claims to order is plain memory here, so that a missing order is a reported race. */
#define _GNU_SOURCE
#include <sched.h>

#include "brackets.h"
#include "latch.h"
#include "permits.h"
#include "pool.h"
#include "preemption.h"
#include "stress.h"
#include "trace.h"

static Nanos run_length = 200 * MILLISECOND, end_of_run;

static bool time_remains(void) { return clock_now() < end_of_run; }

static void compute_for(Nanos span)
{
    for (Nanos end = clock_now() + span; clock_now() < end;) {}
}

static void on_threads(int count, void *(*main)(void *))
{
    pthread_t threads[64];
    for (intptr_t i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, main, (void *)i) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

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

/* loops: items once, lanes exclusive, ranges aligned, and never more threads computing than there are permits. */

enum { MAX_ITEMS = 600 };
static atomic_int computing, helped;
static bool may_overdraw; /* or wait in the middle of a body, which `computing` does not see */
static _Thread_local int bodies_open;

typedef struct {
    size_t n, grain;
    int levels_below;
    char hits[MAX_ITEMS];
    int lane_in_use[MAX_PERMITS];
} Loop;

static void checked_loop(unsigned *seed, int levels_below);

static void checked_body(void *arg, int lane, size_t start, size_t stop)
{
    Loop *loop = arg;
    if (bodies_open++ == 0)
        CHECK(ADD(&computing, 1) <= api->num_lanes() || may_overdraw);
    CHECK(0 <= lane && lane < api->num_lanes() && loop->lane_in_use[lane]++ == 0);
    CHECK(start < stop && stop <= loop->n && start % loop->grain == 0 && (stop % loop->grain == 0 || stop == loop->n));
    (void)ADD(&helped, lane > 0);
    for (size_t i = start; i < stop; i++)
        loop->hits[i]++;
    unsigned seed = clock_now();
    if (rand_r(&seed) % 64 == 0)
        usleep(200); /* outlasts the owner's spin, and lets others run when there are more permits than cores */
    if (loop->levels_below && rand_r(&seed) % 4 == 0)
        checked_loop(&seed, loop->levels_below - 1);
    loop->lane_in_use[lane]--;
    if (--bodies_open == 0)
        (void)ADD(&computing, -1);
}

static void checked_loop(unsigned *seed, int levels_below)
{
    Loop loop = {.n = rand_r(seed) % MAX_ITEMS, .grain = 1 + rand_r(seed) % 40, .levels_below = levels_below};
    api->parallel_for(loop.n, loop.grain, checked_body, &loop);
    for (size_t i = 0; i < MAX_ITEMS; i++)
        CHECK(loop.hits[i] == (i < loop.n));
}

static void run_model(unsigned *seed)
{
    api->enter();
    for (int steps = 1 + rand_r(seed) % 20; steps--;) {
        checked_loop(seed, rand_r(seed) % 3);
        api->checkpoint();
    }
    api->leave();
}

static void *caller_thread(void *index)
{
    unsigned seed = (intptr_t)index;
    do {
        run_model(&seed);
        if (rand_r(&seed) % 4 == 0)
            usleep(rand_r(&seed) % 400);
    } while (time_remains());
    return NULL;
}

static void test_loops(void)
{
    const int crowds[] = {1, 2, 3, 50};
    for (int i = 0; i < 4; i++) {
        end_of_run = clock_now() + run_length / 2;
        do
            on_threads(crowds[i], caller_thread);
        while (api->num_lanes() > 1 && !PEEK(&helped));
    }
}

/* huge: more grains than a share can count. */

static void add_length(void *total, int lane, size_t start, size_t stop)
{
    CHECK(start % 3 == 0);
    (void)ADD((atomic_size_t *)total, stop - start);
}

static void test_huge(void)
{
    const size_t sizes[] = {(size_t)3 << 30, ((size_t)3 << 30) + 1, (size_t)1 << 45, SIZE_MAX};
    for (int i = 0; i < 4; i++) {
        atomic_size_t total = 0;
        api->parallel_for(sizes[i], 3, add_length, &total);
        CHECK(total == sizes[i]);
    }
}

/* turns: callers that never leave still all get to compute, with blocks and overdrafts among them, on their own CPUs. */

enum { CALLERS = 40 };
static atomic_int have_started;

static int sometimes(void *asked)
{
    return ++*(int *)asked % 3 == 0;
}

static void *greedy_thread(void *index)
{
    int asked = 0;
    if ((intptr_t)index % 2) /* these leave the line and come back, or overdraw */
        thread_swap_stop_check((StopCheck){sometimes, &asked});
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    api->enter();
    (void)ADD(&have_started, 1);
    for (int step = 0; PEEK(&have_started) < CALLERS || time_remains(); step++) {
        compute_for(20 * MICROSECOND);
        api->checkpoint();
        CHECK(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
        if ((intptr_t)index % 8 == 0 && step % 50 == 49) {
            api->block_begin();
            api->enter();
            api->leave();
            api->block_end();
        }
    }
    api->leave();
    return NULL;
}

static void test_turns(void)
{
    on_threads(CALLERS, greedy_thread);
}

/* spawns: random trees, joined in any order, with loops and blocks among them. No join runs an unrelated task. */

enum { MAX_CHILDREN = 5 };

typedef struct Node {
    struct Node *parent;
    unsigned seed;
    int depth, runs, size;
    pthread_t spawner;
} Node;

static _Thread_local Node *awaited; /* by the innermost join on this stack */
static atomic_int stolen;

static void grow_tree(void *arg)
{
    Node *node = arg, *outer = awaited, *ancestor = node, children[MAX_CHILDREN];
    while (ancestor && ancestor != outer)
        ancestor = ancestor->parent;
    CHECK(ancestor == outer && node->runs++ == 0 && this_thread.has_permit);
    (void)ADD(&stolen, !pthread_equal(node->spawner, pthread_self()));

    oarlock_task tasks[MAX_CHILDREN];
    int unjoined[MAX_CHILDREN], count = node->depth ? rand_r(&node->seed) % (MAX_CHILDREN + 1) : 0;
    for (int i = 0; i < count; i++) {
        children[i] = (Node){node, rand_r(&node->seed), node->depth - 1, .spawner = pthread_self()};
        api->spawn(&tasks[unjoined[i] = i], grow_tree, &children[i]);
    }
    int dice = rand_r(&node->seed) % 256;
    if (dice == 0) {
        api->block_begin();
        usleep(200);
        api->block_end();
    } else if (dice < 4) {
        atomic_size_t total = 0;
        api->parallel_for(300, 3, add_length, &total);
        CHECK(total == 300);
    } else if (dice < 8) {
        api->checkpoint();
        compute_for(30 * MICROSECOND);
    }
    node->size = 1;
    for (bool newest_first = dice % 2; count > 0; count--) {
        int pick = newest_first ? count - 1 : rand_r(&node->seed) % count, i = unjoined[pick];
        unjoined[pick] = unjoined[count - 1];
        awaited = &children[i];
        api->join(&tasks[i]);
        awaited = outer;
        CHECK(children[i].runs == 1);
        node->size += children[i].size;
    }
}

static void grow_trees(void *seed, int lane, size_t start, size_t stop)
{
    for (size_t i = start; i < stop; i++)
        grow_tree(&(Node){.seed = *(unsigned *)seed + i, .depth = 6, .spawner = pthread_self()});
}

static void *forest_thread(void *index)
{
    unsigned seed = (intptr_t)index;
    do {
        api->parallel_for(1 + rand_r(&seed) % 4 / 3, 1, grow_trees, &seed);
        if (rand_r(&seed) % 8 == 0)
            usleep(rand_r(&seed) % 400);
    } while (time_remains());
    return NULL;
}

static void test_spawns(void)
{
    const int crowds[] = {1, 2, 20};
    for (int i = 0; i < 3; i++) {
        end_of_run = clock_now() + run_length / 2;
        do
            on_threads(crowds[i], forest_thread);
        while (!PEEK(&stolen));
    }
}

/* stand_in: a join may not run a later task, so it parks, and another thread must use its core. */

typedef struct {
    atomic_bool first_began, second_ran;
    pthread_t spawner;
} Pair;

static void first_of_pair(void *arg)
{
    Pair *pair = arg;
    POKE(&pair->first_began, true);
    while (!PEEK(&pair->second_ran))
        usleep(50);
}

static void second_of_pair(void *arg)
{
    Pair *pair = arg;
    CHECK(!pthread_equal(pair->spawner, pthread_self()));
    POKE(&pair->second_ran, true);
}

static void nothing(void *unused) {}

static void test_stand_in(void)
{
    do {
        Pair pair = {.spawner = pthread_self()};
        oarlock_task first, second, nudge;
        api->enter();
        api->spawn(&first, first_of_pair, &pair);
        while (!PEEK(&pair.first_began)) { /* one spawn's call for thieves may be missed */
            usleep(50);
            api->spawn(&nudge, nothing, NULL);
            api->join(&nudge);
        }
        api->spawn(&second, second_of_pair, &pair);
        api->join(&first);
        api->join(&second);
        api->leave();
    } while (time_remains());
}

/* controls: traces open and close, and the limit moves, under spawns and loops. */

static void *control_thread(void *index)
{
    if (index)
        return forest_thread(index);
    enum { CAPACITY = 50 };
    for (unsigned seed = 1; time_remains();) {
        permits_set_limit(rand_r(&seed) % (permits.total + 2));
        TraceEvent *events = calloc(CAPACITY, sizeof *events);
        trace_open(events, CAPACITY);
        usleep(rand_r(&seed) % 2000);
        for (size_t i = 0, count = trace_close(); i < count && i < CAPACITY; i++)
            CHECK(events[i].start > 0 && events[i].name[0]);
        free(events);
    }
    permits_set_limit(permits.total);
    return NULL;
}

static void test_controls(void)
{
    on_threads(3, control_thread);
}

/* priorities: loops and spawns of every priority, which another thread keeps changing. The census comes out even. */

enum { RANKED_THREADS = 9 };
static _Atomic int priorities[RANKED_THREADS];

static void *ranked_thread(void *index)
{
    if (index) {
        thread_follow_priority(&priorities[(intptr_t)index]);
        return (intptr_t)index % 2 ? caller_thread(index) : forest_thread(index);
    }
    for (unsigned seed = 1; time_remains(); usleep(300))
        POKE(&priorities[rand_r(&seed) % RANKED_THREADS], PRIORITY_LOW + rand_r(&seed) % 3);
    return NULL;
}

static void test_priorities(void)
{
    may_overdraw = true;
    for (int threads = 3; threads <= RANKED_THREADS; threads += 3) {
        end_of_run = clock_now() + run_length / 2;
        on_threads(threads, ranked_thread);
    }
    while (permits_held())
        usleep(100);
    CHECK(!holders_below(PRIORITY_NORMAL) && !holders_below(PRIORITY_HIGH));
    CHECK(!PEEK(&permits.waiters.low) && !PEEK(&permits.waiters.high));
}

/* teams: members that wait for one another, led from outside, from loops and from other teams, among models. */

enum { MAX_MEMBERS = 5 };

typedef struct {
    int size, levels_below, parts[MAX_MEMBERS];
    pthread_t threads[MAX_MEMBERS];
    atomic_int arrived;
} Meeting;

static void hold_meeting(unsigned *seed, int levels_below);

static void attend(void *arg, int member)
{
    Meeting *meeting = arg;
    CHECK(0 <= member && member < meeting->size && meeting->parts[member]++ == 1 && this_thread.has_permit);
    meeting->threads[member] = pthread_self();
    for ((void)ADD(&meeting->arrived, 1); PEEK(&meeting->arrived) < meeting->size; usleep(20))
        api->checkpoint();
    unsigned seed = clock_now();
    atomic_size_t total = 0;
    api->parallel_for(300, 3, add_length, &total);
    CHECK(total == 300);
    if (meeting->levels_below && rand_r(&seed) % 8 == 0)
        hold_meeting(&seed, meeting->levels_below - 1);
}

static void hold_meeting(unsigned *seed, int levels_below)
{
    Meeting meeting = {1 + rand_r(seed) % MAX_MEMBERS, levels_below, {1, 1, 1, 1, 1}};
    CHECK(api->team(meeting.size, attend, &meeting) == 0 && pthread_equal(meeting.threads[0], pthread_self()));
    for (int i = 0; i < MAX_MEMBERS; i++)
        CHECK(meeting.parts[i] == 1 + (i < meeting.size));
}

static void hold_meetings(void *seed, int lane, size_t start, size_t stop)
{
    hold_meeting(&(unsigned){*(unsigned *)seed + start}, 0);
}

static void *leader_thread(void *index)
{
    unsigned seed = (intptr_t)index;
    do {
        hold_meeting(&seed, 2);
        api->parallel_for(rand_r(&seed) % 4, 1, hold_meetings, &seed);
        api->parallel_for(rand_r(&seed) % 2, 1, grow_trees, &seed);
        if (rand_r(&seed) % 4 == 0)
            usleep(rand_r(&seed) % 600);
    } while (time_remains());
    return NULL;
}

static void test_teams(void)
{
    CHECK(api->team(0, attend, NULL) == -1 && api->team(MAX_PERMITS + 1, attend, NULL) == -1);
    for (int leaders = 1; leaders <= 9; leaders *= 3) {
        end_of_run = clock_now() + run_length / 2;
        on_threads(leaders, leader_thread);
    }
    for (int i = 0; i < permits.total; i++) /* as if their holders waited for a lock of the leader's */
        permit_force();
    hold_meeting(&(unsigned){1}, 0);
    for (int i = 0; i < permits.total; i++)
        permit_release();
}

/* Pools. */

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

/* recall: with every permit held, waiters leave the line when their scope is cancelled or expires, and others stay. */

static void *wait_in_scope(void *terms)
{
    return permit_wait(&(Turn){.scope = terms, .steerable = true}, FOREVER) ? terms : NULL;
}

static void *outcome_of(pthread_t thread)
{
    void *outcome;
    CHECK(pthread_join(thread, &outcome) == 0);
    return outcome;
}

static void test_recall(void)
{
    ScopeTerms lasting = {FOREVER};
    while (permit_try()) {}
    pthread_t stays = start(wait_in_scope, &lasting);
    do {
        ScopeTerms cancelled = {FOREVER}, expiring = {clock_now() + 200 * MICROSECOND};
        pthread_t first = start(wait_in_scope, &cancelled), second = start(wait_in_scope, &expiring);
        usleep(clock_now() % 200);
        scope_cancel(&cancelled);
        permits_recall_stopped();
        CHECK(!outcome_of(first) && !outcome_of(second));
    } while (time_remains());
    permit_release();
    CHECK(outcome_of(stays) == &lasting);
    for (int i = 0; i < permits.total; i++)
        permit_release();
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

/* nearby: a permit goes to a waiter on the CPU that is being left, but the first in line is passed only for a slice. */

typedef struct {
    int cpu;
    Turn turn;
    pthread_t thread;
} Caller;

static _Atomic(Caller *) last_served;

static void pin(int cpu)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    CHECK(sched_setaffinity(0, sizeof only, &only) == 0);
}

static void *wait_on_own_cpu(void *arg)
{
    Caller *caller = arg;
    pin(caller->cpu);
    permit_wait(&caller->turn, FOREVER);
    last_served = caller;
    return NULL;
}

/* Hands on a permit from `here`, with one caller on `there` first in line and one on `here` behind it. */
static int cpu_served_first(int here, int there, Nanos due)
{
    Caller callers[] = {{there, {.due = due}}, {here, {.due = due + 1}}};
    last_served = NULL;
    for (int i = 0; i < 2; i++) {
        CHECK(pthread_create(&callers[i].thread, NULL, wait_on_own_cpu, &callers[i]) == 0);
        while (PEEK(&permits.waiting) <= i)
            usleep(100);
    }
    usleep(5000); /* more than a slice */
    CHECK(permit_is_due(0, PRIORITY_NORMAL) == (due < clock_now()));
    permit_hand_on();
    while (!last_served)
        usleep(100);
    int cpu = last_served->cpu;
    permit_hand_on();
    for (int i = 0; i < 2; i++)
        pthread_join(callers[i].thread, NULL);
    return cpu;
}

static void test_nearby(void)
{
    cpu_set_t allowed;
    int cpus[2], found = 0;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[found++] = cpu;
    CHECK(found == 2);
    cpu_set_t after;
    CHECK(move_to_cpu(cpus[1]) && sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&allowed, &after));
    pin(cpus[0]);
    CHECK(!move_to_cpu(cpus[1]) && current_cpu() == cpus[0]);
    while (permit_try()) {}
    CHECK(cpu_served_first(cpus[0], cpus[1], clock_now() + 1000 * SECOND) == cpus[0]);
    CHECK(cpu_served_first(cpus[0], cpus[1], clock_now()) == cpus[1]);
    for (int i = 0; i < permits.total; i++)
        permit_release();
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"priorities", test_priorities}, {"line_order", test_line_order}, {"giving_way", test_giving_way},
                     {"ageing", test_ageing}, {"lock_in_loop", test_lock_in_loop}, {"search_order", test_search_order},
                     {"ranked", test_ranked}, {"recall", test_recall},
                     {"low_chunks", test_low_chunks},
                     {"deque", test_deque}, {"loops", test_loops},     {"huge", test_huge},    {"turns", test_turns},
                     {"tasks", test_tasks}, {"wakeups", test_wakeups}, {"spares", test_spares}, {"spawns", test_spawns},
                     {"teams", test_teams},
                     {"stand_in", test_stand_in}, {"controls", test_controls}, {"nearby", test_nearby}};
    CHECK(argc == 4 && scheduler_init(atoi(argv[1])));
    run_length *= atoi(argv[3]);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[2], scenarios[i].name) == 0) {
            end_of_run = clock_now() + run_length;
            scenarios[i].run();
            while (PEEK(&permits.free) != permits.total) /* a leaked permit hangs here */
                usleep(100);
            return 0;
        }
    return 2;
}
