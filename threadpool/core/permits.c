/* How permits change hands: freely while that keeps cores busy, and in the order of the line often enough for fairness.
 *
 * No waiter is forgotten. It raises `waiting` and then reads `free`; a releaser raises `free` and then reads `waiting`.
 * All four are sequentially consistent, so either the waiter finds the permit or the releaser nudges the line. */
#include "permits.h"

#define TIME_SLICE (2 * MILLISECOND) /* a holder is left alone for this long */
#define REST (10 * MILLISECOND)      /* and then rests for this long, so that long runs do not trade caches every slice */
#define PASSING_LIMIT MILLISECOND    /* how long running threads may pass the line while it stands still */
#define SPIN (3 * MICROSECOND)       /* long enough for an idle helper to notice */

enum { WAITING, ASLEEP, NUDGED, GRANTED };

typedef struct Waiter {
    struct Waiter *next;
    Nanos due;
    bool rests; /* it has had a slice */
    int cpu;    /* from likely_wake_cpu */
    atomic_uint signal;
    Steering steering; /* published by GRANTED */
} Waiter;

Permits permits;

static struct {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    Waiter *first; /* sorted by due */
    int resting;
    /* Hints for those who do not take the lock, so relaxed. */
    _Atomic Nanos first_due, last_moved;
    atomic_int first_cpu;
    _Atomic Nanos first_held_until; /* till then, the first in line is kept for a permit from its own CPU */
    atomic_bool closed;
} line;

void permits_reset(int total, int held)
{
    pthread_mutex_init(&line.lock, NULL);
    line.first = NULL;
    line.resting = 0;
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

/* A waiter is kept for its own CPU for one slice at the front of the line, since a holder there yields within that. */
static void note_new_first(void)
{
    Waiter *first = line.first;
    POKE(&line.first_due, first ? first->due : FOREVER);
    POKE(&line.first_cpu, first ? first->cpu : -1);
    if (first && first->cpu >= 0) {
        Nanos now = clock_now();
        POKE(&line.first_held_until, (now > first->due ? now : first->due) + TIME_SLICE);
    }
}

static bool first_is_held_for_another_cpu(void)
{
    int cpu = PEEK(&line.first_cpu);
    return cpu >= 0 && cpu != current_cpu() && clock_now() < PEEK(&line.first_held_until);
}

/* Under the lock. Who should have the permit of a thread that is leaving its CPU. */
static Waiter *successor_on_this_cpu(void)
{
    if (first_is_held_for_another_cpu()) {
        int cpu = current_cpu();
        for (Waiter *waiter = line.first->next; waiter; waiter = waiter->next)
            if (waiter->cpu == cpu)
                return waiter;
    }
    return line.first;
}

static void join_line(Waiter *waiter)
{
    line.resting += waiter->rests;
    Waiter **link = &line.first;
    while (*link && (*link)->due <= waiter->due)
        link = &(*link)->next;
    waiter->next = *link;
    *link = waiter;
    if (link == &line.first)
        note_new_first();
    atomic_fetch_add(&permits.waiting, 1);
}

static void leave_line(Waiter *waiter)
{
    Waiter **link = &line.first;
    while (*link != waiter)
        link = &(*link)->next;
    *link = waiter->next;
    line.resting -= waiter->rests;
    if (link == &line.first)
        note_new_first();
    atomic_fetch_sub(&permits.waiting, 1);
}

static Waiter *serve(Waiter *served)
{
    POKE(&line.last_moved, clock_now());
    leave_line(served);
    return served;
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
    Waiter self = {.rests = turn->rests, .steering = {pthread_self(), turn->steerable}};
    self.cpu = likely_wake_cpu(turn->steerable);
    bool served = true;
    pthread_mutex_lock(&line.lock);
    /* The rest grows with the crowd, or all would be overdue, and every core would change hands at every slice. */
    if (!turn->due)
        turn->due = now + (turn->rests ? REST + REST * line.resting / permits_limit() : 0);
    self.due = turn->due;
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
        if ((signal = await_signal(&self, first && !self.rests ? now + SPIN : 0, end)) == GRANTED) {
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

static void hand_on(bool with_cpu)
{
    if (PEEK(&permits.waiting) > 0 && PEEK(&permits.free) >= 0) { /* an overdraft is repaid first */
        pthread_mutex_lock(&line.lock);
        if (line.first) {
            Waiter *waiter = with_cpu ? successor_on_this_cpu() : line.first;
            if (with_cpu && PEEK(&waiter->signal) == ASLEEP) /* only a holder of the lock moves it on from there */
                steer_to_this_cpu(&waiter->steering, permits_limit());
            atomic_uint *served = tell(serve(waiter), GRANTED), *next = nudge_if_free();
            pthread_mutex_unlock(&line.lock);
            wake(served);
            wake(next);
            return;
        }
        pthread_mutex_unlock(&line.lock);
    }
    put_back();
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

void permit_release(void)
{
    /* Handing on every time would make a convoy: each short run would idle a core for the length of a wake-up. */
    if (PEEK(&permits.waiting) > 0 && clock_now() - PEEK(&line.last_moved) >= PASSING_LIMIT)
        permit_hand_on();
    else
        put_back();
}

bool permit_is_due(Nanos since)
{
    if (PEEK(&line.closed))
        return false;
    if (PEEK(&permits.free) < 0)
        return true;
    Nanos now = clock_now();
    return now - since >= TIME_SLICE && now >= PEEK(&line.first_due) && !first_is_held_for_another_cpu();
}
