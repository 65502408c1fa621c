/* OpenBLAS's record of one job. */
#ifndef OARLOCK_OPENBLAS_JOB_H
#define OARLOCK_OPENBLAS_JOB_H

#include "bridges.h"

/* Only its beginning. */
typedef struct {
    void *routine;
    long position, assigned;
    void *arguments;
    long *rows, *columns;
    void *scratch_a, *scratch_b; /* OpenBLAS finds the second from the first, and the first from the slot, if NULL */
    void *next;
} BlasJob;

/* From openblas_tiles.c. True if the jobs are its own probe's, and must not run. */
PRIVATE bool tiles_take_probe(const BlasJob *first, int count);
/* The serial routine that does the work of this threaded one; NULL unless it is a general product's. */
PRIVATE void *tiles_routine_for(const void *threaded);
/* Makes a copy of a general product's job independent of the others. `columns` must outlive it. False if it is empty. */
PRIVATE bool tiles_cut_loose(BlasJob *job, int index, void *serial, long columns[2]);

#endif
