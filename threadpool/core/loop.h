/* parallel_for, and the boards on which its owner posts shares for helpers. */
#ifndef OARLOCK_LOOP_H
#define OARLOCK_LOOP_H

#include "../include/oarlock.h"
#include "thread.h"

typedef struct Board Board;

/* False when out of memory. */
PRIVATE bool boards_reset(void);
PRIVATE void board_release(Board *board);

/* A board with work in this lane's share or, if `search`, in any share. */
PRIVATE Board *board_with_work(int lane, bool search);
/* Runs chunks until none is left or the helper's permit is wanted. */
PRIVATE void board_help(Board *board, Thread *self);

PRIVATE void loop_run(size_t n, size_t grain, oarlock_range_fn body, void *arg);

#endif
