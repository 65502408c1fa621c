/* How permits change hands: freely while that keeps cores busy, and in the order of the line often enough for fairness.
 *
 * No waiter is forgotten. It raises `waiting` and then reads `free`; a releaser raises `free` and then reads `waiting`.
 * All four are sequentially consistent, so either the waiter finds the permit or the releaser nudges the line. */
#include "permits.h"

#define REST (10 * MILLISECOND)      /* follows a slice, so that long runs do not trade caches every slice */
#define PASSING_LIMIT MILLISECOND    /* how long running threads may pass the line while it stands still */
#define SPIN (3 * MICROSECOND)       /* long enough for an idle helper to notice */
#define REVIEW_EVERY MILLISECOND
#define AGEING (50 * MILLISECOND)      /* a priority that is shut out gets one slice this often: 4% of one core */
#define BRIEF_HOLD (300 * MICROSECOND) /* how long a waiter that outranks the holders is kept for its own CPU */

enum { PRIORITIES = PRIORITY_HIGH - PRIORITY_LOW + 1 };

enum { WAITING, ASLEEP, NUDGED, GRANTED };

typedef struct Waiter {
    struct Waiter *next;
    Turn *turn;   /* under the lock, while it is in line */
    int priority; /* where it stands, which trails the turn's own by a review at most */
    int cpu;      /* from likely_wake_cpu */
    atomic_uint signal;
    Steering steering; /* published by GRANTED */
} Waiter;

Permits permits;

static struct {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    Waiter *first; /* the highest priority first, and then by due */
    int resting[PRIORITIES];
    Nanos last_served[PRIORITIES];
    /* Hints for those who do not take the lock, so relaxed. */
    _Atomic Nanos first_due, last_moved, next_review;
    atomic_int first_cpu;
    _Atomic Nanos first_since;
    atomic_bool closed;
} line;

static struct {
    _Alignas(CACHE_LINE) atomic_int under_way;
} evictions;

void permits_reset(int total, int held)
{
    pthread_mutex_init(&line.lock, NULL);
    line.first = NULL;
    memset(line.resting, 0, sizeof line.resting);
    memset(line.last_served, 0, sizeof line.last_served);
    census_reset(&permits.waiters);
    POKE(&evictions.under_way, 0);
    permits.total = total;
    POKE(&permits.free, permits_limit() - held);
    POKE(&permits.waiting, 0);
}

void permits_stop_waiting(void)
{
    POKE(&line.closed, true);
}

bool permit_try(void)
{
    int free = atomic_load(&permits.free);
    while (free > 0)
        if (atomic_compare_exchange_weak(&permits.free, &free, free - 1))
            return true;
    return false;
}

void permit_force(void)
{
    atomic_fetch_sub(&permits.free, 1);
}

/* Under the lock. Returns the word to wake once that is released, if any. */
static atomic_uint *tell(Waiter *waiter, unsigned signal)
{
    /* Pairs with await_signal. After GRANTED the waiter may be gone. */
    return atomic_exchange(&waiter->signal, signal) == ASLEEP ? &waiter->signal : NULL;
}

static atomic_uint *nudge_if_free(void)
{
    return line.first && atomic_load(&permits.free) > 0 ? tell(line.first, NUDGED) : NULL;
}

static void wake(atomic_uint *word)
{
    if (word)
        futex_wake(word);
}

int likely_wake_cpu(bool steerable)
{
    return steerable || process_cpu_count() > permits_limit() ? -1 : current_cpu();
}

static Nanos later_of(Nanos a, Nanos b) { return a > b ? a : b; }

static void note_new_first(void)
{
    Waiter *first = line.first;
    POKE(&line.first_due, first ? first->turn->due : FOREVER);
    POKE(&line.first_cpu, first ? first->cpu : -1);
    if (first && first->cpu >= 0)
        POKE(&line.first_since, clock_now());
}

/* A waiter is kept for its own CPU for one slice at the front of the line, since a holder there yields within that.
 * To one that outranks it, a holder yields sooner. */
static bool first_is_held_for_another_cpu(bool outranks)
{
    int cpu = PEEK(&line.first_cpu);
    if (cpu < 0 || cpu == current_cpu())
        return false;
    Nanos since = PEEK(&line.first_since);
    return outranks ? clock_now() - since < BRIEF_HOLD : clock_now() - later_of(since, PEEK(&line.first_due)) < TIME_SLICE;
}

/* Under the lock. Who should have the permit of a thread that is leaving its CPU. */
static Waiter *successor_on_this_cpu(void)
{
    if (first_is_held_for_another_cpu(false)) {
        int cpu = current_cpu();
        for (Waiter *waiter = line.first->next; waiter && waiter->priority == line.first->priority; waiter = waiter->next)
            if (waiter->cpu == cpu)
                return waiter;
    }
    return line.first;
}

