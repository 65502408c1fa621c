# The C core, as Cython sees it. Its headers say what each function does.

from libc.stdint cimport int64_t

cdef extern from "core/latch.h" nogil:
    ctypedef int64_t Nanos
    const Nanos MICROSECOND, MILLISECOND, SECOND, FOREVER
    Nanos clock_now()

    ctypedef struct Latch:
        pass
    void latch_reset(Latch* latch, unsigned count)
    void latch_count_down(Latch* latch, unsigned count)
    bint latch_sleep(Latch* latch, Nanos timeout)

cdef extern from "core/backoff.h" nogil:
    ctypedef struct Backoff:
        pass

cdef extern from "core/stats.h" nogil:
    ctypedef struct Counters:
        int64_t tasks
    ctypedef struct Stats:
        int64_t tasks, steals, chunks
        Nanos busy
    void count(void* counter, int64_t amount)
    int64_t read_count "PEEK"(void* counter)
    Stats counters_read(Counters* counters)

cdef extern from "core/pool.h" nogil:
    ctypedef struct Deque:
        pass
    void* deque_pop(Deque* deque)

    enum: PRIORITY_LOW, PRIORITY_NORMAL, PRIORITY_HIGH

    ctypedef struct Pool:
        int size
    ctypedef struct Worker:
        Deque deque
        Pool* pool
        int number
        Counters counters
        Backoff backoff
        unsigned long host_id
        int64_t backlog
    Pool* pool_create(int size, void (*serve)(Worker*) noexcept nogil)
    void pool_close(Pool* pool)
    void pool_abandon(Pool* pool)
    int pool_count_threads(Pool* pool)
    bint pool_submit(Pool* pool, void* task)
    bint pool_inject(Pool* pool, void* task, int priority)
    bint pool_hurry(Pool* pool, void* task, int priority)
    void* pool_take_back(Pool* pool, int priority)
    bint pool_staff(Pool* pool)
    bint pool_is_staffed(Pool* pool)
    bint pool_is_starved(Pool* pool)
    bint pool_is_at_a_standstill(Pool* pool)
    void pool_share_time(Pool* pool)
    bint pool_take_stall(Pool* pool)
    void* pool_withdraw(Pool* pool)
    Worker* pool_first_worker(Pool* pool)
    Worker* worker_after(Worker* worker)
    bint worker_await_tasks(Worker* worker)
    void* worker_next_task(Worker* worker)
    void worker_take_seat_back(Worker* worker)
    void worker_skip_entry(Worker* worker)
    int workers_alive()
    bint workers_run_errand(void (*errand)() noexcept nogil)

cdef extern from "core/precedence.h" nogil:
    void worker_lend_priority(Worker* worker, int priority)
    int worker_lent_priority(Worker* worker)
    void worker_restore_lent_priority(Worker* worker, int lent)

cdef extern from "core/inspection.h" nogil:
    void monitor_on_stall(void (*report)() noexcept nogil)

cdef extern from "core/trace.h" nogil:
    ctypedef enum TraceKind:
        TRACE_TASK
        TRACE_SCOPE
    Nanos trace_begin()
    void trace_end(Nanos start, TraceKind kind, const char* name)

cdef extern from "tasks/gil_handover.h" nogil:
    void handover_released()
    void handover_acquired(Backoff* backoff)
    void handover_await()

cdef extern from "core/brackets.h" nogil:
    ctypedef struct Thread:
        Worker* worker
        int blocks
        Backoff backoff
        void* batch
        void* future
        int task_depth
    Thread this_thread
    int thread_priority()
    int thread_swap_priority(int priority)
    void thread_block_begin()
    void thread_block_end()
    void thread_wait_begin()
    void thread_wait_end()
    bint thread_spin_on(Latch* latch)
    Stats callers_stats()

cdef extern from "core/helpers.h" nogil:
    Counters* helper_counters(int lane)

cdef extern from "core/platform.h" nogil:
    void thread_set_up(const char* kind, int number)
    void threads_confine(const int* cpus, int count)

cdef extern from "core/permits.h" nogil:
    ctypedef struct Permits:
        int total
    Permits permits
    int permits_limit()
    void permits_set_limit(int limit)
    void permits_stop_waiting()
    void permits_recall_stopped()

cdef extern from "core/scheduler.h" nogil:
    const char* OARLOCK_API_CAPSULE
    ctypedef struct oarlock_api:
        pass
    const oarlock_api scheduler_api
    unsigned scheduler_generation
    bint scheduler_init(int cores)
