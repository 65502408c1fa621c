/* The memory of one run. Arenas are shared by all predictors, and each is used by one thread at a time.
 *
 * Blocks go to the lowest free address, which keeps the footprint small and reuses what is still in the cache. Between
 * runs an arena keeps what two recent runs have both needed, so one huge input's memory goes straight back. */
#ifndef OARLOCK_ARENA_H
#define OARLOCK_ARENA_H

#include <stddef.h>

typedef struct Arena Arena;

enum { LARGE_RUN = 4 << 20 }; /* bytes */

Arena *arena_take(int large);      /* for a run that is expected to be so, or not; null if out of memory */
size_t arena_return(Arena *arena); /* frees every block, and tells how many bytes the run needed */

/* Gives the system the arenas and recycled blocks that nothing is using, and the free pages of malloc's heap. */
void release_idle_memory(void);

/* Claims memory (memory_limit.h) that the caller will get from malloc. False if there is not that much. */
int arena_could_hold(Arena *arena, size_t bytes);
/* Says that what has been allocated has been written to, so that the system now counts it. */
void arena_settle(Arena *arena);

/* A block on a cache line, with one reference. Null if the machine or a cgroup has too little memory left. */
void *arena_allocate(Arena *arena, size_t bytes);
void block_retain(void *block);
void block_release(void *block);
int block_is_shared(const void *block);

/* A block counts as full until block_set_used says otherwise. block_extend claims `bytes` more, if there is room and
 * `end` is where the used part ends. No holder of the block reads that far, so it may be shared. */
void block_set_used(void *block, size_t bytes);
int block_extend(void *block, const char *end, size_t bytes);

#endif
