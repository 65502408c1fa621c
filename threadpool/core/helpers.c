/* A helper's life: asleep with no permit, or awake with one, running chunks and forks and spinning briefly for more.
 *
 * A missed wake-up here costs speed and nothing else, since a loop's owner runs whatever nobody takes. */
#include "helpers.h"

#include "forks.h"
#include "loop.h"
#include "permits.h"
#include "thread.h"

#define SPIN (100 * MICROSECOND)        /* bridges the serial steps of a model, and the gap to its next run */
#define SEARCH_EVERY (4 * MICROSECOND)  /* a search reads lines that others write, so it is rarer than a poll */
#define NAP (2 * MILLISECOND)           /* long enough that one wasted spin for each is a small loss */

enum { WORDS = MAX_PERMITS / 64 };

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint called;
    int caller_cpu; /* published by `called` */
    Counters counters;
} Helper;

static Helper helpers[MAX_PERMITS]; /* by lane */

/* Sets of lanes, written only when a helper starts, wakes or sleeps. */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t awake[WORDS];
    _Atomic uint64_t on_call[WORDS]; /* started, and not napping; orders nothing, as `called` keeps a call */
    atomic_bool started;             /* relaxed: only elects the starter */
} crew;

static uint64_t bit(int lane)
{
    return (uint64_t)1 << lane % 64;
}

static int words_in_use(void)
{
    return (permits.total + 63) / 64;
}

/* Returns whether it gave up for want of work after one loop at most. */
static bool help_while_useful(Thread *self)
{
    uint64_t loops = 0;
    Nanos now = clock_now(), give_up = now + SPIN, next_search = now;
    for (unsigned polls = 0; !permits_are_wanted(); polls++) {
        bool search = false;
        if (polls % 8 == 0) {
            now = clock_now();
            if (now >= give_up)
                return loops <= 1;
            if ((search = now >= next_search))
                next_search = now + SEARCH_EVERY;
        }
        struct Board *board = board_with_work(self->helper_lane, search);
        if (board) {
            busy_begin(self->counters, now); /* a few polls old: reading the clock here would delay every loop */
            forks_call_answered();
            board_help(board, self);
        } else if (!search || !forks_help(self)) {
            cpu_relax();
            continue;
        }
        loops++;
        now = clock_now();
        busy_end(self->counters, now);
        give_up = now + SPIN;
        next_search = board ? now + SEARCH_EVERY : now; /* where there was one fork there are often more */
        polls |= board ? 0 : 7;
    }
    return false;
}

static void *helper_main(void *arg)
{
    Helper *helper = arg;
    int lane = helper - helpers;
    Thread *self = &this_thread;
    /* A body runs as if inside enter, and any loop that it starts is a nested one. */
    *self = (Thread){.helper_lane = lane, .counters = &helper->counters, .has_permit = true, .depth = 1, .loops = 1};
    thread_set_name("helper", lane);
    for (;;) {
        while (!atomic_exchange(&helper->called, 0)) /* pairs with helpers_recruit, whose permit is now ours */
            futex_wait(&helper->called, 0, FOREVER);
        /* On a crowded machine a helper may be woken on its caller's CPU, where its spin only holds the caller up. */
        bool idled = help_while_useful(self), crowded = helper->caller_cpu >= 0 && helper->caller_cpu == current_cpu();
        bool in_the_way = idled && crowded;
        if (in_the_way)
            atomic_fetch_and(&crew.on_call[lane / 64], ~bit(lane));
        atomic_fetch_and(&crew.awake[lane / 64], ~bit(lane)); /* pairs with claim_sleeper */
        (crowded ? permit_hand_on_elsewhere : permit_hand_on)();
        forks_call_answered();
        if (in_the_way) {
            futex_wait(&helper->called, 0, NAP);
            atomic_fetch_or(&crew.on_call[lane / 64], bit(lane));
        }
        if (permits_are_spare() && board_with_work(lane, true)) /* posted while its owner could not call us */
            helpers_recruit(1);
        forks_advertise();
    }
    return NULL;
}

void helpers_reset(void)
{
    memset(&crew, 0, sizeof crew);
    memset(helpers, 0, permits.total * sizeof *helpers);
}

void helpers_start(void)
{
    if (PEEK(&crew.started) || atomic_exchange_explicit(&crew.started, true, RELAXED))
        return;
    for (int lane = 1; lane < permits.total; lane++)
        if (thread_spawn(helper_main, &helpers[lane], false))
            atomic_fetch_or_explicit(&crew.on_call[lane / 64], bit(lane), RELAXED);
}

/* The lowest sleeping lane, now marked awake; or 0. */
static int claim_sleeper(void)
{
    for (int word = 0; word < words_in_use(); word++)
        for (uint64_t asleep; (asleep = PEEK(&crew.on_call[word]) & ~PEEK(&crew.awake[word]));) {
            int lane = word * 64 + __builtin_ctzll(asleep);
            if (!(atomic_fetch_or(&crew.awake[word], bit(lane)) & bit(lane))) /* pairs with helper_main */
                return lane;
        }
    return 0;
}

int helpers_recruit(int wanted)
{
    int woken = 0;
    for (; woken < wanted && permits_are_spare() && permit_try(); woken++) {
        int lane = claim_sleeper();
        if (!lane) {
            permit_hand_on_elsewhere();
            break;
        }
        helpers[lane].caller_cpu = current_cpu();
        atomic_store(&helpers[lane].called, 1); /* pairs with helper_main */
        futex_wake(&helpers[lane].called);
    }
    return woken;
}

int helpers_count_awake(void)
{
    int awake = 0;
    for (int word = 0; word < words_in_use(); word++)
        for (uint64_t set = PEEK(&crew.awake[word]); set; set &= set - 1)
            awake++;
    return awake;
}

int helpers_list_awake(int *lanes, int limit)
{
    int found = 0;
    for (int word = 0; word < words_in_use(); word++)
        for (uint64_t set = PEEK(&crew.awake[word]); set && found < limit; set &= set - 1)
            lanes[found++] = word * 64 + __builtin_ctzll(set);
    return found;
}

Stats helper_stats(int lane)
{
    return counters_read(&helpers[lane].counters);
}
