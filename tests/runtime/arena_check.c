/* Exercises the arena with a limit of its own choosing, for which it needs the source. */
#include <assert.h>
#include <string.h>

#include "arena.c"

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

int main(void)
{
    blocks_never_overlap();
    the_last_reference_frees();
    only_live_blocks_count_against_the_limit();
}
