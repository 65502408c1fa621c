/* Teams: threads that run at once, for code whose parts wait for one another and so cannot be a loop's chunks. */
#ifndef OARLOCK_TEAM_H
#define OARLOCK_TEAM_H

#include "../include/oarlock.h"
#include "platform.h"

/* The table's `team`. */
PRIVATE int team_run(int size, oarlock_member_fn fn, void *arg);
/* The same, but it waits its turn for `patience` at most, and then overdraws. */
PRIVATE int team_run_within(Nanos patience, int size, oarlock_member_fn fn, void *arg);

/* For a team of another library's threads. Its leader brackets it with these two, as with enter and leave, and holds
 * `size` permits in between. Each member, the leader too, does its part inside team_take_part. */
PRIVATE void team_enter(int size, Nanos patience);
PRIVATE void team_leave(int size);
PRIVATE void team_take_part(oarlock_task_fn fn, void *arg);

PRIVATE void teams_reset(void);

#endif
