/* Stand-ins: threads that steal forks with a permit that no helper can take, as when a join has parked. */
#ifndef OARLOCK_STAND_INS_H
#define OARLOCK_STAND_INS_H

#include "platform.h"

/* Wakes or starts one, with a spare permit. False if there is no permit or no thread to be had. */
PRIVATE bool stand_in_recruit(void);
PRIVATE void stand_ins_reset(void);

#endif
