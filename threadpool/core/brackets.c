/* Brackets nest in any order: each closing call restores what its opening call found. */
#include "brackets.h"

#include "helpers.h"
#include "pool.h"
#include "spawn_queues.h"

#define WAIT_SPIN (150 * MICROSECOND) /* longer than a wake-up, for the reason given at SPIN in pool.c */
#define STOP_CHECK_EVERY (100 * MILLISECOND)

/* The stats of all outside threads, each of which adds to them as it gives up a permit. Relaxed: they order nothing. */
static struct {
    _Alignas(CACHE_LINE) _Atomic int64_t chunks, busy;
} callers;

static void took_permit(Thread *self)
{
    self->has_permit = true;
    self->permit_since = clock_now();
}

static void wait_for_permit(Thread *self, bool preempted)
{
    StopCheck check = self->stop_check;
    Turn turn = {.rests = preempted, .steerable = self->worker != NULL};
    worker_excuse(self->worker, true);
    while (!permit_wait(&turn, check.should_stop ? STOP_CHECK_EVERY : FOREVER))
        if (check.should_stop(check.arg)) {
            permit_force();
            break;
        }
    worker_excuse(self->worker, false);
}

StopCheck thread_swap_stop_check(StopCheck check)
{
    StopCheck before = this_thread.stop_check;
    this_thread.stop_check = check;
    return before;
}

PrioritySource thread_follow_priority(PrioritySource source)
{
    PrioritySource before = this_thread.priority;
    this_thread.priority = source;
    return before;
}

int thread_priority(void)
{
    return priority_at(this_thread.priority);
}

static void giving_up_permit(Thread *self)
{
    self->has_permit = false;
    if (self->counters)
        return;
    atomic_fetch_add_explicit(&callers.busy, clock_now() - self->permit_since, RELAXED);
    atomic_fetch_add_explicit(&callers.chunks, self->chunks, RELAXED);
    self->chunks = 0;
}

/* Opens a bracket, and says whether it must flip has_permit. Past MAX_FLIPS, the thread stays as it is. */
static bool open_bracket(Thread *self, bool wants_permit)
{
    self->depth++;
    if (self->has_permit == wants_permit || self->flips == MAX_FLIPS)
        return false;
    self->flip_depth[self->flips++] = self->depth;
    return true;
}

static void close_bracket(Thread *self)
{
    if (self->flips && self->flip_depth[self->flips - 1] == self->depth) {
        self->flips--;
        if (self->has_permit) {
            giving_up_permit(self);
            permit_release();
            worker_set_native(self->worker, 0);
        } else {
            permit_force(); /* never waits: this thread may hold a lock that the permits' holders want */
            took_permit(self);
        }
    }
    if (--self->depth > 0)
        return;
    if (self->board)
        board_release(self->board);
    if (self->spawn_queue)
        spawn_queue_release(self->spawn_queue);
    self->board = NULL;
    self->spawn_queue = NULL;
}

void thread_enter(void)
{
    Thread *self = &this_thread;
    if (!open_bracket(self, true))
        return;
    helpers_start();
    if (self->helper_lane)
        permit_force(); /* a helper never waits in line: its loop's owner holds a permit and waits for it */
    else if (!permit_try())
        wait_for_permit(self, false);
    took_permit(self);
    worker_set_native(self->worker, self->permit_since);
}

void thread_enter_with_permit(void)
{
    open_bracket(&this_thread, true);
    took_permit(&this_thread);
}

void thread_leave(void)
{
    close_bracket(&this_thread);
}

void thread_checkpoint(void)
{
    if (!permits_are_wanted() || this_thread.teams) /* the rest of a team would wait for a member that yielded */
        return;
    Thread *self = &this_thread;
    if (!self->has_permit || self->helper_lane || !permit_is_due(self->permit_since))
        return;
    giving_up_permit(self);
    permit_hand_on();
    wait_for_permit(self, true);
    took_permit(self);
}

/* A worker that blocks inside `enter` gives up its permit but keeps its seat, unless it waits for a task. A model's run
 * blocks for each step that it takes in Python, and giving up the seat there would start every queued run, each on a
 * thread of its own. The monitor still unseats such a worker if it really sleeps. */
static void begin_block(bool awaits_task)
{
    Thread *self = &this_thread;
    bool gives_up_permit = open_bracket(self, false);
    if (gives_up_permit) {
        giving_up_permit(self);
        permit_hand_on();
        if (self->spawn_queue)
            thieves_call_if_needed();
    }
    self->blocks++;
    if (self->worker && !self->unseating_block && (awaits_task || !gives_up_permit)) {
        self->unseating_block = self->blocks;
        worker_block_begin(self->worker);
    }
}

void thread_block_begin(void)
{
    begin_block(false);
}

void thread_block_end(void)
{
    Thread *self = &this_thread;
    if (self->blocks-- == self->unseating_block && self->worker) {
        self->unseating_block = 0;
        worker_block_end(self->worker);
    }
    close_bracket(self);
}

void thread_wait_begin(void)
{
    if (this_thread.worker)
        pool_count_waiter(this_thread.worker->pool, 1);
    begin_block(true);
}

void thread_wait_end(void)
{
    thread_block_end();
    if (this_thread.worker)
        pool_count_waiter(this_thread.worker->pool, -1);
}

void thread_admission_begin(Steering *steering)
{
    Worker *worker = this_thread.worker;
    *steering = (Steering){pthread_self(), worker != NULL};
    worker_excuse(worker, true);
    if (!this_thread.has_permit)
        worker_set_native(worker, clock_now());
}

void thread_admission_end(Steering *steering)
{
    steering_undo(steering);
    worker_excuse(this_thread.worker, false);
}

bool thread_spin_on(Latch *latch)
{
    Backoff *backoff = &this_thread.backoff;
    return permits_allow_spinning() && backoff_allows_spin(backoff) &&
           backoff_record(backoff, latch_spin(latch, WAIT_SPIN));
}

Stats callers_stats(void)
{
    return (Stats){.chunks = PEEK(&callers.chunks), .busy = PEEK(&callers.busy)};
}

void thread_after_fork(void)
{
    Thread *self = &this_thread;
    self->worker = NULL;
    self->counters = NULL;
    self->board = NULL;
    self->spawn_queue = NULL;
    self->chunks = 0;
    POKE(&callers.chunks, 0);
    POKE(&callers.busy, 0);
}
