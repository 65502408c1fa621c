/* The brackets: pairs of calls between which a thread holds a permit (enter) or gives it up (block). oarlock.h says
 * what the public ones do. */
#ifndef OARLOCK_BRACKETS_H
#define OARLOCK_BRACKETS_H

#include "thread.h"

PRIVATE void thread_enter(void);
/* As thread_enter, for a thread that has been handed a permit and has no bracket open. */
PRIVATE void thread_enter_with_permit(void);
PRIVATE void thread_leave(void);
/* Sets this thread's stop check, and returns the previous one for the caller to put back. All zeros is no check. */
PRIVATE StopCheck thread_swap_stop_check(StopCheck check);
/* Likewise for where its priority is kept. */
PRIVATE PrioritySource thread_follow_priority(PrioritySource source);
PRIVATE PrioritySource thread_priority_source(void);
PRIVATE int thread_priority(void);
/* Sets the priority itself, and returns the previous one. A worker's stays at or above what its task has been lent. */
PRIVATE int thread_swap_priority(int priority);
/* The same, for a holder: also brings the census and its spawn queue up to date, since the priority may have been raised. */
PRIVATE int thread_note_priority(Thread *self);
PRIVATE void thread_checkpoint(void);
/* For a loop's owner between chunks, once permits_are_prioritised: gives way to higher work. Returns its priority. */
PRIVATE int thread_between_chunks(Thread *self);
/* For low work, between chunks. Higher work needs a CPU outside `enter` too, to arrive and to hand over its result, and
 * Linux would leave it queued behind this thread until its clock next ticks, in up to 10 ms. */
PRIVATE void thread_offer_cpu(Thread *self);
PRIVATE void thread_block_begin(void);
PRIVATE void thread_block_end(void);

/* A block that is a wait for another task. A worker inside one does not count towards its pool's cap on threads. */
PRIVATE void thread_wait_begin(void);
PRIVATE void thread_wait_end(void);
/* Bracket a wait for a run's admission, which `enter` must follow. A worker's wait counts as time in native code and
 * not as blocking, since a spare that took its seat would only join the same queue. */
PRIVATE void thread_admission_begin(Steering *steering);
PRIVATE void thread_admission_end(Steering *steering);
/* Spins briefly for another task, if a core is spare and spinning has been paying. Returns whether the latch opened. */
PRIVATE bool thread_spin_on(Latch *latch);

/* For a helper, which has its permit from one to the other without any bracket. */
PRIVATE void thread_begin_helping(Thread *self, int priority);
PRIVATE void thread_end_helping(Thread *self);

/* The sum over outside threads. */
PRIVATE Stats callers_stats(void);
PRIVATE void thread_after_fork(void);

#endif
