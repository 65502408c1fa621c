/* How a loop is dealt into shares, claimed in chunks, and waited for. Sizes here are in units of one grain.
 *
 * A thread reads a share's job only after claiming a chunk of it, and boards are never freed. So a helper that comes
 * late can do no harm, and the loop's owner waits only for chunks that have been claimed. */
#include "loop.h"

#include "brackets.h"
#include "helpers.h"
#include "permits.h"
#include "preemption.h"
#include "trace.h"

#define JOIN_SPIN (100 * MICROSECOND)
#define LOW_CHUNK (250 * MICROSECOND) /* low work gives way only between chunks, so it aims at chunks this long */

enum {
    MAX_UNITS = 1 << 30, /* a latch must be able to count them */
    FAN_OUT = 2,         /* helpers that one thread wakes at a time; they wake the rest */
    MOST_SHARES = 64,    /* each costs the owner a cache line; helpers that are dealt none steal from their neighbours */
};

static size_t min(size_t a, size_t b) { return a < b ? a : b; }
static size_t max(size_t a, size_t b) { return a > b ? a : b; }
static size_t divide_up(size_t a, size_t b) { return a / b + (a % b != 0); }

static inline void run_units(const Job *job, Thread *self, int lane, size_t first, size_t units)
{
    size_t stop;
    if (__builtin_mul_overflow(first + units, job->grain, &stop) || stop > job->n)
        stop = job->n;
    if (self->counters)
        count(&self->counters->chunks, 1);
    else
        self->chunks++;
    job->body(job->arg, lane, first * job->grain, stop);
}

/* For low work. Returns the most units for its next chunk, by the pace of this one. The first is one unit. */
static size_t run_units_timed(const Job *job, Thread *self, int lane, size_t first, size_t units)
{
    Nanos start = clock_now();
    run_units(job, self, lane, first, units);
    return max(1, min(16 * units, units * LOW_CHUNK / max(1, clock_now() - start)));
}

bool helper_is_called_away(Thread *self)
{
    if (self->evicted)
        return true;
    int priority = self->counted_priority;
    if (permits_are_wanted() && eviction_begin(priority))
        return self->evicted = true;
    int requester = permits_are_prioritised() ? helpers_take_request(priority) : priority;
    if (requester == priority)
        return false;
    thread_follow_priority(fixed_priority(requester));
    return true;
}

/* Between chunks, whether a helper should go on. It keeps up with the board's priority, but never steps down to it. */
static bool helper_stays(Board *board, Thread *self)
{
    if (!permits_are_prioritised())
        return !permits_are_wanted() || !helper_is_called_away(self);
    if (self->counted_priority == PRIORITY_LOW)
        thread_offer_cpu(self);
    int priority = board_priority(board);
    if (priority > self->counted_priority)
        thread_follow_priority(fixed_priority(priority));
    return priority == self->counted_priority && !helper_is_called_away(self);
}

/* Runs chunks from the front of the lane's own share, or from the back of another's. False if a helper must go.
 * `prioritised` is a constant in each copy, so that a process with no priorities tests for none at each chunk. */
__attribute__((always_inline))
static inline bool drain_as(bool prioritised, Board *board, int dealt_to, Thread *self, int lane)
{
    Share *share = share_of(board, dealt_to);
    bool own = dealt_to == lane, stays = true;
    unsigned finished = 0;
    size_t most_if_low = 1;
    Nanos start = trace_begin();
    uint64_t range = PEEK(&share->unclaimed);
    for (unsigned left; (left = units_in(range)) && (!lane || (stays = helper_stays(board, self)));) {
        unsigned guided = left / max(PEEK(&share->divisor), 1);
        unsigned units = min(left, max(1, max(PEEK(&share->least), min(guided, PEEK(&share->most)))));
        bool is_low = prioritised && self->counted_priority == PRIORITY_LOW;
        if (is_low)
            units = min(units, most_if_low);
        uint64_t rest = own ? range + units : range - ((uint64_t)units << 32);
        /* Pairs with deal. If a later loop has posted the very same range, the claim is a good one on that loop. */
        if (!atomic_compare_exchange_weak_explicit(&share->unclaimed, &range, rest, ACQUIRE, RELAXED))
            continue;
        if (left > units && permits_are_spare())
            helpers_recruit(min(left - units, FAN_OUT));
        else if (left > units && prioritised)
            helpers_request(self->counted_priority, min(left - units, FAN_OUT));
        if (!own && self->counters)
            count(&self->counters->steals, 1);
        if (!own && !finished)
            trace_mark(TRACE_STEAL, "chunks");
        size_t first = own ? (unsigned)range : rest >> 32;
        if (is_low)
            most_if_low = run_units_timed(&share->job, self, lane, first, units);
        else
            run_units(&share->job, self, lane, first, units);
        finished += units;
        if (prioritised && !lane)
            board_note_priority(board, thread_between_chunks(self));
        range = PEEK(&share->unclaimed);
    }
    if (finished) {
        trace_end(start, TRACE_LOOP, "parallel_for");
        latch_count_down(&share->unfinished, finished);
    }
    return stays;
}

static bool drain(Board *board, int dealt_to, Thread *self, int lane)
{
    if (permits_are_prioritised())
        return drain_as(true, board, dealt_to, self, lane);
    return drain_as(false, board, dealt_to, self, lane);
}

