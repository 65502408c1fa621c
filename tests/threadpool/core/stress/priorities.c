/* The scenarios of what a priority gets. Each waits for its outcome, so a fault shows as a hang. */
#include "harness.h"

#include "brackets.h"
#include "loop.h"
#include "preemption.h"
#include "spawn_queues.h"

/* line_order: higher waiters are served first, and so is one whose priority is raised while it sleeps. */

typedef struct {
    _Atomic int priority;
    Nanos due;
    int place;
} Waiting;

static atomic_int served;

static void *wait_in_line(void *arg)
{
    Waiting *waiting = arg;
    thread_follow_priority(&waiting->priority);
    permit_wait(&(Turn){.due = waiting->due, .priority = &waiting->priority, .steerable = true}, FOREVER);
    waiting->place = atomic_fetch_add(&served, 1);
    return NULL;
}

static void test_line_order(void)
{
    Waiting line[] = {{PRIORITY_LOW}, {PRIORITY_NORMAL}, {PRIORITY_LOW}, {PRIORITY_HIGH}};
    pthread_t threads[4];
    while (permit_try()) {}
    for (int i = 0; i < 4; i++) {
        line[i].due = clock_now() + 1000 * SECOND; /* so that nobody ages */
        threads[i] = start(wait_in_line, &line[i]);
        while (PEEK(&permits.waiting) <= i)
            usleep(100);
    }
    CHECK(!permit_yield_to_higher(PRIORITY_HIGH));
    line[2].priority = PRIORITY_HIGH;
    for (int i = 0; i < 4; i++) {
        permit_hand_on();
        while (served <= i)
            usleep(100);
    }
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    CHECK(line[2].place == 0 && line[3].place == 1 && line[1].place == 2 && line[0].place == 3);
    for (int i = 0; i < permits.total; i++)
        permit_release();
}

/* giving_way: beside lower work that fills every core, a loop gets all of them at once, and a spawned task a thief. */

static atomic_bool finished;
static atomic_int lower_steps;
static int lower, higher;

static void lower_step(void *unused, int lane, size_t start, size_t stop)
{
    usleep(100);
    (void)ADD(&lower_steps, 1);
}

static void lower_steps_alone(void *unused)
{
    while (!finished) {
        lower_step(NULL, 0, 0, 1);
        api->checkpoint();
        thieves_call_if_needed();
    }
}

static void lower_task(void *unused)
{
    CHECK(!this_thread.helper_lane); /* or its lane would be lost to higher loops */
    lower_steps_alone(NULL);
}

static void lower_loops(void *unused)
{
    while (!finished)
        api->parallel_for(1000, 1, lower_step, NULL);
}

static void lower_tasks(void *unused)
{
    oarlock_task tasks[MAX_PERMITS];
    for (int i = 1; i < permits.total; i++)
        api->spawn(&tasks[i], lower_task, NULL);
    lower_steps_alone(NULL);
    for (int i = permits.total - 1; i > 0; i--)
        api->join(&tasks[i]);
}

static void *lower_thread(void *work)
{
    thread_follow_priority(fixed_priority(lower));
    api->enter();
    ((oarlock_task_fn)work)(NULL);
    api->leave();
    return NULL;
}

typedef struct {
    atomic_int present;
    atomic_bool complete;
    Nanos end;
} Meeting;

static void meet(void *arg, int lane, size_t start, size_t stop)
{
    Meeting *meeting = arg;
    CHECK(thread_priority() == higher);
    if (ADD(&meeting->present, 1) == permits.total)
        meeting->complete = true;
    while (!meeting->complete && clock_now() < meeting->end)
        usleep(100);
    (void)ADD(&meeting->present, -1);
}

static void note_priority(void *seen) { *(atomic_int *)seen = thread_priority(); }

static void take_every_core(void)
{
    thread_follow_priority(fixed_priority(higher));
    api->enter();
    for (Meeting meeting = {0}; !meeting.complete;) {
        meeting.end = clock_now() + 200 * MILLISECOND;
        api->parallel_for(permits.total, 1, meet, &meeting);
    }
    while (loop_likely_lanes() != permits.total) /* a waiter that has aged counts as a rival for a moment */
        api->checkpoint();

    oarlock_task task;
    atomic_int seen = PRIORITY_LOW;
    usleep(1000); /* the helpers go back to the lower work */
    api->spawn(&task, note_priority, &seen);
    while (seen != higher) {
        usleep(100);
        api->checkpoint();
        thieves_call_if_needed();
    }
    api->join(&task);
    api->leave();
}

static void give_way(int threads, oarlock_task_fn work)
{
    pthread_t lower_threads[MAX_PERMITS + 1];
    finished = false;
    for (int i = 0; i < threads; i++)
        lower_threads[i] = start(lower_thread, (void *)work);
    for (int round = 0; round < 2; round++) {
        while (PEEK(&permits.free) > 0 || holders_below(higher) < permits.total) /* lower work has every core, again */
            usleep(100);
        thread_follow_priority(fixed_priority(lower));
        while (threads > 1 && loop_likely_lanes() != 1)
            usleep(100);
        take_every_core();
    }
    finished = true;
    for (int i = 0; i < threads; i++)
        pthread_join(lower_threads[i], NULL);
}

