#include "admission.h"

#include <time.h>

#define PATIENCE (2 * SECOND)
#define POLL (20 * MILLISECOND)
enum { PEER_RATIO = 8 };
enum { PASSES_PER_CORE = 2 }; /* so being passed delays a run by the length of about this many runs, at most */

/* One lock will do: a run takes it twice, and only runs of a millisecond or more come here. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Ticket *first; /* running and waiting, in order of arrival */
static Ticket *watcher; /* the one waiter that wakes every slice, to see if any has been raised or its scope has stopped */

static void forget_runs(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER, first = watcher = NULL; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_runs); }

static Ticket **link_to(const Ticket *ticket)
{
    Ticket **link = &first;
    while (*link && *link != ticket) link = &(*link)->next;
    return link;
}

static int are_peers(const Ticket *a, const Ticket *b)
{
    return a->priority == b->priority && a->work <= b->work * PEER_RATIO && b->work <= a->work * PEER_RATIO;
}

/* Whether the run could start if it stood where `position` does. */
static int may_start_at(const Ticket *ticket, const Ticket *position)
{
    int ahead = 0;
    for (const Ticket *t = first; t != position && ahead < ticket->limit; t = t->next) ahead += are_peers(t, ticket);
    return ahead < ticket->limit;
}

static int may_start(const Ticket *ticket) { return may_start_at(ticket, ticket); }

/* The run at `link` is next, but a core that came free on `cpu` would stand idle if that run woke on another. So a later
 * peer that will wake on `cpu` moves ahead of it, unless that passes a run which has been passed too often. */
static void prefer_run_on(int cpu, Ticket **link)
{
    Ticket *next = *link, **later = link;
    if (cpu < 0 || next->cpu < 0 || next->cpu == cpu) return;
    for (Ticket *t; (t = *later); later = &t->next) {
        if (t->admitted) continue;
        if (t->cpu == cpu && are_peers(t, next) && may_start_at(t, next)) {
            for (Ticket *passed = next; passed != t; passed = passed->next) passed->times_passed++;
            *later = t->next, t->next = next, *link = t;
            return;
        }
        if (t->times_passed >= PASSES_PER_CORE * t->limit) return;
    }
}

static void sleep_briefly(pthread_cond_t *woken, Nanos span)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until); /* if the clock is set, the wait still ends when the run is admitted */
    const Nanos nanoseconds = until.tv_nsec + span;
    until = (struct timespec){until.tv_sec + nanoseconds / SECOND, nanoseconds % SECOND};
    pthread_cond_timedwait(woken, &lock, &until);
}

static void follow_priorities(void)
{
    int changed = 0;
    for (Ticket *t = first; t; t = t->next) {
        const int priority = t->admitted ? t->priority : priority_at(t->source);
        changed |= priority != t->priority;
        t->priority = priority;
    }
    for (Ticket *t = first; changed && t; t = t->next)
        if (!t->admitted && may_start(t)) t->admitted = 1, pthread_cond_signal(t->woken);
}

static void let_stopped_runs_go(void)
{
    for (Ticket *t = first; t; t = t->next)
        if (!t->admitted && scope_stop(t->scope)) t->admitted = 1, pthread_cond_signal(t->woken);
}

static int needs_watching(const Ticket *ticket) { return ticket->source || ticket->scope; }

/* The latest arrival is likely to wait longest. */
static void pass_on_watch(void)
{
    watcher = NULL;
    for (Ticket *t = first; t; t = t->next)
        if (!t->admitted && needs_watching(t)) watcher = t;
    if (watcher) pthread_cond_signal(watcher->woken);
}

/* Peers that higher work has kept from the cores are slow and not stuck, so their waiters go on only one at a time. */
static void lose_patience(Ticket *ticket)
{
    for (Ticket *t = first; t; t = t->next)
        if (t->higher_finished && are_peers(t, ticket)) t->higher_finished = 0, t->peer_finished = 1;
}

static void wait_for_turn(const Hooks *hooks, Ticket *ticket, StopCheck check)
{
    pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
    ticket->woken = &woken;
    for (Nanos last_progress = clock_now(), last_asked = last_progress; !ticket->admitted;) {
        if (!watcher && needs_watching(ticket)) watcher = ticket;
        ticket->cpu = hooks->likely_wake_cpu(ticket->steering.allowed);
        sleep_briefly(&woken, watcher == ticket ? TIME_SLICE : POLL);
        if (watcher == ticket) follow_priorities(), let_stopped_runs_go();
        if (ticket->admitted) break;
        if (watcher == ticket && clock_now() - last_asked < POLL) continue;
        pthread_mutex_unlock(&lock);
        const int stops = check.should_stop(check.arg);
        pthread_mutex_lock(&lock);
        if (stops) break;
        last_asked = clock_now();
        if (ticket->peer_finished) ticket->peer_finished = 0, last_progress = last_asked;
        if (last_asked - last_progress >= PATIENCE) {
            lose_patience(ticket);
            break;
        }
    }
    ticket->admitted = 1;
    if (watcher == ticket) pass_on_watch();
    pthread_cond_destroy(&woken);
}

void admit(const oarlock_api *pool, Ticket *ticket, double work, int limit, StopCheck check)
{
    const PrioritySource source = hooks_in(pool)->priority_source();
    *ticket = (Ticket){.work = work, .limit = limit, .source = source, .priority = priority_at(source), .scope = check.scope};
    pthread_mutex_lock(&lock);
    *link_to(NULL) = ticket;
    const int waits = !may_start(ticket);
    if (waits) {
        hooks_in(pool)->admission_begin(&ticket->steering);
        wait_for_turn(hooks_in(pool), ticket, check);
    }
    ticket->admitted = 1;
    pthread_mutex_unlock(&lock);
    if (waits) hooks_in(pool)->admission_end(&ticket->steering);
}

void dismiss(const oarlock_api *pool, Ticket *ticket)
{
    pthread_mutex_lock(&lock);
    Ticket **link = link_to(ticket);
    if (*link) *link = ticket->next; /* a forked child has forgotten the ticket */
    if (ticket->priority > PRIORITY_NORMAL || watcher) /* with no watcher, no waiter is low */
        for (Ticket *t = first; t; t = t->next) t->higher_finished |= ticket->priority > t->priority;
    int woken = 0;
    for (Ticket *t; (t = *link); link = &t->next) {
        if (!woken && !t->admitted && may_start(t)) { /* the first to be woken gets the CPU that this run is leaving */
            prefer_run_on(hooks_in(pool)->likely_wake_cpu(false), link);
            t = *link, woken = 1;
            hooks_in(pool)->steer_to_this_cpu(&t->steering, t->limit);
        }
        t->peer_finished |= are_peers(t, ticket);
        if (t->admitted || !may_start(t)) continue;
        t->admitted = 1;
        pthread_cond_signal(t->woken);
    }
    pthread_mutex_unlock(&lock);
}
