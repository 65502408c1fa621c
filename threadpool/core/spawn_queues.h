/* The deques that hold spawned tasks, one for each thread that spawns, and the calls for thieves to come to them. */
#ifndef OARLOCK_SPAWN_QUEUES_H
#define OARLOCK_SPAWN_QUEUES_H

#include "deque.h"
#include "permits.h"

typedef struct {
    /* Thieves are on their way. Without this, every spawn would wake another. A hint, so relaxed. */
    _Alignas(CACHE_LINE) atomic_bool called;
} Thieves;

PRIVATE extern Thieves thieves;

/* NULL if all are in use. */
PRIVATE Deque *spawn_queue_take(int priority);
/* The queue must be empty. */
PRIVATE void spawn_queue_release(Deque *queue);
/* A queue that seems to hold a task. The search starts at `own`, which may be NULL, so that thieves spread out.
 * It picks the highest priority, and then a queue that was taken in this thread's cache. */
PRIVATE Deque *spawn_queue_with_work(const Deque *own, int least_priority);
/* A queue's tasks have the priority that its owner last noted. */
PRIVATE void spawn_queue_note_priority(Deque *queue, int priority);
PRIVATE int spawn_queue_priority(const Deque *queue);
PRIVATE void spawn_queues_reset(void);

static inline bool thieves_can_be_called(void)
{
    return UNLIKELY(permits_are_spare()) && !PEEK(&thieves.called);
}

/* Wakes helpers or, if none is asleep, a stand-in. */
PRIVATE void thieves_call(void);
/* The same, if any task is queued and a permit is spare. */
PRIVATE void thieves_call_if_needed(void);
/* Asks lower work for its permits, for thieves. */
PRIVATE void thieves_request(int priority);
/* A thief that was called has found work or given up, so another may be called. */
PRIVATE void thieves_call_answered(void);

#endif
