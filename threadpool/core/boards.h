/* Boards, on which a loop's owner posts shares of the loop for helpers to find. Sizes are in units of one grain.
 *
 * A share is one cache line with all that is needed to run it, so a loop costs about one round trip for each lane and
 * has no word that every lane writes. */
#ifndef OARLOCK_BOARDS_H
#define OARLOCK_BOARDS_H

#include "../include/oarlock.h"
#include "latch.h"
#include "topology.h"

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

/* Its first line is written only when a value changes, so it stays in the helpers' caches from loop to loop. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t dealt[LANE_WORDS]; /* the lanes that have a share; a hint, so relaxed */
    atomic_int priority;                                     /* its owner's; likewise */
    struct Rack *rack;
    int index;
    Share shares[]; /* one for each lane */
} Board;

/* How far a helper has got in going round the boards. All zeros but the lane is a fresh one. */
typedef struct {
    int lane;
    unsigned searches;
    Board *helped, *polled, *searched; /* the latest of each */
} Lookout;

/* At each distance, and at any, one for each doubling up to MAX_PERMITS; and one that changes with each search. */
enum { MAX_VICTIMS = (DISTANCES + 1) * 8 + 1 };
_Static_assert(MAX_PERMITS <= 1 << 8, "room for the victims");

static inline Share *share_of(Board *board, int lane) { return &board->shares[lane]; }
static inline int board_priority(Board *board) { return PEEK(&board->priority); }

static inline void board_note_priority(Board *board, int priority)
{
    if (board_priority(board) != priority)
        POKE(&board->priority, priority);
}

/* The lanes are in rising order. */
static inline void board_note_lanes(Board *board, const int *lanes, int count)
{
    for (int word = 0, i = 0; 64 * word < permits.total; word++) {
        uint64_t dealt = 0;
        for (; i < count && lanes[i] < 64 * (word + 1); i++)
            dealt |= lane_bit(lanes[i]);
        if (PEEK(&board->dealt[word]) != dealt)
            POKE(&board->dealt[word], dealt);
    }
}

static inline unsigned units_in(uint64_t range)
{
    return (unsigned)(range >> 32) - (unsigned)range;
}

/* False when out of memory. */
PRIVATE bool boards_reset(void);
/* NULL when out of memory. */
PRIVATE Board *board_take(void);
PRIVATE void board_release(Board *board);
PRIVATE int boards_in_use(void);

/* Each returns a board with work of this priority or a higher one, or NULL. A poll reads the helper's own share of two
 * boards. A search reads its victims' shares too, on a few boards, and picks the highest. Both go round all in time. */
PRIVATE Board *boards_poll(Lookout *lookout, int least_priority);
PRIVATE Board *boards_search(Lookout *lookout, int least_priority);
/* The lanes that a helper steals from, nearest first. Returns how many: MAX_VICTIMS at most. */
PRIVATE int board_list_victims(Board *board, const Lookout *lookout, int *victims);

#endif
