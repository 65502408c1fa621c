/* A user of OpenMP. */
#include <omp.h>

/* Calls back on each thread of one region, and returns how many that has. */
int each_thread(int threads, void (*callback)(int number))
{
    int size = 0;
#pragma omp parallel num_threads(threads)
    {
        callback(omp_get_thread_num());
#pragma omp barrier
#pragma omp single
        size = omp_get_num_threads();
    }
    return size;
}
