/* The deque's operations. The orders that Chase and Lev get from fences are carried by top and bottom themselves. */
#include "deque.h"

enum { FIRST_CAPACITY = 64 };

struct Ring {
    int64_t mask;
    Ring *outgrown; /* kept, since a thief may still be reading it; together they are smaller than this one */
    _Atomic(void *) items[]; /* relaxed: published by bottom, and a stale read loses the exchange on top */
};

static Ring *grow(Deque *deque, Ring *old, int64_t top, int64_t bottom)
{
    int64_t capacity = old ? 2 * (old->mask + 1) : FIRST_CAPACITY;
    Ring *ring = calloc(1, sizeof *ring + capacity * sizeof *ring->items);
    if (!ring)
        return NULL;
    ring->mask = capacity - 1;
    ring->outgrown = old;
    for (int64_t i = top; i < bottom; i++)
        POKE(&ring->items[i & ring->mask], PEEK(&old->items[i & old->mask]));
    atomic_store_explicit(&deque->ring, ring, RELEASE); /* pairs with deque_steal */
    return ring;
}

bool deque_push(Deque *deque, void *item)
{
    int64_t bottom = PEEK(&deque->bottom);
    /* Pairs with a thief's exchange: it has read its slot before we reuse that. */
    int64_t top = atomic_load_explicit(&deque->top, ACQUIRE);
    Ring *ring = PEEK(&deque->ring);
    if ((!ring || bottom - top > ring->mask) && !(ring = grow(deque, ring, top, bottom)))
        return false;
    POKE(&ring->items[bottom & ring->mask], item);
    /* Publishes the item to deque_steal, and precedes the pusher's look for sleepers. */
    atomic_store(&deque->bottom, bottom + 1);
    return true;
}

void *deque_pop(Deque *deque)
{
    int64_t last = PEEK(&deque->bottom) - 1;
    if (last < PEEK(&deque->top)) /* top only grows, so a stale value cannot make it look empty */
        return NULL;
    /* Store bottom then load top, against a thief's top then bottom: at least one of us sees the other. */
    atomic_store(&deque->bottom, last);
    int64_t top = atomic_load(&deque->top);
    Ring *ring = PEEK(&deque->ring);
    void *item = PEEK(&ring->items[last & ring->mask]);
    if (top < last)
        return item;
    /* The only item goes to whoever moves top: pairs with the exchange in deque_steal. */
    if (top > last || !atomic_compare_exchange_strong(&deque->top, &top, top + 1))
        item = NULL;
    atomic_store(&deque->bottom, last + 1);
    return item;
}

void *deque_steal(Deque *deque)
{
    for (;;) {
        int64_t top = atomic_load(&deque->top); /* these two pair with deque_pop's two */
        if (atomic_load(&deque->bottom) <= top)
            return NULL;
        Ring *ring = atomic_load_explicit(&deque->ring, ACQUIRE); /* pairs with grow */
        void *item = PEEK(&ring->items[top & ring->mask]);
        if (atomic_compare_exchange_strong(&deque->top, &top, top + 1))
            return item;
    }
}

void deque_destroy(Deque *deque)
{
    for (Ring *ring = PEEK(&deque->ring), *next; ring; ring = next) {
        next = ring->outgrown;
        free(ring);
    }
}
