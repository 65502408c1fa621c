/* The monitor: one thread that inspects every pool at each tick, for as long as any has tasks queued. */
#ifndef OARLOCK_MONITOR_H
#define OARLOCK_MONITOR_H

#include "pool_records.h"

/* `inspect_pool` returns whether the pool has queued tasks. The thread starts at the first alert. */
PRIVATE void monitor_init(bool (*inspect_pool)(Pool *));
PRIVATE void monitor_add(Pool *pool);
PRIVATE void monitor_remove(Pool *pool);
/* Call after queueing a task that no worker is coming for. */
PRIVATE void monitor_alert(void);
PRIVATE bool monitor_has_started(void);

/* The list of pools is locked across a fork, so that the child can renew every pool on it. */
PRIVATE void monitor_before_fork(void);
PRIVATE void monitor_after_fork_in_parent(void);
PRIVATE void monitor_after_fork_in_child(void (*renew)(Pool *));

#endif
