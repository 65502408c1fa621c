/* A growable Chase-Lev deque of pointers. One owner pushes and pops at the bottom; anyone steals from the top. */
#ifndef OARLOCK_DEQUE_H
#define OARLOCK_DEQUE_H

#include "platform.h"

typedef struct Ring Ring;

/* All zeros is an empty deque. It holds items [top, bottom). */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t top;
    _Alignas(CACHE_LINE) _Atomic int64_t bottom;
    _Atomic(Ring *) ring;
} Deque;

/* False when out of memory. */
PRIVATE bool deque_push(Deque *deque, void *item);
/* The newest item and the oldest; NULL only if the deque was empty. */
PRIVATE void *deque_pop(Deque *deque);
PRIVATE void *deque_steal(Deque *deque);
PRIVATE void deque_destroy(Deque *deque);

static inline bool deque_has_items(Deque *deque)
{
    /* The recheck of the sleep protocol: pairs with the store to bottom in deque_push. */
    int64_t top = atomic_load(&deque->top);
    return atomic_load(&deque->bottom) > top;
}

#endif
