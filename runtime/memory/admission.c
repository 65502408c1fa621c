#include "admission.h"

#include <time.h>

enum { PEER_RATIO = 8, PATIENCE = 2 /* seconds */ };

/* Taken twice by a run that lasts a millisecond at the least. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Ticket *first; /* running and waiting, in order of arrival */

static void forget_runs(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER, first = NULL; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_runs); }

static Ticket **link_to(const Ticket *ticket)
{
    Ticket **link = &first;
    while (*link && *link != ticket) link = &(*link)->next;
    return link;
}

static int are_peers(const Ticket *a, const Ticket *b)
{
    return a->work <= b->work * PEER_RATIO && b->work <= a->work * PEER_RATIO;
}

static int has_place(const Ticket *ticket)
{
    int ahead = 0;
    for (const Ticket *t = first; t != ticket && ahead < ticket->places; t = t->next) ahead += are_peers(t, ticket);
    return ahead < ticket->places;
}

static void wait_for_place(Ticket *ticket, double seconds)
{
    pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until); /* if the clock is set, the wait still ends when a place is free */
    const long long nanoseconds = until.tv_nsec + (long long)(seconds * 1e9);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    ticket->woken = &woken;
    while (!ticket->admitted && pthread_cond_timedwait(&woken, &lock, &until) == 0) {}
    pthread_cond_destroy(&woken);
}

void admit(const oarlock_api *pool, Ticket *ticket, double work, int places, double seconds)
{
    *ticket = (Ticket){.work = work, .places = places, .steering.thread = pthread_self()};
    pthread_mutex_lock(&lock);
    *link_to(NULL) = ticket;
    for (ticket->moved = !has_place(ticket); ticket->moved && !ticket->admitted && seconds > 0; seconds -= PATIENCE) {
        ticket->moved = 0;
        wait_for_place(ticket, seconds < PATIENCE ? seconds : PATIENCE);
    }
    ticket->admitted = 1;
    pthread_mutex_unlock(&lock);
    hooks_in(pool)->steering_undo(&ticket->steering);
}

void dismiss(const oarlock_api *pool, Ticket *ticket)
{
    pthread_mutex_lock(&lock);
    Ticket **link = link_to(ticket);
    if (*link) *link = ticket->next; /* in a forked child, it is not there */
    int woken = 0;
    for (Ticket *t = *link; t; t = t->next) {
        t->moved |= are_peers(t, ticket);
        if (t->admitted || !has_place(t)) continue;
        if (!woken++) hooks_in(pool)->steer_to_this_cpu(&t->steering, t->places); /* which this run is leaving */
        t->admitted = 1;
        pthread_cond_signal(t->woken);
    }
    pthread_mutex_unlock(&lock);
}
