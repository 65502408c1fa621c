/* Turns the jobs of a general product into tiles that need not run at once.
 *
 * Each job computes one tile of the result, but they pack the second operand for one another, and spin for it. On a busy
 * machine that wastes a core whenever one of them loses its own. OpenBLAS's serial routine takes the same arguments,
 * and packs all that its tile needs. It is used whatever the load, so that the load changes no bit of a result.
 *
 * rows[-1] is the number of bands of rows. Job i has band i % bands, and the columns of its group of `bands` jobs. */
#include "openblas_job.h"

enum { MAX_PRODUCTS = 320, PROBE_ROWS = 1000, PROBE_COLUMNS = 600, PROBE_THREADS = 4 };

typedef struct {
    void *a, *b, *c, *d, *alpha, *beta;
    long m, n, k, lda, ldb, ldc, ldd;
    void *common;
    long threads, room[16];
} BlasArguments;

static struct {
    const void *threaded;
    void *serial;
} products[MAX_PRODUCTS];
static atomic_int product_count;

static _Thread_local struct {
    bool under_way;
    const void *routine;
} probe;

/* The jobs' routine is static, so it is found by asking for a product with no operands, and looking at the jobs. */
void openblas_add_product(void *threaded_driver, void *serial)
{
    int (*driver)(BlasArguments *, long *rows, long *columns, void *scratch_a, void *scratch_b, long) = threaded_driver;
    probe.under_way = true;
    probe.routine = NULL;
    driver(&(BlasArguments){.m = PROBE_ROWS, .n = PROBE_COLUMNS, .threads = PROBE_THREADS}, NULL, NULL, NULL, NULL, 0);
    probe.under_way = false;
    int count = PEEK(&product_count);
    if (!probe.routine || count == MAX_PRODUCTS)
        return;
    products[count].threaded = probe.routine;
    products[count].serial = serial;
    atomic_store(&product_count, count + 1); /* pairs with tiles_routine_for */
}

bool tiles_take_probe(const BlasJob *first, int count)
{
    if (!probe.under_way)
        return false;
    long bands = first->rows[-1];
    if (count == PROBE_THREADS && bands > 0 && count % bands == 0 && first->rows[0] == 0 && first->columns[0] == 0 &&
        first->rows[bands] == PROBE_ROWS && first->columns[count] == PROBE_COLUMNS)
        probe.routine = first->routine;
    return true;
}

void *tiles_routine_for(const void *threaded)
{
    for (int i = 0, count = atomic_load(&product_count); i < count; i++)
        if (products[i].threaded == threaded)
            return products[i].serial;
    return NULL;
}

bool tiles_cut_loose(BlasJob *job, int index, void *serial, long columns[2])
{
    long bands = job->rows[-1], band = index % bands;
    columns[0] = job->columns[index - band];
    columns[1] = job->columns[index - band + bands];
    job->routine = serial;
    job->rows += band;
    job->columns = columns;
    return job->rows[0] < job->rows[1] && columns[0] < columns[1];
}
