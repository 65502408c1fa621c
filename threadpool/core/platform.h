/* All that the core asks of the operating system: clocks, waiting on an address, and starting threads. */
#ifndef OARLOCK_PLATFORM_H
#define OARLOCK_PLATFORM_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define PRIVATE __attribute__((visibility("hidden")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CACHE_LINE 128 /* x86 prefetches lines in pairs, and some Arm cores have lines this long */

/* An atomic operation with no order given is sequentially consistent. The core has no standalone fence, because
 * ThreadSanitizer cannot follow one. */
#define RELAXED memory_order_relaxed
#define ACQUIRE memory_order_acquire
#define RELEASE memory_order_release
#define PEEK(word) atomic_load_explicit(word, RELAXED)
#define POKE(word, value) atomic_store_explicit(word, value, RELAXED)

typedef int64_t Nanos;
#define MICROSECOND ((Nanos)1000)
#define MILLISECOND ((Nanos)1000000)
#define SECOND ((Nanos)1000000000)
#define FOREVER INT64_MAX

static inline Nanos clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* yield does nothing on most cores */
#endif
}

/* Zeroed and aligned to a cache line, or NULL. */
PRIVATE void *allocate_lines(size_t size);

/* Sleeps while *word == expected, for `timeout` at most. May return early for no reason. */
PRIVATE void futex_wait(atomic_uint *word, unsigned expected, Nanos timeout);
/* Wakes every sleeper. Never reads *word, so its owner may already have freed it. */
PRIVATE void futex_wake(atomic_uint *word);

/* Notes the process's CPUs, for the threads that start later. */
PRIVATE void platform_init(void);
/* Starts a detached thread, with signals blocked unless `takes_signals`. A thread that runs users' code must take them,
 * since any process that it starts inherits its signal mask. */
PRIVATE bool thread_start(void *(*main)(void *), void *arg, bool takes_signals);
/* For each of our threads as it starts: names it, and moves it to the process's CPUs or to those of threads_confine. */
PRIVATE void thread_set_up(const char *kind, int number);
/* Threads that start from now on keep to these CPUs. Calls must not overlap. The caller moves the running threads,
 * finding them by name: by the time that this returns, each thread either has its name or will move itself. */
PRIVATE void threads_confine(const int *cpus, int count);
/* Negative where the system does not tell. */
PRIVATE int current_cpu(void);
/* How many CPUs the process had at platform_init; zero where the system does not tell. */
PRIVATE int process_cpu_count(void);
PRIVATE bool process_has_cpu(int cpu);
/* Moves the calling thread, which must be one of ours, and leaves it free to move on. False if it may not run there. */
PRIVATE bool move_to_cpu(int cpu);

/* Has a sleeping thread wake on the waker's CPU. With every CPU busy, Linux often queues it on another, and the one
 * that the waker then leaves stands idle: for 0.9 ms a hand-over, on two virtual Zen 4 cores. */
typedef struct {
    pthread_t thread;
    bool allowed;          /* only a pool's worker: the mask of any other thread is its owner's */
    int cpu;               /* plus one; zero unless it is confined */
    uint64_t affinity[16]; /* its own, to be put back */
} Steering;

/* For the waker. Does nothing if the thread may use more than `busy_cpus`, as one of those is then likely to be idle. */
PRIVATE void steer_to_this_cpu(Steering *steering, int busy_cpus);
/* For the thread itself, as soon as it wakes. */
PRIVATE void steering_undo(Steering *steering);

/* Lets a thread that is queued for this CPU have it. */
PRIVATE void cpu_offer(void);

/* A handle through which one thread watches another. */
typedef struct {
    clockid_t clock;
    long id;
} Probe;

PRIVATE Probe probe_self(void);
/* Stands still where the system does not tell. */
PRIVATE Nanos probe_cpu_time(Probe probe);
/* True if the thread lacks only a CPU. Reads a file, so ask rarely. */
PRIVATE bool probe_is_runnable(Probe probe);

PRIVATE void platform_after_fork(void);

#endif
