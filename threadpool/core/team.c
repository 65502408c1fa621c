/* How a team gets its permits and its threads.
 *
 * A leader may hold a lock, or the GIL, that the permits' holders want. So every wait for permits here has a limit,
 * after which the team overdraws. Teammates are threads of their own, since a helper may be in a chunk that waits for
 * the leader. They hold no permit between teams. */
#include "team.h"

#include "brackets.h"
#include "helpers.h"
#include "pool.h"

#define PATIENCE (100 * MILLISECOND)
#define OVERDUE (2 * MILLISECOND)     /* after this long, newcomers may no longer pass a waiting team */
#define GRACE MILLISECOND             /* for the holders of overdrawn permits to reach a checkpoint */
#define TEAM_SPIN (300 * MICROSECOND) /* bridges the serial steps between the products of a factorisation */
#define RETIRE_AFTER (2 * SECOND)

enum { POLLS_PER_LOOK = 64 }; /* a teammate's look at the permits costs its leader cache misses */

/* The gate keeps teams from overdrawing against each other: neither would reach a checkpoint, and both would spin. */
static struct {
    _Alignas(CACHE_LINE) atomic_uint members; /* of the teams that have passed it and not ended */
    atomic_int waiting, overdue;
} gate;

static bool try_gate(unsigned *members, int size)
{
    while (*members == 0 || (int)*members + size <= permits_limit())
        if (atomic_compare_exchange_weak(&gate.members, members, *members + size))
            return true;
    return false;
}

static bool wait_at_gate(int size, Nanos start, Nanos end)
{
    bool passed = false, overdue = false;
    atomic_fetch_add(&gate.waiting, 1); /* this and the load of `members` pair with team_leave */
    for (Nanos now = start; now < end; now = clock_now()) {
        if (!overdue && now >= start + OVERDUE) {
            overdue = true;
            atomic_fetch_add_explicit(&gate.overdue, 1, RELAXED); /* only a hint, for fairness */
        }
        unsigned members = atomic_load(&gate.members);
        if ((passed = (overdue || !PEEK(&gate.overdue)) && try_gate(&members, size)))
            break;
        futex_wait(&gate.members, members, (overdue || end < start + OVERDUE ? end : start + OVERDUE) - now);
    }
    atomic_fetch_sub_explicit(&gate.overdue, overdue, RELAXED);
    atomic_fetch_sub(&gate.waiting, 1);
    return passed;
}

/* Passes the gate and takes the leader's permit, in that order, so that no core idles while a team waits. */
static void wait_for_turn(Thread *self, int size, Nanos patience)
{
    unsigned members = PEEK(&gate.members);
    bool passed = size == 1 || (!PEEK(&gate.overdue) && try_gate(&members, size));
    bool outranked = permits_are_prioritised() && permits_waiting_from(priority_at(self->priority) + 1) > 0;
    if (passed && !outranked && permit_try())
        return;
    Nanos start = clock_now(), end = start + patience;
    worker_excuse(self->worker, true);
    if (!passed && !wait_at_gate(size, start, end))
        atomic_fetch_add(&gate.members, size);
    Nanos left = end - clock_now();
    Turn turn = {.steerable = self->worker != NULL, .priority = self->priority};
    if ((outranked || !permit_try()) && !(left > 0 && permit_wait(&turn, left)))
        permit_force();
    worker_excuse(self->worker, false);
}

/* Members spin on one another, so one that had to share its core would hold up them all. */
static void await_repayment(Thread *self, int size)
{
    int unpayable = size > permits_limit() ? size - permits_limit() : 0;
    if (PEEK(&permits.free) + unpayable >= 0 || !backoff_allows_spin(&self->team_backoff))
        return;
    bool repaid;
    for (Nanos end = clock_now() + GRACE; !(repaid = PEEK(&permits.free) + unpayable >= 0) && clock_now() < end;)
        cpu_relax();
    backoff_record(&self->team_backoff, repaid);
}

void team_enter(int size, Nanos patience)
{
    Thread *self = &this_thread;
    helpers_start();
    if (self->has_permit || self->helper_lane || self->flips == MAX_FLIPS) { /* others may be waiting for this thread */
        thread_enter();
        if (size > 1)
            atomic_fetch_add(&gate.members, size);
    } else {
        wait_for_turn(self, size, patience);
        thread_enter_with_permit();
        worker_set_native(self->worker, self->permit_since);
    }
    if (size == 1)
        return;
    /* To wait in line for each would idle the cores that it has. An overdraft is repaid at the next checkpoints. */
    for (int member = 1; member < size; member++)
        permit_force();
    await_repayment(self, size);
}

void team_leave(int size)
{
    for (int member = 1; member < size; member++)
        permit_release();
    thread_leave();
    if (size == 1)
        return;
    atomic_fetch_sub(&gate.members, size); /* this and the load pair with wait_at_gate */
    if (atomic_load(&gate.waiting))
        futex_wake(&gate.members);
}

void team_take_part(oarlock_task_fn fn, void *arg)
{
    Thread *self = &this_thread;
    bool had_permit = self->has_permit;
    if (!had_permit)
        self->permit_since = clock_now();
    self->has_permit = true; /* one of the leader's */
    self->teams++;
    thread_enter(); /* so that thread_leave releases what the part's loops and spawns have kept */
    fn(arg);
    thread_leave();
    self->teams--;
    if (!had_permit)
        thread_end_helping(self); /* a part that blocked, or changed its priority, has been counted as a holder */
    self->has_permit = had_permit;
}

