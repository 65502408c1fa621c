/* Runs the jobs of one OpenBLAS call as a team, since they may spin on one another; or a general product's as a loop.
 *
 * OpenBLAS runs a job in a numbered slot, which picks a scratch buffer and a mailbox that it overwrites. Its own threads
 * still use the low slots for LU, and a fork frees the buffers of all. So every job here takes the last slot, which no
 * thread of OpenBLAS ever has, and brings scratch of ours. */
#include "openblas_job.h"

#include <fenv.h>
#include <sys/mman.h>

#define PATIENCE (20 * MILLISECOND)       /* short, as the caller holds locks that a permit's holder may wait for */
#define SCRATCH_BYTES ((size_t)129 << 20) /* past the largest BUFFER_SIZE. Only the pages that are used take memory */

enum { SLOT = OPENBLAS_MAX_THREADS - 1, MAX_JOB_BYTES = 512, MAX_COPIES = 8 };

typedef union {
    BlasJob job;
    char bytes[MAX_JOB_BYTES];
} WholeJob;

typedef struct {
    OpenblasRunJob run_job;
    char *jobs;
    size_t job_size;
    int count;
    void *serial;        /* for a general product */
    femode_t float_mode; /* the caller's rounding and flushing: our threads have those of whoever started them */
} Call;

typedef struct {
    int (*start)(long position, BlasJob *jobs), (*await)(long count, BlasJob *jobs); /* on its own threads */
    int *threads;                                                                    /* which are one fewer */
    void *swap_rows[4];
} Copy;

static Copy copies[MAX_COPIES];
static atomic_int copy_count;

/* One call at a time, over all copies of the library, so that one set of scratch will do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *scratch[OPENBLAS_MAX_THREADS];

bool openblas_add_copy(void *start, void *await, int *threads, void *swap_rows[4])
{
    int count = PEEK(&copy_count);
    if (count == MAX_COPIES)
        return false;
    copies[count] = (Copy){start, await, threads};
    memcpy(copies[count].swap_rows, swap_rows, sizeof copies[count].swap_rows);
    atomic_store(&copy_count, count + 1); /* pairs with copy_of */
    return true;
}

/* The nearest: `start` and `run_job` come from one source file. */
static const Copy *copy_of(OpenblasRunJob run_job)
{
    const Copy *nearest = copies;
    for (const Copy *copy = copies + 1, *end = copies + atomic_load(&copy_count); copy < end; copy++)
        if (labs((char *)copy->start - (char *)run_job) < labs((char *)nearest->start - (char *)run_job))
            nearest = copy;
    return nearest;
}

static BlasJob *job_at(const Call *call, int index)
{
    return (BlasJob *)(call->jobs + index * call->job_size);
}

/* On a copy: OpenBLAS notes the scratch in the record, and a wide product submits the same records again. */
static void run_member(void *arg, int member)
{
    const Call *call = arg;
    WholeJob own;
    long columns[2];
    memcpy(&own, job_at(call, member), call->job_size);
    if (!own.job.scratch_a)
        own.job.scratch_a = scratch[member];
    if (call->serial && !tiles_cut_loose(&own.job, member, call->serial, columns))
        return;
    femode_t before;
    fegetmode(&before);
    fesetmode(&call->float_mode);
    call->run_job(SLOT, &own, 0);
    fesetmode(&before);
}

static void run_tiles(void *call, int lane, size_t start, size_t stop)
{
    for (size_t tile = start; tile < stop; tile++)
        run_member(call, tile);
}

static void do_nothing(void) {}

/* OpenBLAS gives a slot a buffer if it has none, even for a job that needs none. Members that did so at once would
 * each take one, and leak all but the last. */
static void fill_slot(const Call *call)
{
    WholeJob empty;
    memcpy(&empty, call->jobs, call->job_size);
    empty.job.routine = do_nothing;
    call->run_job(SLOT, &empty, 0);
}

static bool map_scratch(const Call *call)
{
    for (int i = 0; i < call->count; i++)
        if (!scratch[i] && !job_at(call, i)->scratch_a) {
            int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
            void *memory = mmap(NULL, SCRATCH_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
            if (memory == MAP_FAILED)
                return false;
            scratch[i] = memory;
        }
    return true;
}

static bool run_on_our_threads(Call *call)
{
    if (call->job_size > MAX_JOB_BYTES || !map_scratch(call))
        return false;
    fill_slot(call);
    fegetmode(&call->float_mode);
    const Hooks *hooks = hooks_in(bridge_pool);
    Nanos patience = patience_unless_gil(PATIENCE);
    if (!call->serial)
        return hooks->team_run_within(patience, call->count, run_member, call) == 0;
    hooks->team_enter(1, patience);
    bridge_pool->parallel_for(call->count, 1, run_tiles, call);
    hooks->team_leave(1);
    return true;
}

/* The call has no way to fail, so without a thread or memory it goes where it would have gone without us. */
static void run_on_own_threads(const Copy *copy, const Call *call)
{
    void *given[OPENBLAS_MAX_THREADS];
    for (int i = 0; i < call->count; i++)
        given[i] = job_at(call, i)->scratch_b;
    if (call->count > 1)
        copy->start(1, job_at(call, 1));
    call->run_job(SLOT, job_at(call, 0), 0);
    copy->await(call->count - 1, job_at(call, 1));
    for (int i = 0; i < call->count; i++)
        job_at(call, i)->scratch_b = given[i];
}

/* The LU of a wide matrix never waits for its last job on the library's own threads, which uses the caller's stack. It
 * relies on the swapping of rows that follows, which would have had to wait for those threads. */
static void await_end_of_lu(const Copy *copy, const BlasJob *job)
{
    for (int type = 0; type < 4; type++)
        if (job->routine == copy->swap_rows[type])
            for (int thread = 0; thread < *copy->threads - 1; thread++)
                copy->await(1, &(BlasJob){.assigned = thread});
}

void openblas_run_jobs(int sync, OpenblasRunJob run_job, int count, size_t job_size, void *jobs, int unused)
{
    const BlasJob *first = jobs;
    if (tiles_take_probe(first, count))
        return;
    Call call = {run_job, jobs, job_size, count, tiles_routine_for(first->routine)};
    const Copy *copy = copy_of(run_job);
    await_end_of_lu(copy, first);
    pthread_mutex_lock(&lock);
    if (!run_on_our_threads(&call))
        run_on_own_threads(copy, &call);
    pthread_mutex_unlock(&lock);
}

void openblas_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
}
