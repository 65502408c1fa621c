/* The monitor: one thread that, while tasks wait for a seat, unseats workers that block undeclared or overrun. */
#ifndef OARLOCK_MONITOR_H
#define OARLOCK_MONITOR_H

#include "pool.h"

PRIVATE void monitor_add(Pool *pool);
PRIVATE void monitor_remove(Pool *pool);
/* Call after queueing a task that no worker is coming for. */
PRIVATE void monitor_alert(void);
PRIVATE bool monitor_has_started(void);

/* Sets what a new thread calls when a pool's tasks have long lacked a thread. Call it before making any pool. */
PRIVATE void monitor_on_stall(void (*report)(void));

/* It holds the list of pools, so it is also what carries them over a fork. */
PRIVATE void monitor_before_fork(void);
PRIVATE void monitor_after_fork(bool in_child);

#endif
