#include "arena.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "memory_limit.h"
#include "recycling.h"

/* AddressSanitizer sees a chunk as one allocation, so all of it is poisoned but the blocks in use. A header then also
 * separates two blocks, and the functions that read headers are exempt from the checks. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define POISON ASAN_POISON_MEMORY_REGION
#define UNPOISON ASAN_UNPOISON_MEMORY_REGION
#define UNCHECKED __attribute__((no_sanitize_address))
#else
#define POISON(start, bytes) ((void)0)
#define UNPOISON(start, bytes) ((void)0)
#define UNCHECKED
#endif

#define MB ((size_t)1 << 20)
#define HUGE_PAGE (2 * MB)
#define CHUNK_BYTES (128 * MB) /* address space; only what is touched is resident */
#define ALWAYS_KEPT (16 * MB)
enum { LINE = 64, SHELF = 256, EPOCH_RUNS = 8, EPOCH_SECONDS = 1, IDLE_SECONDS = 2 };

/* Sits in the cache line before its block. A chunk's blocks are linked in address order. */
typedef struct Header {
    struct Header *previous, *next;
    char *end, *used;
    size_t references;
} Header;

/* Sits at the start of its mapping, where `head` stands for a block that is never freed. */
typedef struct Chunk {
    Header head;
    struct Chunk *next;
    size_t bytes, touched, needed; /* needed: by this run */
} Chunk;
enum { CHUNK_RECORD = 2 * LINE };
_Static_assert(sizeof(Chunk) <= CHUNK_RECORD, "a chunk's record fits its room");

struct Arena {
    Chunk *chunks;
    size_t mapped, limit;
    size_t promised, unclaimed; /* to this step by memory_limit.h; and results too small, so far, to ask it about */
    int starved;                /* this run was refused memory */
    size_t largest[2][2]; /* the two largest needs, of this epoch and of the last */
    int taken_as_large, epoch_runs;
    time_t epoch_start;
};

/* Idle arenas, for small runs and for large, busiest first. Were they mixed, all would grow to the largest.
 * Slots are swapped whole, so there is no lock to be caught by a fork. */
static _Atomic(Arena *) shelf[2][SHELF];
static _Atomic time_t shelved_at[2][SHELF]; /* only a hint, so relaxed */
static _Atomic time_t last_sweep;           /* likewise */

static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }
static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static Header *header_of(const void *block) { return (Header *)((char *)block - LINE); }

static int claim(Arena *arena, size_t bytes)
{
    const int granted = memory_claim(bytes);
    if (granted) arena->promised += bytes;
    else arena->starved = 1;
    return granted;
}

void arena_settle(Arena *arena)
{
    if (arena->promised) memory_settle(arena->promised);
    arena->promised = 0;
}

static Chunk *map_exactly(Arena *arena, size_t bytes)
{
    if (arena->mapped + bytes > arena->limit) return NULL;
    Chunk *chunk = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(chunk, bytes, MADV_HUGEPAGE);
#endif
    *chunk = (Chunk){.head.end = (char *)chunk + CHUNK_RECORD, .bytes = bytes};
    POISON(chunk->head.end, bytes - CHUNK_RECORD);
    arena->mapped += bytes;
    return chunk;
}

static Chunk *map_chunk(Arena *arena, size_t least)
{
    const size_t bytes = round_up(least + CHUNK_RECORD, HUGE_PAGE);
    Chunk *chunk = map_exactly(arena, larger(bytes, CHUNK_BYTES));
    return chunk || bytes >= CHUNK_BYTES ? chunk : map_exactly(arena, bytes); /* address space may be capped */
}

/* Null if there is no gap, or no memory behind it. */
UNCHECKED static void *first_fit(Arena *arena, Chunk *chunk, size_t bytes)
{
    for (Header *before = &chunk->head; before; before = before->next) {
        const char *limit = before->next ? (char *)before->next : (char *)chunk + chunk->bytes;
        if ((size_t)(limit - before->end) < bytes) continue;
        const size_t reach = before->end + bytes - (char *)chunk;
        if (reach > chunk->touched) {
            if (!claim(arena, round_up(reach, HUGE_PAGE) - chunk->touched)) return NULL;
            chunk->touched = round_up(reach, HUGE_PAGE);
        }
        Header *header = (Header *)before->end;
        *header = (Header){before, before->next, before->end + bytes, before->end + bytes, 1};
        if (before->next) before->next->previous = header;
        before->next = header;
        chunk->needed = larger(chunk->needed, reach);
        return (char *)header + LINE;
    }
    return NULL;
}

static void unmap_chunk(Arena *arena, Chunk **link)
{
    Chunk *chunk = *link;
    *link = chunk->next;
    arena->mapped -= chunk->bytes;
    UNPOISON(chunk, chunk->bytes);
    munmap(chunk, chunk->bytes);
}

static void *carve(Arena *arena, size_t bytes)
{
    for (Chunk **link = &arena->chunks; *link || (*link = map_chunk(arena, bytes)); link = &(*link)->next) {
        void *block = first_fit(arena, *link, bytes);
        if (block || arena->starved) return block;
    }
    return NULL;
}

/* What no block uses still takes memory, and counts against the limit. */
static void make_room(Arena *arena)
{
    for (Chunk **link = &arena->chunks; *link;)
        if ((*link)->head.next) link = &(*link)->next;
        else unmap_chunk(arena, link);
    release_idle_memory();
    arena->starved = 0;
}

int arena_could_hold(Arena *arena, size_t bytes)
{
    if (bytes > arena->limit) return 0;
    if ((arena->unclaimed += bytes) < MB) return 1;
    bytes = arena->unclaimed, arena->unclaimed = 0;
    return claim(arena, bytes) || (make_room(arena), claim(arena, bytes));
}

