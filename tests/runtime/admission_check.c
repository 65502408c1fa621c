/* Who waits for whom. */
#include <assert.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "admission.c"

enum { PLACES = 2, THREADS = 12, AN_AGE = 1000 };
static atomic_int inside, most_inside, steered;

static void steer(Steering *steering, int busy_cpus) { steering->cpu = 1, steered++; }
static void undo(Steering *steering) { steered -= steering->cpu; }
static const oarlock_api pool = {.internal = &(Hooks){NULL, steer, undo}};

static void *run_often(void *unused)
{
    for (int turn = 0; turn < 100; turn++) {
        Ticket ticket;
        admit(&pool, &ticket, 100 + turn, PLACES, AN_AGE);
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
    assert(most_inside == PLACES && !first && !steered);
}

static void others_pass_full_places(void)
{
    Ticket stuck[PLACES], passing;
    for (int i = 0; i < PLACES; i++) admit(&pool, &stuck[i], 1000, PLACES, AN_AGE);
    admit(&pool, &passing, 10, PLACES, AN_AGE), dismiss(&pool, &passing);
    admit(&pool, &passing, 100000, PLACES, AN_AGE), dismiss(&pool, &passing);
    admit(&pool, &passing, 1000, PLACES, 0.01), dismiss(&pool, &passing);
    const pid_t child = fork();
    if (!child) {
        admit(&pool, &passing, 1000, PLACES, AN_AGE);
        dismiss(&pool, &stuck[0]), dismiss(&pool, &passing);
        _exit(first != NULL);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    for (int i = 0; i < PLACES; i++) dismiss(&pool, &stuck[i]);
    assert(!first);
}

int main(void)
{
    peers_take_turns();
    others_pass_full_places();
}