static int priority_in_line(const Turn *turn)
{
    return turn->aged ? PRIORITY_HIGH : priority_at(turn->priority);
}

static bool stays_ahead(const Waiter *waiter, const Waiter *of)
{
    return waiter->priority == of->priority ? waiter->turn->due <= of->turn->due : waiter->priority > of->priority;
}

/* These two leave `waiting` alone, so that a waiter who is only being moved is not missed by a releaser. */
static void link_waiter(Waiter *waiter)
{
    waiter->priority = priority_in_line(waiter->turn);
    line.resting[waiter->priority - PRIORITY_LOW] += waiter->turn->rests;
    census_add(&permits.waiters, waiter->priority, 1);
    Waiter **link = &line.first;
    while (*link && stays_ahead(*link, waiter))
        link = &(*link)->next;
    waiter->next = *link;
    *link = waiter;
    if (link == &line.first)
        note_new_first();
}

static void unlink_waiter(Waiter *waiter)
{
    Waiter **link = &line.first;
    while (*link != waiter)
        link = &(*link)->next;
    *link = waiter->next;
    line.resting[waiter->priority - PRIORITY_LOW] -= waiter->turn->rests;
    census_add(&permits.waiters, waiter->priority, -1);
    if (link == &line.first)
        note_new_first();
}

static void join_line(Waiter *waiter)
{
    link_waiter(waiter);
    atomic_fetch_add(&permits.waiting, 1);
}

static void leave_line(Waiter *waiter)
{
    atomic_fetch_sub(&permits.waiting, 1);
    unlink_waiter(waiter);
}

static Waiter *serve(Waiter *served)
{
    Nanos now = line.last_served[served->priority - PRIORITY_LOW] = clock_now();
    POKE(&line.last_moved, now);
    leave_line(served);
    return served;
}

void permits_review_line(void)
{
    if (!permits_are_prioritised() || PEEK(&permits.waiting) == 0)
        return;
    Nanos now = clock_now();
    if (now < PEEK(&line.next_review))
        return;
    POKE(&line.next_review, now + REVIEW_EVERY);
    pthread_mutex_lock(&line.lock);
    for (Waiter *waiter = line.first, *next; waiter; waiter = next) {
        next = waiter->next;
        /* One waiter ages at a time, or a crowd of low ones would all come before the next high one. */
        Nanos *last_served = &line.last_served[waiter->priority - PRIORITY_LOW];
        Nanos shut_out_since = later_of(*last_served, later_of(waiter->turn->joined, waiter->turn->due));
        if (waiter->priority < PRIORITY_HIGH && now - shut_out_since >= AGEING) {
            waiter->turn->aged = true;
            *last_served = now;
        }
        if (priority_in_line(waiter->turn) != waiter->priority) {
            unlink_waiter(waiter);
            link_waiter(waiter);
        }
    }
    atomic_uint *first = nudge_if_free();
    pthread_mutex_unlock(&line.lock);
    wake(first);
}

/* Returns ASLEEP if `end` comes first. */
static unsigned await_signal(Waiter *waiter, Nanos spin_until, Nanos end)
{
    while (PEEK(&waiter->signal) == WAITING && clock_now() < spin_until)
        cpu_relax();
    unsigned signal = WAITING;
    atomic_compare_exchange_strong(&waiter->signal, &signal, ASLEEP); /* this and the load pair with tell */
    Nanos left = FOREVER;
    while ((signal = atomic_load(&waiter->signal)) == ASLEEP && (end == FOREVER || (left = end - clock_now()) > 0))
        futex_wait(&waiter->signal, ASLEEP, left);
    return signal;
}

