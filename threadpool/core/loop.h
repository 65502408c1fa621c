/* parallel_for: the side of its owner, who calls it, and the side of a helper. */
#ifndef OARLOCK_LOOP_H
#define OARLOCK_LOOP_H

#include "../include/oarlock.h"
#include "thread.h"

PRIVATE void loop_run(size_t n, size_t grain, oarlock_range_fn body, void *arg);
/* See likely_lanes in hooks.h. */
PRIVATE int loop_likely_lanes(void);
/* Runs chunks until none is left or the helper's permit is wanted. */
PRIVATE void board_help(Board *board, Thread *self);

#endif
