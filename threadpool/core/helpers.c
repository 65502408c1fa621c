/* Which helpers are awake, and how one is woken and goes back to sleep. A helper holds a permit only while awake.
 *
 * A missed wake-up here costs speed and nothing else, since a loop's owner runs whatever nobody takes. */
#include "helpers.h"

#include "lanes.h"

#define NAP (2 * MILLISECOND) /* long enough that one wasted spin for each nap is a small loss */

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint called;
    int caller_cpu, priority; /* these and the steering's effect are published by `called` */
    Steering steering;
    atomic_bool steerable; /* publishes the steering's thread */
    Counters counters;
} Helper;

static Helper helpers[MAX_PERMITS]; /* by lane */

/* Sets of lanes, written only when a helper starts, wakes or sleeps. */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t awake[LANE_WORDS];
    _Atomic uint64_t on_call[LANE_WORDS]; /* started, and not napping; orders nothing, as `called` keeps a call */
    atomic_bool started;             /* relaxed: only elects the starter */
} crew;

static void *(*helper_main)(void *lane);

void helpers_init(void *(*main)(void *lane))
{
    helper_main = main;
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
        if (thread_start(helper_main, (void *)(intptr_t)lane, false))
            atomic_fetch_or_explicit(&crew.on_call[lane / 64], lane_bit(lane), RELAXED);
}

/* The lowest sleeping lane, now marked awake; or 0. */
static int claim_sleeper(void)
{
    for (int word = 0; word < lane_words_in_use(); word++)
        for (uint64_t asleep; (asleep = PEEK(&crew.on_call[word]) & ~PEEK(&crew.awake[word]));) {
            int lane = word * 64 + __builtin_ctzll(asleep);
            /* Pairs with helper_hand_back_permit. */
            if (!(atomic_fetch_or(&crew.awake[word], lane_bit(lane)) & lane_bit(lane)))
                return lane;
        }
    return 0;
}

static void call(Helper *helper, int caller_cpu, int priority)
{
    helper->caller_cpu = caller_cpu;
    helper->priority = priority;
    atomic_store(&helper->called, 1); /* pairs with helper_await_call */
    futex_wake(&helper->called);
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
        call(&helpers[lane], current_cpu(), permits_are_prioritised() ? PRIORITY_LOW : PRIORITY_NORMAL);
    }
    return woken;
}

bool helpers_hand_permit(int priority)
{
    int lane = claim_sleeper();
    if (!lane)
        return false;
    if (atomic_load_explicit(&helpers[lane].steerable, ACQUIRE)) /* pairs with helper_await_call */
        steer_to_this_cpu(&helpers[lane].steering, permits_limit());
    call(&helpers[lane], -1, priority);
    return true;
}

int helpers_count_awake(void)
{
    int awake = 0;
    for (int word = 0; word < lane_words_in_use(); word++)
        for (uint64_t set = PEEK(&crew.awake[word]); set; set &= set - 1)
            awake++;
    return awake;
}

int helpers_list_awake(int *lanes, int limit)
{
    int found = 0;
    for (int word = 0; word < lane_words_in_use(); word++)
        for (uint64_t set = PEEK(&crew.awake[word]); set && found < limit; set &= set - 1)
            lanes[found++] = word * 64 + __builtin_ctzll(set);
    return found;
}

Counters *helper_counters(int lane)
{
    return &helpers[lane].counters;
}

/* A helper's own steps. */

int helper_await_call(int lane)
{
    Helper *self = &helpers[lane];
    if (!PEEK(&self->steerable)) {
        self->steering = (Steering){pthread_self(), true};
        atomic_store_explicit(&self->steerable, true, RELEASE); /* pairs with helpers_hand_permit */
    }
    while (!atomic_exchange(&self->called, 0)) /* pairs with call */
        futex_wait(&self->called, 0, FOREVER);
    steering_undo(&self->steering);
    self->steering.cpu = 0;
    return self->priority;
}

bool helper_hand_back_permit(int lane, bool was_idle)
{
    /* On a crowded machine a helper may be woken on its caller's CPU, where its spin only holds the caller up. */
    bool shares_cpu = helpers[lane].caller_cpu >= 0 && helpers[lane].caller_cpu == current_cpu();
    bool must_nap = was_idle && shares_cpu;
    if (must_nap)
        atomic_fetch_and(&crew.on_call[lane / 64], ~lane_bit(lane));
    atomic_fetch_and(&crew.awake[lane / 64], ~lane_bit(lane)); /* pairs with claim_sleeper */
    (shares_cpu ? permit_hand_on_elsewhere : permit_hand_on)();
    return must_nap;
}

void helper_nap(int lane)
{
    futex_wait(&helpers[lane].called, 0, NAP);
    atomic_fetch_or(&crew.on_call[lane / 64], lane_bit(lane));
}
