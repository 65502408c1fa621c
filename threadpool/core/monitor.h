/* The monitor: one thread that, while tasks wait for a seat, unseats the workers that have blocked without saying so. */
#ifndef OARLOCK_MONITOR_H
#define OARLOCK_MONITOR_H

#include "pool.h"

PRIVATE void monitor_add(Pool *pool);
PRIVATE void monitor_remove(Pool *pool);
/* Call after queueing a task that no worker is coming for. */
PRIVATE void monitor_alert(void);

/* It holds the list of pools, so it is also what carries them over a fork. */
PRIVATE void monitor_before_fork(void);
PRIVATE void monitor_after_fork(bool in_child);

#endif