void board_help(Board *board, const Lookout *lookout, Thread *self)
{
    int lane = lookout->lane, victims[MAX_VICTIMS];
    if (!drain(board, lane, self, lane))
        return;
    for (int i = 0, count = board_list_victims(board, lookout, victims); i < count; i++)
        if (!drain(board, victims[i], self, lane))
            return;
}

/* Splits units [first, end) evenly over the listed lanes. */
static void deal(Board *board, const Job *job, unsigned first, unsigned end, const int *lanes, unsigned dealt)
{
    /* Helpers that were dealt no share may still wake and steal, so chunks are smaller the more of those there are. */
    unsigned divisor = 2 * ((permits.total + dealt - 1) / dealt);
    unsigned each = (end - first) / dealt, extra = (end - first) % dealt;
    for (unsigned i = dealt; i-- > 0;) { /* the owner's share is posted last: helpers take longer to start */
        unsigned units = each + (i < extra);
        Share *share = share_of(board, lanes[i]);
        share->job = *job;
        POKE(&share->divisor, divisor);
        POKE(&share->least, units / (16 * divisor));
        POKE(&share->most, max(64, units / 8)); /* a helper hands its permit on only between chunks */
        latch_reset(&share->unfinished, units);
        atomic_store_explicit(&share->unclaimed, (uint64_t)end << 32 | (end - units), RELEASE); /* pairs with drain */
        end -= units;
    }
}

/* Keeps MOST_SHARES of the lanes at most, evenly spread and with the owner's first. Returns how many. */
static int thin_out(int *lanes, int count)
{
    if (count <= MOST_SHARES)
        return count;
    for (int i = 1; i < MOST_SHARES; i++)
        lanes[i] = lanes[i * count / MOST_SHARES];
    return MOST_SHARES;
}

static void await_share(Share *share, Thread *self)
{
    if (latch_is_open(&share->unfinished) || latch_spin(&share->unfinished, JOIN_SPIN))
        return;
    worker_excuse(self->worker, true);
    while (!latch_sleep(&share->unfinished, FOREVER)) {}
    worker_excuse(self->worker, false);
}

/* Runs units [first, end) with whoever will help. False, with nothing run, if there is no board to post them on. */
static bool run_shared(const Job *job, Thread *self, unsigned first, unsigned end)
{
    bool nested = self->loops > 1;
    Board *board = !nested && self->board ? self->board : board_take();
    if (!board)
        return false;
    if (!nested)
        self->board = board;

    board_note_priority(board, self->counted_priority);
    int useful = min(end - first, permits.total) - 1;
    if (permits_are_spare()) { /* the helpers that are awake may be busy on other boards */
        int available = helpers_count_awake() / max(1, boards_in_use());
        helpers_recruit(useful - available < FAN_OUT ? useful - available : FAN_OUT);
    } else if (permits_are_prioritised()) {
        helpers_request(self->counted_priority, useful - helpers_from(self->counted_priority));
    }
    /* Helpers are likely to be busy with the outer loop, so a nested one is a single share that idle ones search out. */
    int lanes[MAX_PERMITS];
    lanes[0] = 0;
    int dealt = nested ? 1 : thin_out(lanes, 1 + helpers_list_awake(lanes + 1, useful));
    board_note_lanes(board, lanes, dealt);
    deal(board, job, first, end, lanes, dealt);

    drain(board, 0, self, 0);
    for (int i = dealt - 1; i > 0; i--)
        drain(board, lanes[i], self, 0);
    for (int i = 0; i < dealt; i++)
        await_share(share_of(board, lanes[i]), self);
    if (nested)
        board_release(board);
    return true;
}

static bool help_is_possible(int priority)
{
    if (permits_are_spare())
        return true;
    if (permits_are_prioritised() && holders_below(priority) > 0)
        return true;
    int awake = helpers_count_awake();
    return awake > 0 && awake > permits_owed(priority);
}

int loop_likely_lanes(void)
{
    Thread *self = &this_thread;
    int priority = thread_note_priority(self), limit = permits_limit();
    int rivals = callers_from(priority) + permits_waiting_from(priority) + !self->has_permit;
    return rivals <= 1 ? limit : max(1, limit / rivals);
}

void loop_run(size_t n, size_t grain, oarlock_range_fn body, void *arg)
{
    if (n == 0)
        return;
    Thread *self = &this_thread;
    Job job = {body, arg, n, max(grain, 1)};
    size_t units = n <= job.grain ? 1 : divide_up(n, job.grain);
    if (units > MAX_UNITS) {
        job.grain *= divide_up(units, MAX_UNITS);
        units = divide_up(n, job.grain);
    }
    bool enters = !self->has_permit;
    if (enters)
        thread_enter();
    self->loops++;
    /* Alone, a loop touches nothing shared, but looks up a few times to see whether a core has come free. */
    for (size_t done = 0, most_if_low = 1, left; (left = units - done);) {
        int priority = permits_are_prioritised() ? thread_between_chunks(self) : PRIORITY_NORMAL;
        if (left > 1 && help_is_possible(priority) && run_shared(&job, self, done, units))
            break;
        size_t chunk = permits.total == 1 ? left : min(left, max(left / 4, (units + 7) / 8));
        if (UNLIKELY(priority == PRIORITY_LOW)) {
            chunk = min(chunk, most_if_low);
            most_if_low = run_units_timed(&job, self, 0, done, chunk);
        } else {
            run_units(&job, self, 0, done, chunk);
        }
        done += chunk;
    }
    self->loops--;
    if (enters)
        thread_leave();
}
