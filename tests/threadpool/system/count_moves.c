/* Preloaded, to count the times that one thread sets the CPUs of another. */
#include <stdatomic.h>

atomic_int moves;

int pthread_setaffinity_np(void)
{
    moves++;
    return 0;
}
