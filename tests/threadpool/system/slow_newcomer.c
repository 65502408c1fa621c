/* Preloaded, to keep a new thread inside the first Python lock that it takes: the one on the list of thread states.
 * Up to Python 3.12, such a lock is a semaphore. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

static atomic_bool armed, caught;
static _Thread_local bool seen;

int sem_post(sem_t *semaphore)
{
    if (!seen && atomic_exchange(&armed, false)) {
        caught = true;
        usleep(200 * 1000);
    }
    seen = true;
    return ((int (*)(sem_t *))dlsym(RTLD_NEXT, "sem_post"))(semaphore);
}

void arm(void)
{
    seen = armed = true;
}

bool await_newcomer(void)
{
    for (int waited = 0; !caught && waited < 20000; waited++)
        usleep(1000);
    return caught;
}

void call_on_a_new_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, argument);
}
