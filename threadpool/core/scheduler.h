/* The process's scheduler as a whole: its start, its table of functions, and its rebirth after a fork. */
#ifndef OARLOCK_SCHEDULER_H
#define OARLOCK_SCHEDULER_H

#include "../include/oarlock.h"
#include "platform.h"

PRIVATE extern const oarlock_api scheduler_api;
/* How many forks lie between the first process and this one. Changes only while there is one thread. */
PRIVATE extern unsigned scheduler_generation;

/* Call before anything else; later calls do nothing. Starts no thread. False when out of memory. */
PRIVATE bool scheduler_init(int cores);

#endif
