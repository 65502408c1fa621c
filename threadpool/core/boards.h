/* Boards, on which a loop's owner posts shares of the loop for helpers to find. Sizes are in units of one grain.
 *
 * A share is one cache line with all that is needed to run it, so a loop costs about one round trip for each lane and
 * has no word that every lane writes. */
#ifndef OARLOCK_BOARDS_H
#define OARLOCK_BOARDS_H

#include "../include/oarlock.h"
#include "latch.h"

typedef struct {
    oarlock_range_fn body;
    void *arg;
    size_t n, grain;
} Job;

typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t unclaimed; /* units [front, back), as back << 32 | front */
    Latch unfinished;
    /* A chunk is 1/divisor of what is unclaimed, within these bounds. Relaxed: a stale size is still a valid one. */
    atomic_uint divisor, least, most;
    Job job;
} Share;

/* A row of shares, one for each lane. */
typedef struct Board Board;

static inline Share *share_of(Board *board, int lane) { return (Share *)board + lane; }

static inline unsigned units_in(uint64_t range)
{
    return (unsigned)(range >> 32) - (unsigned)range;
}

/* False when out of memory. */
PRIVATE bool boards_reset(void);
/* NULL if all are in use. */
PRIVATE Board *board_take(void);
PRIVATE void board_release(Board *board);
PRIVATE int boards_in_use(void);
/* A board with work in this lane's share or, if `search`, in any share. */
PRIVATE Board *board_with_work(int lane, bool search);

#endif
