/* Memory for the outputs that grow from run to run, as a decoder's cache does.
 *
 * malloc would hand each such output fresh pages, whose faults cost more than filling them. So a freed block is kept for
 * the next run. No more is kept than is still in use, so the last output to be freed takes all of it along.
 * Any thread may call these. */
#ifndef OARLOCK_RECYCLING_H
#define OARLOCK_RECYCLING_H

#include <stddef.h>

/* Blocks start on a cache line. */
void *recycled_reuse(size_t bytes);               /* null unless an idle block fits */
void *recycled_allocate(size_t bytes);            /* as malloc */
void *recycled_resize(void *block, size_t bytes); /* as realloc */
void recycled_free(void *block);

size_t recycled_idle_bytes(void);
void recycled_release_idle(void);

#endif
