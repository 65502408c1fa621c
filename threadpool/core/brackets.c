/* Brackets nest in any order: each closing call restores what its opening call found. */
#include "brackets.h"

#include "helpers.h"
#include "pool.h"
#include "preemption.h"
#include "spawn_queues.h"

#define WAIT_SPIN (150 * MICROSECOND) /* longer than a wake-up, for the reason given at SPIN in pool.c */
#define STOP_CHECK_EVERY (100 * MILLISECOND)
#define OFFER_EVERY (100 * MICROSECOND)
#define LONGEST_WAIT_IN_LOOP (100 * MILLISECOND)

/* The stats of all outside threads, each of which adds to them as it gives up a permit. Relaxed: they order nothing. */
static struct {
    _Alignas(CACHE_LINE) _Atomic int64_t chunks, busy;
} callers;

int thread_note_priority(Thread *self)
{
    int priority = priority_at(self->priority);
    if (self->has_permit && priority != self->counted_priority) {
        holders_move(self->helper_lane, self->counted_priority, priority);
        self->counted_priority = priority;
    }
    if (self->spawn_queue)
        spawn_queue_note_priority(self->spawn_queue, priority);
    return priority;
}

static inline void count_as_holder(Thread *self)
{
    if (permits_are_prioritised())
        thread_note_priority(self);
    if (UNLIKELY(topology.spreads))
        self->core = core_occupy(self->helper_lane);
}

static inline void stop_counting_as_holder(Thread *self)
{
    if (permits_are_prioritised()) {
        if (!self->helper_lane)
            helpers_withdraw_request(self->counted_priority);
        holders_move(self->helper_lane, self->counted_priority, PRIORITY_NORMAL);
        self->counted_priority = PRIORITY_NORMAL;
    }
    if (UNLIKELY(self->core)) {
        core_vacate(self->core);
        self->core = 0;
    }
}

static inline void took_permit(Thread *self)
{
    self->has_permit = true;
    self->permit_since = clock_now();
    self->owes_turn = false;
    count_as_holder(self);
}

static Turn turn_of(Thread *self, bool rests)
{
    return (Turn){.rests = rests, .steerable = self->worker != NULL, .priority = self->priority,
                  .scope = self->stop_check.scope};
}

static void wait_for_permit(Thread *self, bool rests)
{
    StopCheck check = self->stop_check;
    Turn turn = turn_of(self, rests);
    worker_excuse(self->worker, true);
    while (!permit_wait(&turn, check.should_stop ? STOP_CHECK_EVERY : FOREVER))
        if (check.should_stop(check.arg)) {
            permit_force();
            break;
        }
    worker_excuse(self->worker, false);
    if (turn.aged)
        self->sheltered_until = clock_now() + TIME_SLICE;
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
    if (source && !permits_are_prioritised())
        POKE(&permits.prioritised, true);
    if (source != before)
        thread_note_priority(&this_thread);
    return before;
}

int thread_swap_priority(int priority)
{
    Thread *self = &this_thread;
    int before = priority_at(self->priority);
    if (self->worker)
        worker_set_priority(self->worker, priority);
    else
        thread_follow_priority(fixed_priority(priority)); /* greenlets may put these back out of order */
    return before;
}

PrioritySource thread_priority_source(void)
{
    return permits_are_prioritised() ? this_thread.priority : NULL; /* a worker always has one, which nobody need watch yet */
}

int thread_priority(void)
{
    return priority_at(this_thread.priority);
}

static void giving_up_permit(Thread *self)
{
    self->has_permit = false;
    stop_counting_as_holder(self);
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
            permit_release_as(priority_at(self->priority));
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

static bool is_outranked(Thread *self)
{
    return permits_are_prioritised() && permits_waiting_from(priority_at(self->priority) + 1) > 0;
}

void thread_enter(void)
{
    Thread *self = &this_thread;
    if (!open_bracket(self, true))
        return;
    helpers_start();
    if (self->helper_lane)
        permit_force(); /* a helper never waits in line: its loop's owner holds a permit and waits for it */
    else if (is_outranked(self) || !permit_try())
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

void thread_offer_cpu(Thread *self)
{
    if (clock_now() < self->next_offer)
        return;
    cpu_offer();
    self->next_offer = clock_now() + OFFER_EVERY;
}

/* A helper never waits in line. It gives way between chunks and between tasks instead. The rest of a team would
 * wait for a member that gave way. */
static bool may_give_way(Thread *self)
{
    return self->has_permit && !self->helper_lane && !self->teams;
}

/* Hands the permit to a higher waiter, or to a helper that higher work has asked for. Returns whether it did. */
static bool give_way_to_higher(Thread *self, int priority)
{
    if (priority == PRIORITY_LOW)
        thread_offer_cpu(self);
    permits_review_line();
    if (!may_give_way(self) || priority == PRIORITY_HIGH || permits_are_spare())
        return false;
    if (self->sheltered_until && clock_now() < self->sheltered_until)
        return false;
    self->sheltered_until = 0;
    if (!permit_yield_to_higher(priority)) {
        int requester = helpers_take_request(priority);
        if (requester == priority || !helpers_hand_permit(requester))
            return false;
    }
    giving_up_permit(self);
    return true;
}

static __attribute__((noinline)) void checkpoint_slowly(Thread *self)
{
    int priority = PRIORITY_NORMAL;
    bool gave_way = false;
    if (permits_are_prioritised()) {
        priority = thread_note_priority(self);
        if (self->spawn_queue && deque_has_items(self->spawn_queue))
            thieves_request(priority);
        gave_way = give_way_to_higher(self, priority);
    }
    if (!gave_way) {
        if (!may_give_way(self) || !permit_is_due(self->owes_turn ? 0 : self->permit_since, priority))
            return;
        giving_up_permit(self);
        permit_hand_on();
    }
    if (self->board && !self->loops) { /* or helpers would go round the boards of the whole line */
        board_release(self->board);
        self->board = NULL;
    }
    wait_for_permit(self, !gave_way);
    took_permit(self);
}

void thread_checkpoint(void)
{
    if (permits_are_wanted() || permits_are_prioritised())
        checkpoint_slowly(&this_thread);
}

int thread_between_chunks(Thread *self)
{
    int priority = thread_note_priority(self);
    if (!give_way_to_higher(self, priority))
        return priority;
    /* Unlike one that calls checkpoint, this thread may hold a lock that the higher work wants. So its wait has a limit,
     * and runs no stop check. It goes ahead of its equals, so that few threads are ever in such a wait. */
    Turn turn = turn_of(self, false);
    turn.due = 1;
    worker_excuse(self->worker, true);
    bool served = permit_wait(&turn, LONGEST_WAIT_IN_LOOP);
    worker_excuse(self->worker, false);
    if (!served)
        permit_force();
    took_permit(self);
    self->owes_turn = true;
    if (turn.aged || !served)
        self->sheltered_until = self->permit_since + TIME_SLICE;
    return self->counted_priority;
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

void thread_begin_helping(Thread *self, int priority)
{
    self->priority = fixed_priority(priority);
    count_as_holder(self);
    lane_note_place(self->helper_lane);
}

void thread_end_helping(Thread *self)
{
    stop_counting_as_holder(self);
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
    self->counted_priority = PRIORITY_NORMAL;
    self->core = 0;
    self->chunks = 0;
    POKE(&callers.chunks, 0);
    POKE(&callers.busy, 0);
}
