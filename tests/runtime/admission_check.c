/* Who waits for whom. */
#include <assert.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "admission.c"

enum { LIMIT = 2, THREADS = 12 };
static atomic_int inside, most_inside, steered, queued;

static void steer(Steering *steering, int busy_cpus) { steering->cpu = 1, steered++; }
static void begin(Steering *steering) { queued++; }
static void end(Steering *steering) { steered -= steering->cpu, queued--; }
static const oarlock_api pool = {.internal = &(Hooks){NULL, begin, end, steer}};

static int never(void *unused) { return 0; }

static int when_asked_twice(void *times)
{
    assert(queued == 1 && pthread_mutex_trylock(&lock) == 0);
    pthread_mutex_unlock(&lock);
    return ++*(int *)times == 2;
}

static void *run_often(void *unused)
{
    for (int turn = 0; turn < 100; turn++) {
        Ticket ticket;
        admit(&pool, &ticket, 100 + turn, LIMIT, never, NULL);
        const int now = ++inside;
        if (now > most_inside) most_inside = now;
        usleep(50);
        inside--;
        dismiss(&pool, &ticket);
    }
    return NULL;
}

static void peers_take_turns(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, run_often, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(most_inside <= LIMIT && !first && !steered && !queued);
}

static void others_pass_a_full_queue(void)
{
    Ticket stuck[LIMIT], passing;
    for (int i = 0; i < LIMIT; i++) admit(&pool, &stuck[i], 1000, LIMIT, never, NULL);
    admit(&pool, &passing, 10, LIMIT, when_asked_twice, NULL), dismiss(&pool, &passing);
    admit(&pool, &passing, 100000, LIMIT, when_asked_twice, NULL), dismiss(&pool, &passing);
    int times = 0;
    admit(&pool, &passing, 1000, LIMIT, when_asked_twice, &times), dismiss(&pool, &passing);
    assert(times == 2);
    const pid_t child = fork();
    if (!child) {
        admit(&pool, &passing, 1000, LIMIT, never, NULL);
        dismiss(&pool, &stuck[0]), dismiss(&pool, &passing);
        _exit(first != NULL);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    for (int i = 0; i < LIMIT; i++) dismiss(&pool, &stuck[i]);
    assert(!first);
}

int main(void)
{
    peers_take_turns();
    others_pass_a_full_queue();
}
