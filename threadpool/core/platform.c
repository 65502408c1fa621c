/* The operating system's side of platform.h: Linux, and plain POSIX for everything else. */
#define _GNU_SOURCE
#include "platform.h"

#include <fenv.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>

void *allocate_lines(size_t size)
{
    size = (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    void *memory = aligned_alloc(CACHE_LINE, size);
    return memory ? memset(memory, 0, size) : NULL;
}

typedef struct {
    void *(*main)(void *);
    void *arg;
    bool takes_signals;
    sigset_t mask; /* the application's */
} Start;

/* In a thread that takes no signals, the mask for those that it starts. A task's subprocess inherits its worker's. */
static _Thread_local const sigset_t *application_mask;

/* A new thread copies its starter, who may be anyone. These two bring it back to the process's own settings. */
static void unblock_starters_own_signals(sigset_t *mask);
static void take_process_priority(void);

static void *start_thread(void *given)
{
    Start start = *(Start *)given;
    free(given);
    fesetenv(FE_DFL_ENV);
    take_process_priority();
    if (start.takes_signals)
        pthread_sigmask(SIG_SETMASK, &start.mask, NULL);
    else
        application_mask = &start.mask;
    return start.main(start.arg);
}

bool thread_start(void *(*main)(void *), void *arg, bool takes_signals)
{
    Start *start = malloc(sizeof *start);
    if (!start)
        return false;
    sigset_t all, before;
    sigfillset(&all);
    /* A fault must still reach its handler, or a crash in a kernel would leave no trace. */
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    *start = (Start){main, arg, takes_signals, application_mask ? *application_mask : before};
    unblock_starters_own_signals(&start->mask);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, 8 << 20); /* musl's default is too small for Python */
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, start_thread, start) == 0;
    pthread_attr_destroy(&attributes);
    if (!started)
        free(start);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

#if defined(__linux__) && !defined(OARLOCK_PLAIN_POSIX)

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

void futex_wait(atomic_uint *word, unsigned expected, Nanos timeout)
{
    struct timespec span = {timeout / SECOND, timeout % SECOND};
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, timeout == FOREVER ? NULL : &span, NULL, 0);
}

void futex_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

/* Keeps blocked only the signals that the main thread blocks too. */
static void unblock_starters_own_signals(sigset_t *mask)
{
    FILE *status = sigisemptyset(mask) ? NULL : fopen("/proc/self/status", "re");
    if (!status)
        return;
    unsigned long long blocked = ~0ull;
    for (char line[256]; fgets(line, sizeof line, status) && sscanf(line, "SigBlk: %llx", &blocked) != 1;) {}
    fclose(status);
    for (int number = 1; number <= 64; number++)
        if (!(blocked >> (number - 1) & 1))
            sigdelset(mask, number);
}

/* The main thread's. Without privilege, Linux refuses whatever would raise a thread's priority. */
static void take_process_priority(void)
{
    struct sched_param parameters;
    int policy = sched_getscheduler(getpid());
    if (policy < 0 || sched_getparam(getpid(), &parameters))
        return;
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, getpid()));
    sched_setscheduler(0, policy, &parameters);
}

static cpu_set_t process_cpus; /* empty if they are not known */
static int cpu_count;
static bool is_forked;

void platform_init(void)
{
    sched_getaffinity(getpid(), sizeof process_cpus, &process_cpus);
    cpu_count = CPU_COUNT(&process_cpus);
}

int process_cpu_count(void)
{
    return cpu_count;
}

bool process_has_cpu(int cpu)
{
    return CPU_ISSET(cpu, &process_cpus);
}

