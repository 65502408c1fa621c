#include "recycling.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { LINE = 64, SHELF = 512, SIZES_PER_DOUBLING = 4 };

/* Idle blocks. Slots are swapped whole, so there is no lock to be caught by a fork. The accesses are sequentially
 * consistent: whoever lowers `used_bytes` last then sees every block that others have shelved. */
static _Atomic(void *) shelf[SHELF];
static _Atomic size_t shelved_capacity[SHELF]; /* only a hint, since a block may be read only by its holder */
static _Atomic size_t used_bytes, idle_bytes;

/* It sits in the cache line before its block. */
static size_t *capacity_of(void *block) { return (size_t *)((char *)block - LINE); }

/* There are few capacities, so that a block still fits after many tokens. Its spare pages are not touched till then. */
static size_t capacity_for(size_t bytes)
{
    size_t step = LINE;
    while (step < bytes / (2 * SIZES_PER_DOUBLING)) step *= 2;
    return bytes ? (bytes + step - 1) / step * step : LINE;
}

static void *unshelve(int slot)
{
    void *block = shelf[slot] ? atomic_exchange(&shelf[slot], NULL) : NULL;
    if (block) idle_bytes -= *capacity_of(block);
    return block;
}

static int shelve(void *block)
{
    const size_t capacity = *capacity_of(block);
    idle_bytes += capacity;
    for (int slot = 0; slot < SHELF; slot++) {
        void *empty = NULL;
        if (!shelf[slot] && atomic_compare_exchange_strong(&shelf[slot], &empty, block)) {
            atomic_store_explicit(&shelved_capacity[slot], capacity, memory_order_relaxed);
            return 1;
        }
    }
    idle_bytes -= capacity;
    return 0;
}

static void destroy(void *block)
{
    if (block) free(capacity_of(block));
}

static int destroy_one(void)
{
    void *block = NULL;
    for (int slot = 0; slot < SHELF && !block; slot++) block = unshelve(slot);
    const int found = block != NULL;
    destroy(block);
    return found;
}

void *recycled_reuse(size_t bytes)
{
    const size_t capacity = capacity_for(bytes);
    for (int slot = 0; slot < SHELF; slot++) {
        if (atomic_load_explicit(&shelved_capacity[slot], memory_order_relaxed) != capacity) continue;
        void *block = unshelve(slot);
        if (block && *capacity_of(block) == capacity) {
            used_bytes += capacity;
            return block;
        }
        destroy(block);
    }
    return NULL;
}

void *recycled_allocate(size_t bytes)
{
    const size_t capacity = capacity_for(bytes);
    destroy_one(); /* so that the blocks which have been outgrown go as their successors come */
    char *start = capacity >= bytes ? aligned_alloc(LINE, LINE + capacity) : NULL;
    if (!start) return NULL;
    *capacity_of(start + LINE) = capacity;
    used_bytes += capacity;
    return start + LINE;
}

void *recycled_resize(void *block, size_t bytes)
{
    void *resized = recycled_allocate(bytes);
    if (resized && block) {
        memcpy(resized, block, bytes < *capacity_of(block) ? bytes : *capacity_of(block));
        recycled_free(block);
    }
    return resized;
}

void recycled_free(void *block)
{
    if (!block) return;
    const size_t capacity = *capacity_of(block);
    if (!shelve(block)) destroy(block);
    used_bytes -= capacity;
    while (idle_bytes > used_bytes && destroy_one()) {}
}

size_t recycled_idle_bytes(void) { return idle_bytes; }

void recycled_release_idle(void)
{
    for (int slot = 0; slot < SHELF; slot++) destroy(unshelve(slot));
}
