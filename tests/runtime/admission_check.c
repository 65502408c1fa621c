/* Who waits for whom. */
#include <assert.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "admission.c"

enum { PLACES = 2, THREADS = 12, FOREVER = 1000 };
static atomic_int inside, most_inside;

static void *run_often(void *unused)
{
    for (int turn = 0; turn < 100; turn++) {
        Ticket ticket;
        admit(&ticket, 100 + turn, PLACES, FOREVER);
        const int now = ++inside;
        if (now > most_inside) most_inside = now;
        usleep(50);
        inside--;
        dismiss(&ticket);
    }
    return NULL;
}

static void peers_take_turns(void)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, run_often, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(most_inside == PLACES && !first);
}

static void others_pass_full_places(void)
{
    Ticket stuck[PLACES], passing;
    for (int i = 0; i < PLACES; i++) admit(&stuck[i], 1000, PLACES, FOREVER);
    admit(&passing, 10, PLACES, FOREVER), dismiss(&passing);
    admit(&passing, 100000, PLACES, FOREVER), dismiss(&passing);
    admit(&passing, 1000, PLACES, 0.01), dismiss(&passing);
    const pid_t child = fork();
    if (!child) admit(&passing, 1000, PLACES, FOREVER), dismiss(&stuck[0]), dismiss(&passing), _exit(first != NULL);
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    for (int i = 0; i < PLACES; i++) dismiss(&stuck[i]);
    assert(!first);
}

int main(void)
{
    peers_take_turns();
    others_pass_full_places();
}
