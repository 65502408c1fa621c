/* Who holds the permits, by priority, and the requests with which a loop gets helpers at the cost of lower work.
 *
 * All of it is hints, so relaxed. A lost request is made again at the next chunk, and a stale one costs one helper's
 * spin, after which that helper withdraws it. Nothing here is used until permits_are_prioritised. */
#ifndef OARLOCK_PREEMPTION_H
#define OARLOCK_PREEMPTION_H

#include "priority.h"

/* A holder of a permit changes its priority. One that takes or gives up a permit counts as normal while without. */
PRIVATE void holders_move(bool is_helper, int from, int to);
/* Those with this priority or a higher one. */
PRIVATE int callers_from(int priority);
PRIVATE int helpers_from(int priority);
PRIVATE int holders_below(int priority);

/* Asks for up to `wanted` of the permits that lower work holds, for helpers. */
PRIVATE void helpers_request(int priority, int wanted);
/* Takes on one request from above `priority`, and returns its priority; or `priority` itself, if there is none. */
PRIVATE int helpers_take_request(int priority);
PRIVATE void helpers_withdraw_request(int priority);
PRIVATE void preemption_reset(void);

#endif
