/* Preloaded, to refuse threads as a limit on processes does. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_int left = 1 << 30;

void allow(int threads)
{
    left = threads;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*main)(void *), void *arg)
{
    int found = left;
    while (found > 0 && !atomic_compare_exchange_weak(&left, &found, found - 1)) {}
    return found ? ((typeof(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, main, arg) : EAGAIN;
}
