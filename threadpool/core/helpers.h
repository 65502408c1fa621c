/* Helpers: one native thread for each lane but the first. They never run Python, so no loop waits for the GIL. */
#ifndef OARLOCK_HELPERS_H
#define OARLOCK_HELPERS_H

#include "stats.h"

/* Sets the threads' main function. Its argument is the helper's lane, which is the same in every loop. */
PRIVATE void helpers_init(void *(*main)(void *lane));
PRIVATE void helpers_reset(void);
/* Starts the threads, the first time. */
PRIVATE void helpers_start(void);

/* Wakes up to `wanted` sleeping helpers, each with a spare permit. Returns how many. */
PRIVATE int helpers_recruit(int wanted);
/* Gives the calling thread's own permit, and its CPU, to a sleeping helper, for work of this priority or a higher one.
 * False, with the permit kept, if none is asleep. */
PRIVATE bool helpers_hand_permit(int priority);
/* Hints: a helper may fall asleep at any moment. helpers_list_awake gives up to `limit` lanes, lowest first. */
PRIVATE int helpers_count_awake(void);
PRIVATE int helpers_list_awake(int *lanes, int limit);

PRIVATE Counters *helper_counters(int lane);

/* For a helper itself, in this order. It holds a permit from the return of the first to the call of the second.
 * The first returns the least priority that the helper is to serve. */
PRIVATE int helper_await_call(int lane);
/* Returns whether the helper only got in its caller's way. It must then nap, and is not called until the nap ends. */
PRIVATE bool helper_hand_back_permit(int lane, bool was_idle);
PRIVATE void helper_nap(int lane);

#endif