bool permit_wait(Turn *turn, Nanos patience)
{
    if (PEEK(&line.closed)) {
        permit_force();
        return true;
    }
    Nanos now = clock_now(), end = patience == FOREVER ? FOREVER : now + patience;
    Waiter self = {.turn = turn, .steering = {pthread_self(), turn->steerable}};
    POKE(&self.signal, WAITING); /* the model checker sees no initializer */
    self.cpu = likely_wake_cpu(turn->steerable);
    bool served = true;
    pthread_mutex_lock(&line.lock);
    /* The rest grows with the crowd, or all would be overdue, and every core would change hands at every slice. */
    int crowd = line.resting[priority_in_line(turn) - PRIORITY_LOW];
    if (!turn->joined)
        turn->joined = now;
    if (!turn->due)
        turn->due = now + (turn->rests ? REST + REST * crowd / permits_limit() : 0);
    join_line(&self);
    for (unsigned signal = WAITING; PEEK(&self.signal) != GRANTED;) { /* ordered by the lock */
        bool first = line.first == &self;
        if (first && permit_try()) {
            serve(&self);
            break;
        }
        if (signal == ASLEEP) {
            leave_line(&self);
            served = false;
            break;
        }
        if (signal == NUDGED) { /* it has been awake, and so may have moved */
            self.cpu = likely_wake_cpu(turn->steerable);
            if (first)
                POKE(&line.first_cpu, self.cpu);
        }
        POKE(&self.signal, WAITING);
        pthread_mutex_unlock(&line.lock);
        if ((signal = await_signal(&self, first && !turn->rests ? now + SPIN : 0, end)) == GRANTED) {
            steering_undo(&self.steering);
            return true;
        }
        pthread_mutex_lock(&line.lock);
    }
    atomic_uint *next = nudge_if_free();
    pthread_mutex_unlock(&line.lock);
    wake(next);
    steering_undo(&self.steering); /* if it was served just as it gave up */
    return served;
}

static void put_back(void)
{
    if (atomic_fetch_add(&permits.free, 1) < 0 || atomic_load(&permits.waiting) == 0)
        return;
    pthread_mutex_lock(&line.lock);
    atomic_uint *first = nudge_if_free();
    pthread_mutex_unlock(&line.lock);
    wake(first);
}

/* False, with the permit kept, unless a waiter has this priority or a higher one. */
static bool hand_to_line(bool with_cpu, int least_priority)
{
    if (PEEK(&permits.waiting) == 0 || PEEK(&permits.free) < 0) /* an overdraft is repaid first */
        return false;
    atomic_uint *served = NULL, *next = NULL;
    pthread_mutex_lock(&line.lock);
    bool hands_on = line.first && line.first->priority >= least_priority;
    if (hands_on) {
        Waiter *waiter = with_cpu ? successor_on_this_cpu() : line.first;
        if (with_cpu && PEEK(&waiter->signal) == ASLEEP) /* only a holder of the lock moves it on from there */
            steer_to_this_cpu(&waiter->steering, permits_limit());
        served = tell(serve(waiter), GRANTED);
        next = nudge_if_free();
    }
    pthread_mutex_unlock(&line.lock);
    wake(served);
    wake(next);
    return hands_on;
}

static void hand_on(bool with_cpu)
{
    permits_review_line();
    if (!hand_to_line(with_cpu, PRIORITY_LOW))
        put_back();
}

bool permit_yield_to_higher(int priority)
{
    return permits_owed(priority + 1) > 0 && !PEEK(&line.closed) && !first_is_held_for_another_cpu(true) &&
           hand_to_line(true, priority + 1);
}

void permit_hand_on(void)
{
    hand_on(true);
}

void permit_hand_on_elsewhere(void)
{
    hand_on(false);
}

void permits_set_limit(int limit)
{
    int withheld = permits.total - (limit < 1 ? 1 : limit > permits.total ? permits.total : limit);
    int change = withheld - atomic_exchange_explicit(&permits.withheld, withheld, RELAXED);
    for (; change > 0; change--)
        permit_force();
    for (; change < 0; change++)
        put_back();
}

void permit_release_as(int priority)
{
    if (PEEK(&permits.waiting) == 0) {
        put_back();
        return;
    }
    permits_review_line();
    /* Handing on every time would make a convoy: each short run would idle a core for the length of a wake-up. */
    if (permits_waiting_from(priority) > 0 &&
        (permits_waiting_from(priority + 1) > 0 || clock_now() - PEEK(&line.last_moved) >= PASSING_LIMIT))
        permit_hand_on();
    else
        put_back();
}

bool permit_is_due(Nanos since, int priority)
{
    if (PEEK(&line.closed))
        return false;
    if (PEEK(&permits.free) < 0)
        return true;
    if (permits_waiting_from(priority) <= 0)
        return false;
    Nanos now = clock_now();
    return now - since >= TIME_SLICE && now >= PEEK(&line.first_due) && !first_is_held_for_another_cpu(false);
}

bool eviction_begin(int priority)
{
    int ahead = PEEK(&evictions.under_way);
    /* Pairs with eviction_end. So the debt, when it is read again, shows the permit of every helper no longer counted. */
    if (ahead >= permits_owed(priority) || !atomic_compare_exchange_strong(&evictions.under_way, &ahead, ahead + 1))
        return false;
    if (ahead < permits_owed(priority))
        return true;
    eviction_end();
    return false;
}

void eviction_end(void)
{
    atomic_fetch_sub(&evictions.under_way, 1);
}
