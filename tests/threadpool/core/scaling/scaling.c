/* Runs the core on a made-up machine, and counts what it does.  Usage: scaling CPUS SYSFS_FOLDER SCENARIO
 *
 * The linker sends the calls that matter here. The clock moves only when told, so a helper spins for as long as a
 * scenario needs; reading it takes a nap, so that hundreds of helpers can spin on a few real cores. */
#include "../stress.h"

#include "brackets.h"
#include "helpers.h"
#include "spawn_queues.h"

static int cpus;
static _Atomic Nanos made_up_time = SECOND;
static _Thread_local int own_cpu = -1;
static int helpers_wake_on = -1; /* or else each on the CPU with its lane's number */
static int moves_to[MAX_PERMITS];

/* The scenarios' own words are not counted. */
#define LOAD(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define RAISE(word) __atomic_add_fetch(word, 1, __ATOMIC_SEQ_CST)

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    usleep(20 * cpus);
    *now = (struct timespec){made_up_time / SECOND, made_up_time % SECOND};
    return 0;
}

bool __wrap_process_has_cpu(int cpu) { return cpu < cpus; }

int __wrap_current_cpu(void)
{
    if (own_cpu >= 0)
        return own_cpu;
    return this_thread.helper_lane && helpers_wake_on >= 0 ? helpers_wake_on : this_thread.helper_lane;
}

bool __wrap_move_to_cpu(int cpu)
{
    RAISE(&moves_to[own_cpu = cpu]);
    return true;
}

/* Slow, so that every helper sees the line before the first has served it. */
void __real_permit_hand_on(void);
void __wrap_permit_hand_on(void)
{
    usleep(50000);
    __real_permit_hand_on();
}

/* What each lane has done in the current period. */

enum { MAX_LINES = 1024 };
static int period;
static struct {
    int period, lines, wakes;
    uintptr_t seen[MAX_LINES];
} tallies[MAX_PERMITS];

static __typeof__(&tallies[0]) own_tally(void)
{
    __typeof__(&tallies[0]) tally = &tallies[this_thread.helper_lane];
    if (tally->period != LOAD(&period))
        tally->period = LOAD(&period), tally->lines = tally->wakes = 0;
    return tally;
}

void *touch(const volatile void *word)
{
    if (!LOAD(&period))
        return (void *)word;
    __typeof__(&tallies[0]) tally = own_tally();
    int i = 0;
    while (i < tally->lines && tally->seen[i] != (uintptr_t)word / CACHE_LINE)
        i++;
    if (i == tally->lines && i < MAX_LINES)
        tally->seen[tally->lines++] = (uintptr_t)word / CACHE_LINE;
    return (void *)word;
}

void __real_futex_wake(atomic_uint *word);
void __wrap_futex_wake(atomic_uint *word)
{
    own_tally()->wakes++;
    __real_futex_wake(word);
}

static void report(const char *loop)
{
    usleep(60 * cpus); /* helpers look for more after their last chunk */
    int lines = 0, wakes = 0, most_wakes = 0;
    for (int lane = 0; lane < cpus; lane++) {
        if (tallies[lane].period != period)
            continue;
        lines = lane && tallies[lane].lines > lines ? tallies[lane].lines : lines;
        most_wakes = tallies[lane].wakes > most_wakes ? tallies[lane].wakes : most_wakes;
        wakes += tallies[lane].wakes;
    }
    printf("%s %d %d %d %d\n", loop, tallies[0].lines, lines, wakes, most_wakes);
}

typedef struct {
    int expected, present, complete;
} Meeting;

static void meet(void *arg, int lane, size_t start, size_t stop)
{
    Meeting *meeting = arg;
    if (RAISE(&meeting->present) == meeting->expected)
        RAISE(&meeting->complete);
    for (int naps = 0; naps < 100 && !LOAD(&meeting->complete); naps++)
        usleep(10000);
    __atomic_sub_fetch(&meeting->present, 1, __ATOMIC_SEQ_CST);
}

/* Whether each item got a thread of its own. */
static bool loop_of(int items)
{
    Meeting meeting = {items};
    made_up_time += 5 * MICROSECOND; /* every helper is due a search */
    RAISE(&period);
    api->parallel_for(items, 1, meet, &meeting);
    return meeting.complete;
}

