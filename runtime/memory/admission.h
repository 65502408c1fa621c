/* Limits how many runs that need much memory are under way. More of them than there are cores would finish no sooner,
 * since they would only take turns, and each would hold its memory meanwhile.
 *
 * A run waits only for its peers: those with no more than a few times its work, or less. So a short run never waits
 * for a long one, and a stream of short ones never keeps a long one out. Peers also have the same priority:
 * between priorities the permits decide. */
#ifndef OARLOCK_ADMISSION_H
#define OARLOCK_ADMISSION_H

#include "../../threadpool/core/hooks.h"

/* On the run's stack, from admit until dismiss. */
typedef struct Ticket {
    struct Ticket *next;
    double work;
    int limit; /* it may start once fewer peers than this are ahead of it */
    PrioritySource source;
    int priority; /* follows the source until the run is admitted */
    const ScopeTerms *scope; /* or NULL */
    int admitted, peer_finished, higher_finished;
    int cpu;          /* where it is likely to wake, or negative if that does not matter */
    int times_passed; /* by later peers, which would wake on the CPU that had come free */
    pthread_cond_t *woken;
    Steering steering;
} Ticket;

/* Waits until fewer than `limit` peers are ahead. It goes on regardless if no peer has finished for a while, so that
 * a run which is stuck holds nobody up for long; once the check says to stop, which it asks about every 20 ms
 * with no lock held; and within a slice if the check's scope stops. In every case, the pool's `enter` and then
 * `dismiss` must follow. */
void admit(const oarlock_api *pool, Ticket *ticket, double work, int limit, StopCheck check);
void dismiss(const oarlock_api *pool, Ticket *ticket);

#endif
