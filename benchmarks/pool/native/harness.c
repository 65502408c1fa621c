/* The clocks and the work, shared by every contender. Each figure is taken in C, so that Python is not in it. */
#include <stddef.h>
#include <stdint.h>
#include <time.h>

typedef void (*Item)(void);
typedef void (*Loop)(size_t n, Item item);

typedef struct {
    Loop loop;
    int count;
    int64_t item_ns, idle_ns;
    double *wall_ns; /* of each loop */
    double cores;    /* the process's CPU time over the wall time */
} Trial;

static int64_t item_ns;

static int64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void busy_item(void)
{
    for (int64_t end = now(CLOCK_MONOTONIC) + item_ns; now(CLOCK_MONOTONIC) < end;) {}
}

static void empty_item(void) {}

void run_trial(Trial *trial)
{
    item_ns = trial->item_ns;
    int64_t wall = now(CLOCK_MONOTONIC), cpu = now(CLOCK_PROCESS_CPUTIME_ID);
    for (int i = 0; i < trial->count; i++) {
        if (trial->idle_ns)
            nanosleep(&(struct timespec){0, trial->idle_ns}, NULL);
        int64_t start = now(CLOCK_MONOTONIC);
        trial->loop(2, item_ns ? busy_item : empty_item);
        trial->wall_ns[i] = now(CLOCK_MONOTONIC) - start;
    }
    trial->cores = (double)(now(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (now(CLOCK_MONOTONIC) - wall);
}
