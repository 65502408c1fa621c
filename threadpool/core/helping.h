/* The main functions of the threads that run other threads' loops and spawned tasks. */
#ifndef OARLOCK_HELPING_H
#define OARLOCK_HELPING_H

#include "platform.h"

PRIVATE void *helper_main(void *lane);
PRIVATE void *stand_in_main(void *number);

#endif
