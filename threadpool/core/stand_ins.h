/* Stand-ins: threads that steal spawned tasks with a permit that no helper can take, as when a join has parked. */
#ifndef OARLOCK_STAND_INS_H
#define OARLOCK_STAND_INS_H

#include "platform.h"

/* Sets the threads' main function, which starts with a permit. */
PRIVATE void stand_ins_init(void *(*main)(void *number));
PRIVATE void stand_ins_reset(void);
/* Wakes or starts one, with a spare permit. False if there is no permit or no thread to be had. */
PRIVATE bool stand_in_recruit(void);
/* For a stand-in itself: true once it is called and so has a permit, or false if the thread should exit. `recheck` runs
 * between joining the idle list and sleeping, to look for work that came while this thread could not be called. */
PRIVATE bool stand_in_await_call(void (*recheck)(void));

#endif
