/* Sets of lanes, as bits. */
#ifndef OARLOCK_LANES_H
#define OARLOCK_LANES_H

#include "permits.h"

enum { LANE_WORDS = MAX_PERMITS / 64 };

typedef struct {
    uint64_t words[LANE_WORDS];
} Lanes;

static inline uint64_t lane_bit(int lane) { return (uint64_t)1 << (lane & 63); }
static inline int lane_words_in_use(void) { return (permits.total + 63) / 64; }

/* Removes and returns the first lane of the set from `start` on, going round; negative if the set is empty. */
static inline int lanes_take_next(Lanes *set, int start)
{
    int words = lane_words_in_use(), word = start / 64;
    uint64_t ahead = set->words[word] & -lane_bit(start);
    for (int looked = 0; !ahead; looked++) {
        if (looked == words)
            return -1;
        word = word + 1 == words ? 0 : word + 1;
        ahead = set->words[word];
    }
    int lane = word * 64 + __builtin_ctzll(ahead);
    set->words[word] &= ~lane_bit(lane);
    return lane;
}

#endif
