/* Helpers: one native thread for each lane but the first. They never run Python, so no loop waits for the GIL. */
#ifndef OARLOCK_HELPERS_H
#define OARLOCK_HELPERS_H

#include "stats.h"

PRIVATE void helpers_reset(void);
/* Starts the threads, the first time. */
PRIVATE void helpers_start(void);

/* Wakes up to `wanted` sleeping helpers, each with a spare permit. Returns how many. */
PRIVATE int helpers_recruit(int wanted);
/* Hints: a helper may fall asleep at any moment. helpers_list_awake gives up to `limit` lanes, lowest first. */
PRIVATE int helpers_count_awake(void);
PRIVATE int helpers_list_awake(int *lanes, int limit);

PRIVATE Stats helper_stats(int lane);

#endif
