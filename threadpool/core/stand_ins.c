/* The idle stand-ins, and how one is woken or started with a permit, and retires when it has long been idle. */
#include "stand_ins.h"

#include "permits.h"

#define RETIRE_AFTER (2 * SECOND)

enum { MAX_STAND_INS = 256 }; /* past this a core may idle, but nothing hangs: a join can run its own task */

typedef struct Sleeper {
    struct Sleeper *next;
    atomic_uint called;
} Sleeper;

static struct {
    pthread_mutex_t lock;
    Sleeper *idle; /* the latest first, so that the rest can retire */
    int threads;
} stand_ins = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void *(*stand_in_main)(void *number);

void stand_ins_init(void *(*main)(void *number))
{
    stand_in_main = main;
}

bool stand_in_await_call(void (*recheck)(void))
{
    Sleeper self = {0};
    pthread_mutex_lock(&stand_ins.lock);
    self.next = stand_ins.idle;
    stand_ins.idle = &self;
    pthread_mutex_unlock(&stand_ins.lock);
    recheck();

    for (Nanos left, end = clock_now() + RETIRE_AFTER; !PEEK(&self.called) && (left = end - clock_now()) > 0;)
        futex_wait(&self.called, 0, left);

    pthread_mutex_lock(&stand_ins.lock);
    bool called = PEEK(&self.called); /* ordered by the lock */
    if (!called) {
        Sleeper **link = &stand_ins.idle;
        while (*link != &self)
            link = &(*link)->next;
        *link = self.next;
        stand_ins.threads--;
    }
    pthread_mutex_unlock(&stand_ins.lock);
    return called;
}

bool stand_in_recruit(void)
{
    if (!permits_are_spare() || !permit_try())
        return false;
    pthread_mutex_lock(&stand_ins.lock);
    Sleeper *sleeper = stand_ins.idle;
    bool started = false;
    if (sleeper) {
        stand_ins.idle = sleeper->next;
        POKE(&sleeper->called, 1); /* ordered by the lock */
    } else if (stand_ins.threads < MAX_STAND_INS) {
        started = thread_start(stand_in_main, (void *)(intptr_t)stand_ins.threads, false);
        stand_ins.threads += started;
    }
    pthread_mutex_unlock(&stand_ins.lock);
    if (sleeper)
        futex_wake(&sleeper->called);
    else if (!started)
        permit_hand_on();
    return sleeper || started;
}

void stand_ins_reset(void)
{
    pthread_mutex_init(&stand_ins.lock, NULL);
    stand_ins.idle = NULL;
    stand_ins.threads = 0;
}