static void test_giving_way(void)
{
    for (lower = PRIORITY_LOW; lower < PRIORITY_HIGH; lower++)
        for (higher = lower + 1; higher <= PRIORITY_HIGH; higher++) {
            give_way(permits.total + 1, lower_steps_alone);
            give_way(permits.total, lower_loops);
            give_way(1, lower_loops);
            if (lower == PRIORITY_LOW)
                give_way(1, lower_tasks);
        }
}

/* low_chunks: a low loop of slow items runs them singly, alone or shared, and one of quick items does not. */

static void slow_items(void *unused, int lane, size_t start, size_t stop)
{
    CHECK(stop - start == 1);
    usleep(300);
}

static void quick_items(void *chunks, int lane, size_t start, size_t stop) { (void)ADD((atomic_int *)chunks, 1); }

static void test_low_chunks(void)
{
    thread_follow_priority(fixed_priority(PRIORITY_LOW));
    api->parallel_for(100, 1, slow_items, NULL);
    atomic_int chunks = 0;
    api->parallel_for(1 << 24, 1, quick_items, &chunks);
    CHECK(chunks < 1000);
}

/* ageing: high work always waits, yet each lower thread gets turns, even one that never reaches a checkpoint. */

static void *high_thread(void *unused)
{
    thread_follow_priority(fixed_priority(PRIORITY_HIGH));
    api->enter();
    while (!finished) {
        usleep(100);
        api->checkpoint();
    }
    api->leave();
    return NULL;
}

static void *outlast_a_slice(void *priority)
{
    thread_follow_priority(priority);
    api->enter();
    for (int step = 0; step < 2; step++) {
        usleep(TIME_SLICE / MICROSECOND);
        api->parallel_for(2, 1, lower_step, NULL);
        api->checkpoint();
    }
    api->leave();
    return NULL;
}

static void test_ageing(void)
{
    pthread_t high[MAX_PERMITS + 2], others[3];
    for (int i = 0; i < permits.total + 2; i++)
        high[i] = start(high_thread, NULL);
    while (permits_waiting_from(PRIORITY_HIGH) < 2)
        usleep(100);
    for (int i = 0; i < 3; i++)
        others[i] = start(outlast_a_slice, (void *)fixed_priority(i ? PRIORITY_LOW : PRIORITY_NORMAL));
    for (int i = 0; i < 3; i++)
        pthread_join(others[i], NULL);
    finished = true;
    for (int i = 0; i < permits.total + 2; i++)
        pthread_join(high[i], NULL);
}

/* lock_in_loop: a low loop gives way with a lock held, and high threads then block on that with every permit. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int at_lock;

static void *want_lock(void *unused)
{
    thread_follow_priority(fixed_priority(PRIORITY_HIGH));
    api->enter();
    (void)ADD(&at_lock, 1);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    api->leave();
    return NULL;
}

static void test_lock_in_loop(void)
{
    pthread_t threads[MAX_PERMITS];
    thread_follow_priority(fixed_priority(PRIORITY_LOW));
    api->enter();
    pthread_mutex_lock(&lock);
    for (int i = 0; i < permits.total; i++)
        threads[i] = start(want_lock, NULL);
    while (PEEK(&at_lock) < permits.total)
        api->parallel_for(8, 1, lower_step, NULL);
    pthread_mutex_unlock(&lock);
    api->leave();
    for (int i = 0; i < permits.total; i++)
        pthread_join(threads[i], NULL);
}

/* search_order: a helper finds the highest board and the highest queue, and none below its own priority. */

static void test_search_order(void)
{
    const int priorities[] = {PRIORITY_LOW, PRIORITY_HIGH, PRIORITY_NORMAL};
    Board *boards[3];
    Deque *queues[3];
    thread_follow_priority(fixed_priority(PRIORITY_LOW));
    for (int i = 0; i < 3; i++) {
        boards[i] = board_take();
        board_note_priority(boards[i], priorities[i]);
        board_note_lanes(boards[i], (int[]){0}, 1);
        POKE(&share_of(boards[i], 0)->unclaimed, (uint64_t)1 << 32);
        CHECK(deque_push(queues[i] = spawn_queue_take(priorities[i]), boards[i]));
    }
    Lookout lookout = {1};
    for (int turn = 1; turn <= 3; turn++) {
        int best = turn % 3;
        CHECK(boards_search(&lookout, PRIORITY_LOW) == boards[best] && !boards_search(&lookout, priorities[best] + 1));
        CHECK(spawn_queue_with_work(NULL, PRIORITY_LOW) == queues[best]);
        CHECK(!spawn_queue_with_work(NULL, priorities[best] + 1));
        board_release(boards[best]);
        deque_pop(queues[best]);
    }
}

const Scenario priority_scenarios[] = {
    {"line_order", test_line_order},
    {"giving_way", test_giving_way},
    {"low_chunks", test_low_chunks},
    {"ageing", test_ageing},
    {"lock_in_loop", test_lock_in_loop},
    {"search_order", test_search_order},
    {NULL},
};