static void *carve_or_make_room(Arena *arena, size_t bytes)
{
    void *block = carve(arena, bytes);
    return block ? block : (make_room(arena), carve(arena, bytes));
}

void *arena_allocate(Arena *arena, size_t bytes)
{
    void *block = bytes <= arena->limit ? carve_or_make_room(arena, LINE + round_up(bytes, LINE)) : NULL;
    UNPOISON(block, block ? bytes : 0);
    return block;
}

UNCHECKED void block_retain(void *block) { header_of(block)->references++; }
UNCHECKED int block_is_shared(const void *block) { return header_of(block)->references > 1; }

UNCHECKED void block_set_used(void *block, size_t bytes)
{
    Header *header = header_of(block);
    header->used = (char *)block + bytes;
    POISON(header->used, header->end - header->used);
}

UNCHECKED int block_extend(void *block, const char *end, size_t bytes)
{
    Header *header = header_of(block);
    if (end != header->used || bytes > (size_t)(header->end - end)) return 0;
    UNPOISON(end, bytes);
    header->used += bytes;
    return 1;
}

UNCHECKED void block_release(void *block)
{
    Header *header = header_of(block);
    if (--header->references) return;
    POISON(block, header->end - (char *)block);
    header->previous->next = header->next;
    if (header->next) header->next->previous = header->previous;
}

/* Gives back to the system all but the first `kept` bytes that have been touched. */
static void trim(Arena *arena, size_t kept)
{
    for (Chunk **link = &arena->chunks, *chunk; (chunk = *link);) {
        if (kept == 0) {
            unmap_chunk(arena, link);
            continue;
        }
        if (chunk->touched > kept) {
            madvise((char *)chunk + kept, chunk->bytes - kept, MADV_DONTNEED);
            chunk->touched = kept;
        }
        kept -= chunk->touched;
        link = &chunk->next;
    }
}

static void destroy(Arena *arena)
{
    if (arena) trim(arena, 0);
    free(arena);
}

/* Records a run's need, and returns the second largest of the last two epochs. */
static size_t recurring_need(Arena *arena, size_t need, time_t now)
{
    size_t *current = arena->largest[0], *last = arena->largest[1];
    if (++arena->epoch_runs > EPOCH_RUNS && now - arena->epoch_start >= EPOCH_SECONDS) {
        last[0] = current[0], last[1] = current[1];
        current[0] = current[1] = 0;
        arena->epoch_runs = 1, arena->epoch_start = now;
    }
    current[1] = larger(current[1], smaller(current[0], need));
    current[0] = larger(current[0], need);
    return larger(smaller(current[0], last[0]), larger(current[1], last[1]));
}

/* Acquire: pairs with the release in arena_return. */
static Arena *unshelve(int large, int slot)
{
    if (!atomic_load_explicit(&shelf[large][slot], memory_order_relaxed)) return NULL;
    return atomic_exchange_explicit(&shelf[large][slot], NULL, memory_order_acquire);
}

void release_idle_memory(void)
{
    for (int slot = 0; slot < 2 * SHELF; slot++) destroy(unshelve(slot / SHELF, slot % SHELF));
    recycled_release_idle();
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

Arena *arena_take(int large)
{
    Arena *arena = NULL;
    for (int slot = 0; slot < SHELF && !arena; slot++) arena = unshelve(large, slot);
    if (!arena && (arena = calloc(1, sizeof *arena)))
        arena->limit = (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (arena) arena->taken_as_large = large;
    return arena;
}

/* Frees the arenas that a burst of callers left behind. */
static void sweep(time_t now, int in_use)
{
    if (atomic_load_explicit(&last_sweep, memory_order_relaxed) == now) return;
    atomic_store_explicit(&last_sweep, now, memory_order_relaxed);
    for (int large = 0; large < 2; large++)
        for (int slot = large == in_use; slot < SHELF; slot++)
            if (now - atomic_load_explicit(&shelved_at[large][slot], memory_order_relaxed) > IDLE_SECONDS)
                destroy(unshelve(large, slot));
}

size_t arena_return(Arena *arena)
{
    size_t need = 0, exact = 0;
    for (Chunk *chunk = arena->chunks; chunk; chunk = chunk->next) {
        exact += chunk->needed;
        POISON(chunk->head.end, larger(chunk->needed, CHUNK_RECORD) - CHUNK_RECORD);
        need += round_up(chunk->needed, HUGE_PAGE);
        chunk->needed = 0;
        chunk->head.next = NULL;
    }
    const time_t now = time(NULL);
    /* An arena changes shelves only if the forecast was far out, or runs near the limit would mix the two. */
    const int large = arena->taken_as_large || exact >= 2 * LARGE_RUN;
    trim(arena, arena->starved ? 0 : larger(recurring_need(arena, need, now), ALWAYS_KEPT));
    arena_settle(arena);
    arena->unclaimed = arena->starved = 0;
    sweep(now, large);
    for (int slot = 0; slot < SHELF; slot++) {
        Arena *empty = NULL;
        if (atomic_load_explicit(&shelf[large][slot], memory_order_relaxed)) continue;
        atomic_store_explicit(&shelved_at[large][slot], now, memory_order_relaxed);
        /* Release: pairs with the acquire in unshelve. */
        if (atomic_compare_exchange_strong_explicit(&shelf[large][slot], &empty, arena, memory_order_release,
                                                    memory_order_relaxed))
            return exact;
    }
    destroy(arena);
    return exact;
}
