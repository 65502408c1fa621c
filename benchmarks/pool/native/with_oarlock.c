/* The workloads on oarlock, through its table, as any extension would reach it. */
#include <oarlock.h>

const oarlock_api *pool; /* set by the driver */

typedef struct {
    long n, result;
} Call;

static long fib(long n);

static void fib_task(void *arg)
{
    Call *call = arg;
    call->result = fib(call->n);
}

static long fib(long n)
{
    if (n < 2)
        return n;
    oarlock_task task;
    Call forked = {n - 2};
    pool->spawn(&task, fib_task, &forked);
    long own = fib(n - 1);
    pool->join(&task);
    return own + forked.result;
}

long run_fib(long n)
{
    pool->enter();
    long result = fib(n);
    pool->leave();
    return result;
}

static void run_items(void *item, int lane, size_t start, size_t stop)
{
    for (size_t i = start; i < stop; i++)
        ((void (*)(void))item)();
}

void run_loop(size_t n, void (*item)(void))
{
    pool->enter();
    pool->parallel_for(n, 1, run_items, item);
    pool->leave();
}
