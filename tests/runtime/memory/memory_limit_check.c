/* Claims memory on a machine that is made of files in the current folder. */
#include <assert.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "memory_limit.c"

#define MB (1LL << 20)

static void put(const char *path, const char *format, long long a, long long b)
{
    FILE *file = fopen(path, "w");
    fprintf(file, format, a, b);
    fclose(file);
    static const char *const paths[] = {"meminfo", "outer", "inner", "missing", NULL};
    memory_watch(paths);
}

static int fits(long long bytes) { return memory_claim(bytes) && (memory_settle(bytes), 1); }

/* A little less must fit, and the whole must not: the process has other needs. */
static void expect_free(long long bytes) { assert(!fits(bytes) && fits(bytes - 64 * MB)); }

static void the_tightest_limit_decides(void)
{
    assert(!fits(SIZE_MAX) && fits(1LL << 50)); /* with nothing to read, the arena's own limit is all there is */
    put("meminfo", "MemTotal: 9999999 kB\nMemAvailable:  %lld kB\nSwapFree: %lld kB\n", 3000 << 10, 1000 << 10);
    expect_free(4000 * MB);
    put("inner/memory.max", "max\n", 0, 0);
    put("outer/memory.limit_in_bytes", "%lld\n", 9223372036854771712, 0);
    expect_free(4000 * MB);
    put("outer/memory.limit_in_bytes", "%lld\n", 2000 * MB, 0);
    put("outer/memory.usage_in_bytes", "%lld\n", 1500 * MB, 0);
    expect_free(500 * MB);
    put("outer/memory.stat", "cache 1\nactive_file 1\ntotal_inactive_file %lld\ntotal_active_file %lld\n", 900 * MB, 100 * MB);
    expect_free(1500 * MB);
    put("inner/memory.max", "%lld\n", 1000 * MB, 0);
    put("inner/memory.current", "%lld\n", 1000 * MB, 0);
    assert(!fits(1));
    put("inner/memory.stat", "anon 5\nslab_reclaimable %lld\nslab_unreclaimable %lld\n", 300 * MB, 200 * MB);
    expect_free(300 * MB);
    put("inner/memory.stat", "anon 5\ninactive_file %lld\nactive_file %lld\n", 600 * MB, 100 * MB);
    expect_free(700 * MB);
}

static void *claim_200_mb(void *unused) { return (void *)(intptr_t)memory_claim(200 * MB); }

static void promises_count_until_they_are_settled(void)
{
    pthread_t threads[16];
    intptr_t granted = 0;
    for (int i = 0; i < 16; i++) pthread_create(&threads[i], NULL, claim_200_mb, NULL);
    for (int i = 0; i < 16; i++) {
        void *result;
        pthread_join(threads[i], &result);
        granted += (intptr_t)result;
    }
    assert(granted == 3);
    int status;
    if (!fork()) _exit(!fits(600 * MB)); /* the threads that would settle them are gone */
    assert(wait(&status) > 0 && status == 0);
    memory_settle(600 * MB);
    expect_free(700 * MB);
}

static void small_claims_add_up(void)
{
    int granted = 0;
    while (memory_claim(MB)) granted++;
    assert(granted > 640 && granted <= 700 - 32);
}

int main(void)
{
    mkdir("outer", 0700), mkdir("inner", 0700);
    put("unrelated", "", 0, 0);
    the_tightest_limit_decides();
    promises_count_until_they_are_settled();
    small_claims_add_up();
}
