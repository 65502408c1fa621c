/* A growable Chase-Lev deque of non-null pointers. One owner pushes and pops at the bottom; anyone steals the top.
 *
 * The orders that Chase and Lev get from fences are carried by top and bottom themselves. What a spawn or a join runs is
 * inline; the rest is in deque.c. */
#ifndef OARLOCK_DEQUE_H
#define OARLOCK_DEQUE_H

#include "platform.h"

typedef struct Ring {
    int64_t mask;
    struct Ring *outgrown;   /* kept, since a thief may still be reading it; together they are smaller than this one */
    _Atomic(void *) items[]; /* relaxed: published by bottom, and a stale read loses the exchange on top */
} Ring;

/* All zeros is an empty deque. It holds the items at positions [top, bottom). */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t top;
    _Alignas(CACHE_LINE) _Atomic int64_t bottom;
    _Atomic(Ring *) ring;
} Deque;

/* False when out of memory. The push precedes any later look for sleepers, as the sleep protocol needs. */
PRIVATE bool deque_push(Deque *deque, void *item);
/* The oldest item; NULL only if the deque was empty. */
PRIVATE void *deque_steal(Deque *deque);
/* The two halves of a steal. What was peeked must not be touched unless its position is then claimed. */
PRIVATE void *deque_peek(Deque *deque, int64_t *position);
PRIVATE bool deque_claim(Deque *deque, int64_t position);
PRIVATE void deque_destroy(Deque *deque);

PRIVATE Ring *deque_grow(Deque *deque, int64_t top, int64_t bottom);

/* For the owner: the position of the next push. */
static inline int64_t deque_end(Deque *deque)
{
    return PEEK(&deque->bottom);
}

static inline bool deque_fill_slot(Deque *deque, int64_t bottom, void *item)
{
    /* Pairs with deque_claim: a thief has read its slot before we reuse that. */
    int64_t top = atomic_load_explicit(&deque->top, ACQUIRE);
    Ring *ring = PEEK(&deque->ring);
    if (UNLIKELY(!ring || bottom - top > ring->mask) && !(ring = deque_grow(deque, top, bottom)))
        return false;
    POKE(&ring->items[bottom & ring->mask], item);
    return true;
}

/* A cheaper push, for an item that its owner will run itself if every sleeper misses it. */
static inline bool deque_offer(Deque *deque, void *item)
{
    int64_t bottom = deque_end(deque);
    if (!deque_fill_slot(deque, bottom, item))
        return false;
    atomic_store_explicit(&deque->bottom, bottom + 1, RELEASE); /* pairs with deque_peek */
    return true;
}

/* The newest item; NULL only if the deque was empty. */
static inline void *deque_pop(Deque *deque)
{
    int64_t last = deque_end(deque) - 1;
    if (last < PEEK(&deque->top)) /* top only grows, so a stale value cannot make it look empty */
        return NULL;
    /* Store bottom then load top, against deque_peek's top then bottom: at least one of us sees the other. */
    atomic_store(&deque->bottom, last);
    int64_t top = atomic_load(&deque->top);
    Ring *ring = PEEK(&deque->ring);
    void *item = PEEK(&ring->items[last & ring->mask]);
    if (top < last)
        return item;
    if (top > last || !deque_claim(deque, top)) /* the only item goes to whoever moves top */
        item = NULL;
    atomic_store_explicit(&deque->bottom, last + 1, RELEASE); /* pairs with deque_peek, which finds it empty */
    return item;
}

static inline bool deque_has_items(Deque *deque)
{
    /* The recheck of the sleep protocol: pairs with the store to bottom in deque_push. */
    int64_t top = atomic_load(&deque->top);
    return atomic_load(&deque->bottom) > top;
}

#endif
