/* What the programs that drive the core share. */
#include <stdio.h>
#include <unistd.h>

#include "scheduler.h"

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(1)))
#define ADD(word, amount) (atomic_fetch_add_explicit(word, amount, RELAXED) + (amount)) /* orders nothing */

static const oarlock_api *const api = &scheduler_api;

static inline pthread_t start(void *(*main)(void *), void *arg)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, main, arg) == 0);
    return thread;
}