static void count_loops(void)
{
    api->enter();
    loop_of(2);
    report("narrow");
    loop_of(cpus);
    report("waking");
    helpers_recruit(cpus);
    while (!loop_of(cpus)) {}
    report("wide");
}

static void *enter_and_stay(void *unused)
{
    api->enter();
    return NULL;
}

static void test_eviction(void)
{
    api->enter();
    CHECK(helpers_recruit(cpus) == cpus - 1);
    pthread_t callers[] = {start(enter_and_stay, NULL), start(enter_and_stay, NULL), start(enter_and_stay, NULL)};
    for (int i = 0; i < 3; i++)
        pthread_join(callers[i], NULL);
    usleep(150000);
    CHECK(helpers_count_awake() == cpus - 4 && PEEK(&permits.free) == 0);
}

static void test_many_boards(void)
{
    enum { OTHERS = 200 };
    for (int i = 0; i < OTHERS; i++)
        board_note_lanes(board_take(), (int[]){0, 1}, 2);
    CHECK(boards_in_use() == OTHERS);
    Lookout lookout = {1};
    RAISE(&period);
    CHECK(!boards_poll(&lookout, PRIORITY_LOW) && !boards_search(&lookout, PRIORITY_LOW) && tallies[0].lines < 25);
    api->enter();
    helpers_recruit(cpus);
    while (!loop_of(cpus)) {}
}

/* On the machine of test_scaling.py, CPUs n and n + cpus / 2 are one core, n % 4 is the cache, and n % 2 the node. */

static void test_siblings(void)
{
    int cores = cpus / 2;
    helpers_wake_on = cores; /* the caller's sibling */
    api->enter();
    CHECK(helpers_recruit(cores - 1) == cores - 1);
    for (int core = 1; core < cores; core++)
        while (LOAD(&moves_to[core]) != 1)
            usleep(1000);
    CHECK(moves_to[0] == 0);
}

static int distance_between(int cpu, int other) { return cpu % 4 == other % 4 ? 0 : cpu % 2 == other % 2 ? 1 : 2; }

static void test_victims(void)
{
    int lanes[MAX_PERMITS], victims[MAX_VICTIMS];
    for (own_cpu = 0; own_cpu < cpus; own_cpu++)
        lane_note_place(lanes[own_cpu] = own_cpu);
    Board *board = board_take();
    board_note_lanes(board, lanes, cpus);
    for (Lookout lookout = {1}; lookout.lane < cpus; lookout.lane++) {
        bool reached[MAX_PERMITS] = {0};
        for (lookout.searches = 0; lookout.searches < cpus; lookout.searches++) {
            int count = board_list_victims(board, &lookout, victims), steps = __builtin_ctz(cpus);
            CHECK(count == 3 * steps + 1);
            for (int i = 0; i < count; i++) {
                CHECK(distance_between(lookout.lane, victims[i]) <= i / steps);
                reached[victims[i]] = true;
            }
        }
        for (int lane = 0; lane < cpus; lane++)
            CHECK(reached[lane] == (lane != lookout.lane));
    }

    Deque *queues[4];
    for (own_cpu = 0; own_cpu < 4; own_cpu++)
        CHECK(deque_push(queues[own_cpu] = spawn_queue_take(PRIORITY_NORMAL), board));
    for (own_cpu = 4; own_cpu < 8; own_cpu++)
        CHECK(spawn_queue_with_work(NULL, PRIORITY_LOW) == queues[own_cpu % 4]);
    own_cpu = 0;
    deque_pop(queues[0]);
    CHECK(spawn_queue_with_work(NULL, PRIORITY_LOW) == queues[1]);
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"loops", count_loops},      {"eviction", test_eviction}, {"many_boards", test_many_boards},
                     {"siblings", test_siblings}, {"victims", test_victims}};
    CHECK(argc == 4 && scheduler_init(cpus = atoi(argv[1])));
    topology_read(argv[2]);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strcmp(argv[3], scenarios[i].name) == 0) {
            scenarios[i].run();
            return 0;
        }
    return 2;
}
