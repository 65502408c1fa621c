/* The deque's growth, its ordered push, and the thieves' end. */
#include "deque.h"

#ifndef DEQUE_FIRST_CAPACITY /* the model checker needs a ring that soon wraps and grows */
#define DEQUE_FIRST_CAPACITY 64
#endif

Ring *deque_grow(Deque *deque, int64_t top, int64_t bottom)
{
    Ring *old = PEEK(&deque->ring);
    int64_t capacity = old ? 2 * (old->mask + 1) : DEQUE_FIRST_CAPACITY;
    Ring *ring = calloc(1, sizeof *ring + capacity * sizeof *ring->items);
    if (!ring)
        return NULL;
    ring->mask = capacity - 1;
    ring->outgrown = old;
    for (int64_t i = top; i < bottom; i++)
        POKE(&ring->items[i & ring->mask], PEEK(&old->items[i & old->mask]));
    atomic_store_explicit(&deque->ring, ring, RELEASE); /* pairs with deque_peek */
    return ring;
}

bool deque_push(Deque *deque, void *item)
{
    int64_t bottom = deque_end(deque);
    if (!deque_fill_slot(deque, bottom, item))
        return false;
    atomic_store(&deque->bottom, bottom + 1); /* pairs with deque_peek and deque_has_items */
    return true;
}

void *deque_peek(Deque *deque, int64_t *position)
{
    for (;;) {
        int64_t top = *position = atomic_load(&deque->top); /* these two pair with deque_pop's two */
        if (atomic_load(&deque->bottom) <= top)
            return NULL;
        Ring *ring = atomic_load_explicit(&deque->ring, ACQUIRE); /* pairs with deque_grow */
        void *item = PEEK(&ring->items[top & ring->mask]);
        if (item) /* or else it was taken before the ring grew, and so never copied */
            return item;
    }
}

bool deque_claim(Deque *deque, int64_t position)
{
    /* Pairs with every other claim, with deque_pop's load of top, and with deque_fill_slot. */
    return atomic_compare_exchange_strong(&deque->top, &position, position + 1);
}

void *deque_steal(Deque *deque)
{
    int64_t position;
    void *item;
    while ((item = deque_peek(deque, &position)) && !deque_claim(deque, position)) {}
    return item;
}

void deque_destroy(Deque *deque)
{
    for (Ring *ring = PEEK(&deque->ring), *next; ring; ring = next) {
        next = ring->outgrown;
        free(ring);
    }
}
