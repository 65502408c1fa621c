/* The scenarios of loops, spawned tasks and teams. */
#include "harness.h"

#include "brackets.h"
#include "permits.h"
#include "preemption.h"
#include "trace.h"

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

void checked_loop(unsigned *seed, int levels_below)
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

const Scenario native_work_scenarios[] = {
    {"loops", test_loops},
    {"huge", test_huge},
    {"spawns", test_spawns},
    {"stand_in", test_stand_in},
    {"controls", test_controls},
    {"priorities", test_priorities},
    {"teams", test_teams},
    {NULL},
};