/* A forked child often pins itself, and means that for all of its threads, so a child reads the mask anew. */
static void take_process_cpus(void)
{
    cpu_set_t cpus = process_cpus;
    if (is_forked)
        sched_getaffinity(getpid(), sizeof cpus, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

/* The version is raised after the mask is written, and is zero until then. A starting thread that sees it change tries
 * again; one that does not was named before it changed. */
static struct {
    _Atomic uint64_t mask[sizeof(cpu_set_t) / sizeof(uint64_t)];
    atomic_uint version;
} confinement;

void threads_confine(const int *cpus, int count)
{
    for (int word = 0; word < CPU_SETSIZE / 64; word++) {
        uint64_t bits = 0;
        for (int i = 0; i < count; i++)
            bits |= (uint64_t)(cpus[i] / 64 == word) << (cpus[i] & 63);
        POKE(&confinement.mask[word], bits);
    }
    atomic_fetch_add(&confinement.version, 1); /* pairs with keep_to_confinement */
}

static void keep_to_confinement(void)
{
    for (unsigned applied = 0, version; (version = atomic_load(&confinement.version)) != applied; applied = version) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (PEEK(&confinement.mask[cpu / 64]) >> cpu % 64 & 1)
                CPU_SET(cpu, &cpus);
        sched_setaffinity(0, sizeof cpus, &cpus);
    }
}

void thread_set_up(const char *kind, int number)
{
    char name[16];
    snprintf(name, sizeof name, "oarlock-%.1s%d", kind, number);
    take_process_cpus(); /* before naming it: the caller of threads_confine may move any named thread */
    pthread_setname_np(pthread_self(), name);
    keep_to_confinement();
}

int current_cpu(void)
{
    return sched_getcpu();
}

static void steer_to_cpu(Steering *steering, int cpu, int busy_cpus)
{
    cpu_set_t allowed, here;
    if (!steering->allowed || cpu < 0 || pthread_getaffinity_np(steering->thread, sizeof allowed, &allowed))
        return;
    if (!CPU_ISSET(cpu, &allowed) || CPU_COUNT(&allowed) == 1 || CPU_COUNT(&allowed) > busy_cpus)
        return;
    _Static_assert(sizeof allowed <= sizeof steering->affinity, "room for the mask");
    memcpy(steering->affinity, &allowed, sizeof allowed);
    CPU_ZERO(&here);
    CPU_SET(cpu, &here);
    if (pthread_setaffinity_np(steering->thread, sizeof here, &here) == 0)
        steering->cpu = cpu + 1;
}

void steer_to_this_cpu(Steering *steering, int busy_cpus)
{
    steer_to_cpu(steering, sched_getcpu(), busy_cpus);
}

bool move_to_cpu(int cpu)
{
    Steering self = {pthread_self(), true};
    steer_to_cpu(&self, cpu, CPU_SETSIZE);
    steering_undo(&self);
    return self.cpu;
}

void steering_undo(Steering *steering)
{
    cpu_set_t now;
    if (!steering->cpu || sched_getaffinity(0, sizeof now, &now))
        return;
    if (CPU_COUNT(&now) == 1 && CPU_ISSET(steering->cpu - 1, &now)) /* or else someone has set another since */
        sched_setaffinity(0, sizeof now, (cpu_set_t *)steering->affinity);
}

Probe probe_self(void)
{
    Probe probe = {.id = syscall(SYS_gettid)};
    pthread_getcpuclockid(pthread_self(), &probe.clock);
    return probe;
}

Nanos probe_cpu_time(Probe probe)
{
    struct timespec used;
    return clock_gettime(probe.clock, &used) ? 0 : used.tv_sec * SECOND + used.tv_nsec;
}

bool probe_is_runnable(Probe probe)
{
    char text[96];
    snprintf(text, sizeof text, "/proc/self/task/%ld/stat", probe.id);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = 0;
    const char *name_end = strrchr(text, ')'); /* "id (name) state ..." */
    return name_end && strncmp(name_end, ") R", 3) == 0;
}

void platform_after_fork(void)
{
    is_forked = true;
}

#else

/* Every address shares one condition variable: correct, since early returns are allowed, but slow. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void futex_wait(atomic_uint *word, unsigned expected, Nanos timeout)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Nanos end = now.tv_sec * SECOND + now.tv_nsec + (timeout < 3600 * SECOND ? timeout : 3600 * SECOND);
    pthread_mutex_lock(&lock);
    if (PEEK(word) == expected) /* ordered by the lock, which futex_wake takes after the word changes */
        pthread_cond_timedwait(&changed, &lock, &(struct timespec){end / SECOND, end % SECOND});
    pthread_mutex_unlock(&lock);
}

void futex_wake(atomic_uint *word)
{
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void unblock_starters_own_signals(sigset_t *mask) {}
static void take_process_priority(void) {}
void platform_init(void) {}
void thread_set_up(const char *kind, int number) {}
void threads_confine(const int *cpus, int count) {}
int current_cpu(void) { return -1; }
int process_cpu_count(void) { return 0; }
bool process_has_cpu(int cpu) { return false; }
bool move_to_cpu(int cpu) { return false; }
void steer_to_this_cpu(Steering *steering, int busy_cpus) {}
void steering_undo(Steering *steering) {}
Probe probe_self(void) { return (Probe){0}; }
Nanos probe_cpu_time(Probe probe) { return 0; }
bool probe_is_runnable(Probe probe) { return false; }

void platform_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&changed, NULL);
}

#endif

void cpu_offer(void)
{
    sched_yield();
}
