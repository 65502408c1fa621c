/* Lets a child live that was forked while some other thread made its Python thread state. */
#ifndef OARLOCK_STATE_LIST_H
#define OARLOCK_STATE_LIST_H

#include <stdbool.h>

/* Call it once. False when out of memory. */
__attribute__((visibility("hidden"))) bool state_list_watch_forks(void);

#endif
