// Runs a scenario under Relacy, which picks the order of threads and, within the C11 model, what each load sees.
//
//   checker SCENARIO bound|random LIMIT [FUNCTION load|store|update ORDER]
//
// `bound` tries every execution with up to LIMIT preemptions; `random` tries LIMIT seeded ones. The last three arguments
// weaken one kind of operation in one of the core's functions: ORDER is relaxed, or acq_rel for no more than that.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "model.h"

#include <relacy/relacy.hpp>

namespace {

enum { THREADS = 4, WORDS = 96, LOCKS = 12, PLAIN = 16, HEAP = 16384, ALIGNMENT = 128 };

Scenario scenario;
const char *weak_function = "", *weak_operation, *weak_order;
long weakened;

// Gives each address that the C code uses an object of Relacy's.
template <class T, int N> struct Shadow {
    const volatile void *addresses[N];
    T objects[N];
    int count = 0;

    T &operator[](const volatile void *address)
    {
        for (int i = 0; i < count; i++)
            if (addresses[i] == address)
                return objects[i];
        if (count == N)
            std::abort();
        addresses[count] = address;
        return objects[count++];
    }
};

struct Lock {
    rl::mutex mutex;
    rl::condition_variable changed;
};

// Wraps each call in which another model thread may run.
struct KeepThreadState {
    char saved[512];
    size_t size;
    void *state = thread_state(&size);
    KeepThreadState() { size <= sizeof saved ? (void)std::memcpy(saved, state, size) : std::abort(); }
    ~KeepThreadState() { std::memcpy(state, saved, size); }
};

alignas(ALIGNMENT) char heap[HEAP];
struct Execution *run;

struct Execution : rl::test_suite<Execution, THREADS> {
    Shadow<rl::atomic<uint64_t>, WORDS> words;
    Shadow<Lock, LOCKS> locks;
    Shadow<rl::var<int>, PLAIN> plain;
    char *blocks[PLAIN], *heap_end = heap;
    int block_count = 0;
    long time = 0;

    struct {
        rl::semaphore<rl::sem_tag_win> go, ended;
        void *(*main)(void *) = nullptr;
        void *arg;
    } threads[THREADS];
    int started = 1, awaited = 1;

    void before()
    {
        run = this;
        for (auto &word : words.objects)
            word.store(0, rl::mo_relaxed, $);
        for (auto &thread : threads) {
            thread.go.init(false, 0, 1, $);
            thread.ended.init(false, 0, 1, $);
        }
    }

    void after()
    {
        for (auto &thread : threads) {
            thread.go.deinit($);
            thread.ended.deinit($);
        }
    }

    void thread(unsigned index)
    {
        if (index)
            threads[index].go.wait(false, false, $);
        size_t size;
        void *state = thread_state(&size);
        std::memset(state, 0, size);
        if (index == 0) {
            scenario();
            while (started < THREADS)
                post(threads[started++].go);
        } else if (threads[index].main) {
            threads[index].main(threads[index].arg);
            post(threads[index].ended);
        }
    }

    static void post(rl::semaphore<rl::sem_tag_win> &semaphore)
    {
        unsigned before;
        semaphore.post(1, before, $);
    }

    // Using an allocation counts as reading what its maker wrote there.
    void read_block_of(const volatile void *address)
    {
        if (address < heap || address >= heap_end)
            return;
        int block = block_count - 1;
        while (blocks[block] > address)
            block--;
        model_read(blocks[block]);
    }
};

rl::memory_order order_for(Operation operation, int order, const char *function)
{
    const char *kind = operation == LOAD ? "load" : operation == STORE ? "store" : "update";
    if (!std::strcmp(function, weak_function) && !std::strcmp(kind, weak_operation)) {
        int limit = operation == LOAD ? __ATOMIC_ACQUIRE : operation == STORE ? __ATOMIC_RELEASE : __ATOMIC_ACQ_REL;
        if (!std::strcmp(weak_order, "relaxed"))
            limit = __ATOMIC_RELAXED;
        if (order > limit)
            order = limit, weakened++;
    }
    const rl::memory_order orders[] = {rl::mo_relaxed, rl::mo_consume, rl::mo_acquire,
                                       rl::mo_release, rl::mo_acq_rel, rl::mo_seq_cst};
    return orders[order];
}

} // namespace

uint64_t model_atomic(Operation operation, const volatile void *address, uint64_t value, uint64_t expected, int declared,
                      const char *function)
{
    KeepThreadState keep;
    run->read_block_of(address);
    rl::atomic<uint64_t> &word = run->words[address];
    rl::memory_order order = order_for(operation, declared, function);
    rl::debug_info where(function, "core", 0);
    switch (operation) {
    case LOAD: return word.load(order, where);
    case STORE: return word.store(value, order, where), 0;
    case EXCHANGE: return word.exchange(value, order, where);
    case ADD: return word.fetch_add(value, order, where);
    case SUBTRACT: return word.fetch_sub(value, order, where);
    case AND: return word.fetch_and(value, order, where);
    case OR: return word.fetch_or(value, order, where);
    default: return word.compare_exchange_strong(expected, value, order, where), expected;
    }
}

void model_write(const void *address) { run->plain[address]($) = 1; }
void model_read(const void *address) { run->plain[address]($).load(); }
long model_time(void) { return run->time += 30000; }
void model_check(bool condition) { RL_ASSERT(condition); }

void model_lock(const void *mutex) { KeepThreadState(), run->locks[mutex].mutex.lock($); }
void model_unlock(const void *mutex) { KeepThreadState(), run->locks[mutex].mutex.unlock($); }

// A futex, as the kernel keeps it: the word is compared under a lock that a waker takes too.
void model_wait(const void *word, unsigned expected)
{
    KeepThreadState keep;
    Lock &lock = run->locks[word];
    lock.mutex.lock($);
    if (run->words[word].load(rl::mo_relaxed, $) == expected)
        lock.changed.wait(lock.mutex, $);
    lock.mutex.unlock($);
}

void model_wake(const void *word)
{
    KeepThreadState keep;
    Lock &lock = run->locks[word];
    lock.mutex.lock($);
    lock.changed.notify_all($);
    lock.mutex.unlock($);
}

void model_start(void *(*main)(void *), void *arg)
{
    KeepThreadState keep;
    RL_ASSERT(run->started < THREADS);
    auto &thread = run->threads[run->started++];
    thread.main = main;
    thread.arg = arg;
    Execution::post(thread.go);
}

void model_await_threads(void)
{
    KeepThreadState keep;
    while (run->awaited < run->started)
        run->threads[run->awaited++].ended.wait(false, false, $);
}

void *model_allocate(size_t size)
{
    char *block = run->heap_end;
    run->heap_end += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (run->heap_end > heap + HEAP || run->block_count == PLAIN)
        std::abort();
    model_write(run->blocks[run->block_count++] = block);
    return std::memset(block, 0, size);
}

int main(int argc, char **argv)
{
    if ((argc != 4 && argc != 7) || !(scenario = scenario_named(argv[1])))
        return 2;
    if (argc == 7)
        weak_function = argv[4], weak_operation = argv[5], weak_order = argv[6];
    rl::test_params params;
    params.search_type = std::strcmp(argv[2], "bound") ? rl::sched_random : rl::sched_bound;
    params.context_bound = params.iteration_count = std::atoi(argv[3]);
    params.progress_output_period = 1 << 30;
    bool passed = rl::simulate<Execution>(params);
    std::printf("verdict: %s, after %llu executions\n", rl::test_result_str(params.test_result),
                (unsigned long long)params.stop_iteration);
    return argc == 7 && !weakened ? 2 : !passed;
}
