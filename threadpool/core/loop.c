/* How a loop is dealt into shares, claimed in chunks, and joined. Sizes here are in units of one grain.
 *
 * A share is one cache line with all that is needed to run it, so a loop costs about one round trip for each lane and
 * has no word that every lane writes. Boards are never freed, and a thread reads a share's job only after claiming a
 * chunk of it: so a late helper can do no harm, and the owner waits only for chunks that have been claimed. */
#include "loop.h"

#include "helpers.h"
#include "latch.h"
#include "permits.h"
#include "pool.h"
#include "trace.h"

#define JOIN_SPIN (100 * MICROSECOND)

enum {
    BOARDS = 64,         /* with none left, a loop runs inline */
    MAX_UNITS = 1 << 30, /* a latch must be able to count them */
    FAN_OUT = 2,         /* helpers that one thread wakes at a time; they wake the rest */
};

typedef struct {
    oarlock_range_fn body;
    void *arg;
    size_t n, grain;
} Job;

typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t unclaimed; /* units [front, back), as back << 32 | front */
    Latch unfinished;
    /* A chunk is 1/divisor of what is unclaimed, within these bounds. Relaxed: a stale size is still a valid one. */
    atomic_uint divisor, least, most;
    Job job;
} Share;

static Share *shares; /* a board is a row of these, one for each lane */
static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t taken; /* changes about once a run, so helpers can poll it */
} boards;

static size_t min(size_t a, size_t b) { return a < b ? a : b; }
static size_t max(size_t a, size_t b) { return a > b ? a : b; }
static size_t divide_up(size_t a, size_t b) { return a / b + (a % b != 0); }

static Board *board_at(int index) { return (Board *)&shares[index * permits.total]; }
static Share *share_of(Board *board, int lane) { return (Share *)board + lane; }

bool boards_reset(void)
{
    size_t size = BOARDS * permits.total * sizeof *shares;
    POKE(&boards.taken, 0);
    shares = shares ? memset(shares, 0, size) : allocate_lines(size);
    return shares;
}

static Board *board_take(void)
{
    for (uint64_t taken = PEEK(&boards.taken); ~taken;) {
        int index = __builtin_ctzll(~taken);
        /* Pairs with board_release. */
        if (atomic_compare_exchange_weak(&boards.taken, &taken, taken | (uint64_t)1 << index))
            return board_at(index);
    }
    return NULL;
}

void board_release(Board *board)
{
    atomic_fetch_and(&boards.taken, ~((uint64_t)1 << (share_of(board, 0) - shares) / permits.total));
}

static unsigned units_in(uint64_t range)
{
    return (unsigned)(range >> 32) - (unsigned)range;
}

Board *board_with_work(int lane, bool search)
{
    /* Relaxed: only a hint, which the claim confirms. */
    for (uint64_t taken = PEEK(&boards.taken); taken; taken &= taken - 1) {
        Board *board = board_at(__builtin_ctzll(taken));
        for (int other = search ? 0 : lane, end = search ? permits.total : lane + 1; other < end; other++)
            if (units_in(PEEK(&share_of(board, other)->unclaimed)))
                return board;
    }
    return NULL;
}

static void run_units(const Job *job, Thread *self, int lane, size_t first, size_t units)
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

/* Runs chunks from the front of the lane's own share, or from the back of another's. */
static void drain(Share *share, bool own, Thread *self, int lane)
{
    unsigned finished = 0;
    Nanos start = trace_begin();
    uint64_t range = PEEK(&share->unclaimed);
    for (unsigned left; (left = units_in(range)) && !(lane && permits_are_wanted());) {
        unsigned guided = left / max(PEEK(&share->divisor), 1);
        unsigned units = min(left, max(1, max(PEEK(&share->least), min(guided, PEEK(&share->most)))));
        uint64_t rest = own ? range + units : range - ((uint64_t)units << 32);
        /* Pairs with deal. If a later loop has posted the very same range, the claim is a good one on that loop. */
        if (!atomic_compare_exchange_weak_explicit(&share->unclaimed, &range, rest, ACQUIRE, RELAXED))
            continue;
        if (left > units && permits_are_spare())
            helpers_recruit(min(left - units, FAN_OUT));
        if (!own && self->counters)
            count(&self->counters->steals, 1);
        if (!own && !finished)
            trace_mark(TRACE_STEAL, "chunks");
        run_units(&share->job, self, lane, own ? (unsigned)range : rest >> 32, units);
        finished += units;
        range = PEEK(&share->unclaimed);
    }
    if (finished) {
        trace_end(start, TRACE_LOOP, "parallel_for");
        latch_count_down(&share->unfinished, finished);
    }
}

void board_help(Board *board, Thread *self)
{
    int lane = self->helper_lane;
    for (int step = 0; step < permits.total; step++) {
        int victim = lane - step;
        drain(share_of(board, victim < 0 ? victim + permits.total : victim), step == 0, self, lane);
    }
}

/* Splits units [first, end) evenly over the listed lanes. */
static void deal(Board *board, const Job *job, unsigned first, unsigned end, const int *lanes, unsigned dealt)
{
    /* Lanes with no share may yet turn up, and chunks must leave room for them. */
    unsigned divisor = 2 * ((permits.total + dealt - 1) / dealt);
    unsigned each = (end - first) / dealt, extra = (end - first) % dealt;
    for (unsigned i = dealt; i-- > 0;) { /* the owner's last, as it starts soonest */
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

static void join(Share *share, Thread *self)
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

    int useful = min(end - first, permits.total) - 1;
    if (permits_are_spare()) { /* those who are awake may be busy on other boards */
        int available = helpers_count_awake() / max(1, __builtin_popcountll(PEEK(&boards.taken)));
        helpers_recruit(useful - available < FAN_OUT ? useful - available : FAN_OUT);
    }
    /* Helpers are likely to be busy with the outer loop, so a nested one is a single share that idle ones search out. */
    int lanes[MAX_PERMITS];
    lanes[0] = 0;
    int dealt = 1 + (nested ? 0 : helpers_list_awake(lanes + 1, useful));
    deal(board, job, first, end, lanes, dealt);

    drain(share_of(board, 0), true, self, 0);
    for (int i = dealt - 1; i > 0; i--)
        drain(share_of(board, lanes[i]), false, self, 0);
    for (int i = 0; i < dealt; i++)
        join(share_of(board, lanes[i]), self);
    if (nested)
        board_release(board);
    return true;
}

static bool help_is_possible(void)
{
    return permits_are_spare() || (!permits_are_wanted() && helpers_count_awake() > 0);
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
    for (size_t done = 0, left; (left = units - done);) {
        if (left > 1 && help_is_possible() && run_shared(&job, self, done, units))
            break;
        size_t chunk = permits.total == 1 ? left : min(left, max(left / 4, (units + 7) / 8));
        run_units(&job, self, 0, done, chunk);
        done += chunk;
    }
    self->loops--;
    if (enters)
        thread_leave();
}
