#include "memory_limit.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNLIMITED (INT64_C(1) << 60)
#define RESERVE (INT64_C(32) << 20)     /* left for the interpreter, so that it can report the failure */
#define MOST_CREDIT (INT64_C(64) << 20) /* filling this takes hundreds of times as long as reading the files */
enum { TEXT = 4096, PAGE_TABLES = 256 /* they take less than one part in this many */ };

static const char *const machine_only[] = {"/proc/meminfo", NULL};
static _Atomic(const char *const *) watched = machine_only;
/* Counts that guard no other data, in any order. `credit` is what may be claimed before the files are read again. */
static _Atomic int64_t promised, credit;

static void forget_promises(void) { atomic_store_explicit(&promised, 0, memory_order_relaxed); }

__attribute__((constructor)) static void forget_promises_on_fork(void) { pthread_atfork(NULL, NULL, forget_promises); }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* The text is empty if the file cannot be read. */
static const char *read_text(const char *path, const char *suffix, char text[TEXT])
{
    snprintf(text, TEXT, "%s%s", path, suffix);
    const int file = open(text, O_RDONLY | O_CLOEXEC);
    const ssize_t length = file < 0 ? 0 : read(file, text, TEXT - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

static int64_t number_after(const char *text, const char *label, int64_t otherwise)
{
    const char *start = strstr(text, label);
    if (!start) return otherwise;
    char *end;
    const int64_t number = strtoll(start += strlen(label), &end, 10);
    return end == start || number < 0 ? otherwise : least(number, UNLIMITED);
}

static int64_t free_in_machine(const char *meminfo)
{
    char text[TEXT];
    const int64_t kilobytes = number_after(read_text(meminfo, "", text), "MemAvailable:", UNLIMITED);
    return least(kilobytes + number_after(text, "SwapFree:", 0), UNLIMITED >> 10) << 10;
}

/* Cached files, and the kernel's caches of their names, count as used but give way. They are slow to count, so that is
 * done only if `wanted` calls for it. Only v2 tells the latter. */
static int64_t free_in_cgroup(const char *folder, int64_t wanted)
{
    static const struct { const char *limit, *usage, *active, *inactive; } versions[] = {
        {"/memory.max", "/memory.current", "\nactive_file ", "\ninactive_file "},
        {"/memory.limit_in_bytes", "/memory.usage_in_bytes", "\ntotal_active_file ", "\ntotal_inactive_file "},
    };
    char text[TEXT];
    for (int v = 0; v < 2; v++) {
        const int64_t limit = number_after(read_text(folder, versions[v].limit, text), "", UNLIMITED);
        if (limit == UNLIMITED) continue;
        const int64_t unused = limit - number_after(read_text(folder, versions[v].usage, text), "", 0);
        if (unused >= wanted) return unused;
        read_text(folder, "/memory.stat", text);
        const int64_t files = number_after(text, versions[v].active, 0) + number_after(text, versions[v].inactive, 0);
        return unused + files + number_after(text, "\nslab_reclaimable ", 0);
    }
    return UNLIMITED;
}

void memory_watch(const char *const *paths)
{
    atomic_store_explicit(&watched, paths, memory_order_release); /* pairs with the acquire in memory_claim */
    atomic_store_explicit(&credit, 0, memory_order_relaxed);
}

static int take_credit(int64_t claim)
{
    int64_t left = atomic_load_explicit(&credit, memory_order_relaxed);
    while (left >= claim && !atomic_compare_exchange_weak(&credit, &left, left - claim)) {}
    return left >= claim;
}

int memory_claim(size_t bytes)
{
    if (bytes >= (uint64_t)UNLIMITED) return 0;
    const int64_t claim = bytes;
    if (take_credit(claim)) return atomic_fetch_add_explicit(&promised, claim, memory_order_relaxed), 1;
    const char *const *paths = atomic_load_explicit(&watched, memory_order_acquire);
    const int64_t needed = claim + claim / PAGE_TABLES + RESERVE;
    int64_t others = atomic_load_explicit(&promised, memory_order_relaxed), left = free_in_machine(paths[0]);
    for (int i = 1; paths[i]; i++) left = least(left, free_in_cgroup(paths[i], others + needed + 4 * MOST_CREDIT));
    /* What was settled while the files were read may be missing from them, so it still counts. A claim that is refused
     * is never added, and so fails no other. */
    left -= others;
    for (int64_t before = others; left >= needed; before = others) {
        if (atomic_compare_exchange_strong(&promised, &others, others + claim)) {
            atomic_store_explicit(&credit, least((left - needed) / 4, MOST_CREDIT), memory_order_relaxed);
            return 1;
        }
        if (others > before) left -= others - before;
    }
    return 0;
}

void memory_settle(size_t bytes) { atomic_fetch_sub_explicit(&promised, bytes, memory_order_relaxed); }
