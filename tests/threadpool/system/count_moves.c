/* Preloaded, to count the times that one thread sets the CPUs of another. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>

atomic_int moves;

int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus)
{
    moves += !pthread_equal(thread, pthread_self());
    return 0;
}
