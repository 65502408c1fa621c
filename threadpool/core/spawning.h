/* Native tasks: spawn and join, and the stealing that helpers and stand-ins do. */
#ifndef OARLOCK_SPAWNING_H
#define OARLOCK_SPAWNING_H

#include "../include/oarlock.h"
#include "thread.h"

PRIVATE void task_spawn(oarlock_task *task, oarlock_task_fn fn, void *arg);
PRIVATE void task_join(oarlock_task *task);
/* For a thread with a permit and an empty spawn queue: steals and runs one task. False if there was none.
 * The thread takes on the task's priority, and keeps it. A helper takes no task below its own. */
PRIVATE bool task_steal_and_run(Thread *self);

#endif