enum { AWAKE, ASLEEP, CALLED };

typedef struct {
    oarlock_member_fn fn;
    void *arg;
    int member;
} Part;

typedef struct Teammate {
    _Alignas(CACHE_LINE) atomic_uint signal;
    Part part; /* this and the next are published by CALLED */
    Latch *unfinished;
    _Alignas(CACHE_LINE) struct Teammate *next; /* among the idle, or in one leader's team */
} Teammate;

static struct {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    Teammate *idle; /* the latest first, so that a member keeps its thread, and the rest can retire */
} teammates = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void do_part(void *arg)
{
    Part *part = arg;
    part->fn(part->arg, part->member);
}

/* False if a leader has taken the teammate, and so will call it or put it back. */
static bool retire(Teammate *self)
{
    pthread_mutex_lock(&teammates.lock);
    Teammate **link = &teammates.idle;
    while (*link && *link != self)
        link = &(*link)->next;
    bool was_idle = *link;
    if (was_idle)
        *link = self->next;
    pthread_mutex_unlock(&teammates.lock);
    return was_idle;
}

/* Whether a core is spare or is a team's. One team's end changes both, so the first is read again. */
static bool may_spin(void)
{
    return permits_allow_spinning() || (PEEK(&gate.members) && PEEK(&permits.free) >= 0) || permits_allow_spinning();
}

/* False once the teammate has retired. */
static bool await_call(Teammate *self)
{
    Nanos end = clock_now() + TEAM_SPIN;
    for (unsigned polls = 1; PEEK(&self->signal) != CALLED; polls++) {
        if (polls % POLLS_PER_LOOK == 0 && (clock_now() >= end || !may_spin()))
            break;
        cpu_relax();
    }
    unsigned signal = AWAKE; /* each load and the exchange pair with call */
    if (atomic_load(&self->signal) == CALLED || !atomic_compare_exchange_strong(&self->signal, &signal, ASLEEP))
        return true;
    for (;;) {
        futex_wait(&self->signal, ASLEEP, RETIRE_AFTER);
        if (atomic_load(&self->signal) == CALLED)
            return true;
        if (retire(self))
            return false;
    }
}

static void *teammate_main(void *arg)
{
    static atomic_int started; /* relaxed: only a name */
    Teammate *self = arg;
    thread_set_up("teammate", atomic_fetch_add_explicit(&started, 1, RELAXED) % 1000);
    while (await_call(self)) {
        team_take_part(do_part, &self->part);
        POKE(&self->signal, AWAKE); /* the latch orders this before the next call */
        latch_count_down(self->unfinished, 1);
    }
    free(self);
    return NULL;
}

static void call(Teammate *teammate, Part part, Latch *unfinished)
{
    teammate->part = part;
    teammate->unfinished = unfinished;
    if (atomic_exchange(&teammate->signal, CALLED) == ASLEEP) /* pairs with await_call */
        futex_wake(&teammate->signal);
}

static void dismiss(Teammate *first)
{
    if (!first)
        return;
    Teammate *last = first;
    while (last->next)
        last = last->next;
    pthread_mutex_lock(&teammates.lock);
    last->next = teammates.idle;
    teammates.idle = first;
    pthread_mutex_unlock(&teammates.lock);
}

/* A list of `wanted` teammates; or NULL, if there are not that many threads to be had. */
static Teammate *gather(int wanted)
{
    Teammate *first = NULL, **end = &first;
    pthread_mutex_lock(&teammates.lock);
    for (; wanted && teammates.idle; wanted--) {
        *end = teammates.idle;
        teammates.idle = teammates.idle->next;
        end = &(*end)->next;
    }
    pthread_mutex_unlock(&teammates.lock);
    for (*end = NULL; wanted; wanted--) {
        Teammate *recruit = allocate_lines(sizeof *recruit);
        if (!recruit || !thread_start(teammate_main, recruit, false)) {
            free(recruit);
            dismiss(first);
            return NULL;
        }
        *end = recruit;
        end = &recruit->next;
    }
    return first;
}

int team_run_within(Nanos patience, int size, oarlock_member_fn fn, void *arg)
{
    if (size < 1 || size > MAX_PERMITS)
        return -1;
    team_enter(size, patience);
    Teammate *first = size > 1 ? gather(size - 1) : NULL;
    if (size > 1 && !first) {
        team_leave(size);
        return -1;
    }
    Latch unfinished;
    latch_reset(&unfinished, size - 1);
    int member = 1;
    for (Teammate *teammate = first; teammate; teammate = teammate->next)
        call(teammate, (Part){fn, arg, member++}, &unfinished);
    team_take_part(do_part, &(Part){fn, arg, 0});
    if (!latch_spin(&unfinished, size <= permits_limit() ? TEAM_SPIN : 0)) {
        worker_excuse(this_thread.worker, true);
        while (!latch_sleep(&unfinished, FOREVER)) {}
        worker_excuse(this_thread.worker, false);
    }
    dismiss(first);
    team_leave(size);
    return 0;
}

int team_run(int size, oarlock_member_fn fn, void *arg)
{
    return team_run_within(PATIENCE, size, fn, arg);
}

void teams_reset(void)
{
    pthread_mutex_init(&teammates.lock, NULL);
    teammates.idle = NULL;
    POKE(&gate.members, 0);
    POKE(&gate.waiting, 0);
    POKE(&gate.overdue, 0);
}
