/* What the monitor does to a pool: unseats workers that block undeclared or overrun, and notices a stall. */
#ifndef OARLOCK_INSPECTION_H
#define OARLOCK_INSPECTION_H

#include "pool_records.h"

/* Returns whether the pool has queued tasks, and so needs another look. */
PRIVATE bool pool_inspect(Pool *pool);
/* Sets what a new thread calls when a pool's tasks have long lacked a thread. Call it before making any pool. */
PRIVATE void monitor_on_stall(void (*report)(void));

#endif
