// The workloads on oneTBB.
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_invoke.h>

extern "C" long run_fib(long n)
{
    if (n < 2)
        return n;
    long left, right;
    tbb::parallel_invoke([&] { left = run_fib(n - 1); }, [&] { right = run_fib(n - 2); });
    return left + right;
}

extern "C" void run_loop(size_t n, void (*item)())
{
    tbb::parallel_for(size_t(0), n, [=](size_t) { item(); });
}
