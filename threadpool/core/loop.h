/* parallel_for: the side of its owner, who calls it, and the side of a helper. */
#ifndef OARLOCK_LOOP_H
#define OARLOCK_LOOP_H

#include "../include/oarlock.h"
#include "thread.h"

PRIVATE void loop_run(size_t n, size_t grain, oarlock_range_fn body, void *arg);
/* See likely_lanes in hooks.h. */
PRIVATE int loop_likely_lanes(void);
/* Runs chunks until none is left within the helper's reach, or it is called away. */
PRIVATE void board_help(Board *board, const Lookout *lookout, Thread *self);
/* Whether a helper must drop what it is doing. Either it is now `evicted`, or it has taken on a higher priority. */
PRIVATE bool helper_is_called_away(Thread *self);

#endif
