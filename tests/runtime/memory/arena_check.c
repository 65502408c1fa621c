/* Exercises the arena with a limit of its own choosing, for which it needs the source. */
#include <assert.h>
#include <string.h>

#include "arena.c"

/* In place of memory_limit.c: a machine on which only promises take memory. */
static size_t unpromised = SIZE_MAX / 2;
int memory_claim(size_t bytes) { return bytes <= unpromised && (unpromised -= bytes, 1); }
void memory_settle(size_t bytes) { unpromised += bytes; }
void recycled_release_idle(void) {} /* in place of recycling.c */

static void blocks_never_overlap(void)
{
    enum { COUNT = 40 };
    unsigned char *blocks[COUNT] = {0};
    size_t sizes[COUNT];
    Arena *arena = arena_take(0);
    for (int turn = 0; turn < 4000; turn++) {
        const int i = rand() % COUNT;
        if (blocks[i]) {
            for (size_t k = 0; k < sizes[i]; k++) assert(blocks[i][k] == i);
            block_release(blocks[i]);
        }
        blocks[i] = arena_allocate(arena, sizes[i] = rand() % 3 ? rand() % 3000 : 0);
        assert((uintptr_t)blocks[i] % LINE == 0);
        memset(blocks[i], i, sizes[i]);
    }
    arena_return(arena);
}

static void the_last_reference_frees(void)
{
    Arena *arena = arena_take(0);
    void *block = arena_allocate(arena, 100);
    block_retain(block);
    assert(block_is_shared(block));
    block_release(block);
    assert(!block_is_shared(block) && arena_allocate(arena, 100) != block);
    block_release(block);
    assert(arena_allocate(arena, 100) == block);
    arena_return(arena);
}

static void only_live_blocks_count_against_the_limit(void)
{
    Arena *arena = arena_take(0);
    arena->limit = 1024 * MB;
    char *kept = arena_allocate(arena, 1);
    *kept = 7;
    for (size_t size = 400 * MB; size <= 800 * MB; size += 100 * MB) {
        void *block = arena_allocate(arena, size);
        assert(block && !arena_allocate(arena, 500 * MB));
        block_release(block);
    }
    assert(*kept == 7 && !arena_allocate(arena, SIZE_MAX));
    arena_return(arena);
}

static void runs_share_the_memory_that_is_left(void)
{
    release_idle_memory();
    unpromised = 100 * MB;
    Arena *first = arena_take(1), *second = arena_take(1), *idle = arena_take(0);
    assert(arena_allocate(idle, 1));
    arena_return(idle);
    void *block = arena_allocate(first, 60 * MB);
    assert(block && !arena_allocate(second, 60 * MB) && !arena_could_hold(second, 60 * MB));
    assert(!shelf[0][0]); /* it was given up before anything was refused */
    arena_return(second);
    assert(!second->chunks);
    block_release(block);
    assert(arena_allocate(first, 60 * MB) == block); /* with no second claim */
    int results = 0;
    while (arena_could_hold(first, MB / 4)) results++;
    assert(results > 4 * 36 && results < 4 * 40);
    arena_settle(first);
    assert(unpromised == 100 * MB);
    arena_return(first);
    assert(unpromised == 100 * MB);
}

int main(void)
{
    blocks_never_overlap();
    the_last_reference_frees();
    only_live_blocks_count_against_the_limit();
    runs_share_the_memory_that_is_left();
}
