/* A thread that makes LUs for ever, as a daemon thread may. Exit goes on only once it has made some after every
 * library's destructor. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { SIZE = 300 }; /* enough for OpenBLAS to use threads */

/* Its integers have 32 or 64 bits. On x86-64 a zeroed 64-bit one serves as either. */
typedef void (*Getrf)(int64_t *rows, int64_t *columns, double *a, int64_t *stride, int64_t *pivots, int64_t *info);

static atomic_int rounds;

static void *factor_for_ever(void *getrf)
{
    static double a[SIZE * SIZE];
    for (int64_t size = SIZE, pivots[SIZE], info = 0;; rounds++) {
        for (int i = 0; i < SIZE * SIZE; i++)
            a[i] = 1 + (i % (SIZE + 1) == 0);
        ((Getrf)getrf)(&size, &size, a, &size, pivots, &info);
        if (info || (int)(a[SIZE * SIZE - 1] * SIZE + 0.5) != SIZE + 1)
            abort();
    }
}

static void await_a_whole_round(void)
{
    for (int goal = rounds + 2; rounds < goal;)
        usleep(1000);
}

void start(Getrf getrf)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, factor_for_ever, getrf))
        abort();
    await_a_whole_round();
}

static void after_destructors(int status, void *unused)
{
    await_a_whole_round();
    write(STDOUT_FILENO, "outlasted", 9);
}

/* All destructors run from one of exit's handlers, so a handler that is added now follows the last of them. */
__attribute__((destructor)) static void among_destructors(void) { on_exit(after_destructors, NULL); }
