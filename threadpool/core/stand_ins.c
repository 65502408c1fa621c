/* A stand-in's life: started or called with a permit, stealing while that is useful, and retired when long idle. */
#include "stand_ins.h"

#include "forks.h"
#include "permits.h"

#define SPIN (20 * MICROSECOND)
#define RETIRE_AFTER (2 * SECOND)

enum { MAX_STAND_INS = 256 }; /* past this a core idles, and no more: every join can run its own fork */

typedef struct Sleeper {
    struct Sleeper *next;
    atomic_uint called;
} Sleeper;

static struct {
    pthread_mutex_t lock;
    Sleeper *idle; /* the latest first, so that the rest can retire */
    int threads;
} bench = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void steal_while_useful(Thread *self)
{
    thread_enter_with_permit();
    for (Nanos give_up = clock_now() + SPIN; !permits_are_wanted() && clock_now() < give_up; cpu_relax())
        if (forks_help(self))
            give_up = clock_now() + SPIN;
    thread_leave();
    forks_call_answered();
}

/* Returns true once called, or false if the thread should exit. */
static bool sleep_until_called(void)
{
    Sleeper self = {0};
    pthread_mutex_lock(&bench.lock);
    self.next = bench.idle;
    bench.idle = &self;
    pthread_mutex_unlock(&bench.lock);
    forks_advertise(); /* for what was spawned while we held the permit; this may well call us */

    for (Nanos left, end = clock_now() + RETIRE_AFTER; !PEEK(&self.called) && (left = end - clock_now()) > 0;)
        futex_wait(&self.called, 0, left);

    pthread_mutex_lock(&bench.lock);
    bool called = PEEK(&self.called); /* ordered by the lock */
    if (!called) {
        Sleeper **link = &bench.idle;
        while (*link != &self)
            link = &(*link)->next;
        *link = self.next;
        bench.threads--;
    }
    pthread_mutex_unlock(&bench.lock);
    return called;
}

static void *stand_in_main(void *number)
{
    thread_set_name("stand-in", (intptr_t)number);
    do
        steal_while_useful(&this_thread);
    while (sleep_until_called());
    return NULL;
}

bool stand_in_recruit(void)
{
    if (!permits_are_spare() || !permit_try())
        return false;
    pthread_mutex_lock(&bench.lock);
    Sleeper *sleeper = bench.idle;
    bool started = false;
    if (sleeper) {
        bench.idle = sleeper->next;
        POKE(&sleeper->called, 1); /* ordered by the lock */
    } else if (bench.threads < MAX_STAND_INS) {
        started = thread_spawn(stand_in_main, (void *)(intptr_t)bench.threads, false);
        bench.threads += started;
    }
    pthread_mutex_unlock(&bench.lock);
    if (sleeper)
        futex_wake(&sleeper->called);
    else if (!started)
        permit_hand_on();
    return sleeper || started;
}

void stand_ins_reset(void)
{
    pthread_mutex_init(&bench.lock, NULL);
    bench.idle = NULL;
    bench.threads = 0;
}
