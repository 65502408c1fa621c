/* Native fork-join: spawn and join, and the stealing that helpers and stand-ins do. */
#ifndef OARLOCK_FORKS_H
#define OARLOCK_FORKS_H

#include "../include/oarlock.h"
#include "thread.h"

typedef struct ForkQueue ForkQueue;

PRIVATE void fork_spawn(oarlock_task *task, oarlock_task_fn fn, void *arg);
PRIVATE void fork_join(oarlock_task *task);

/* For a thread with a permit and no fork of its own queued: steals and runs one. False if there was none. */
PRIVATE bool forks_help(Thread *self);
/* Calls thieves, if any fork is queued and a permit is spare. */
PRIVATE void forks_advertise(void);
/* A thief that was called has found work or given up, so another may be called. */
PRIVATE void forks_call_answered(void);

/* It must be empty. */
PRIVATE void fork_queue_release(ForkQueue *queue);
PRIVATE void forks_reset(void);

#endif
