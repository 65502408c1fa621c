/* What helpers and stand-ins do while they hold a permit: look for others' work, and spin briefly for more. */
#include "helping.h"

#include "brackets.h"
#include "helpers.h"
#include "loop.h"
#include "preemption.h"
#include "spawn_queues.h"
#include "spawning.h"
#include "stand_ins.h"

#define HELPER_SPIN (100 * MICROSECOND) /* bridges the serial steps of a model, and the gap to its next run */
#define SEARCH_EVERY (4 * MICROSECOND)  /* a search reads cache lines that others write, so it is rarer than a poll */
#define STAND_IN_SPIN (20 * MICROSECOND)

/* Returns whether the helper was idle: it stopped for want of work, having found one loop or task at most. */
static bool help_while_useful(Thread *self, Lookout *lookout)
{
    uint64_t found = 0;
    Nanos now = clock_now(), give_up = now + HELPER_SPIN, next_search = now;
    for (unsigned polls = 0;; polls++) {
        if ((permits_are_wanted() || permits_are_prioritised() || self->evicted) && helper_is_called_away(self)) {
            if (self->evicted)
                return false;
            next_search = 0; /* for the higher work that asked for it */
            polls = 0;
            give_up = clock_now() + HELPER_SPIN;
        }
        bool search = false;
        if (polls % 8 == 0) {
            now = clock_now();
            if (now >= give_up) {
                helpers_withdraw_request(self->counted_priority);
                return found <= 1;
            }
            if ((search = now >= next_search))
                next_search = now + SEARCH_EVERY;
        }
        Board *board = (search ? boards_search : boards_poll)(lookout, self->counted_priority);
        if (board) {
            busy_begin(self->counters, now); /* `now` is a little stale, but a fresh reading would delay every loop */
            thieves_call_answered();
            board_help(board, lookout, self);
        } else if (!search || !task_steal_and_run(self)) {
            cpu_relax();
            continue;
        }
        found++;
        now = clock_now();
        busy_end(self->counters, now);
        give_up = now + HELPER_SPIN;
        next_search = board ? now + SEARCH_EVERY : now; /* where there was one task there are often more, */
        polls |= board ? 0 : 7;                         /* so the very next poll is a search */
    }
}

void *helper_main(void *arg)
{
    int lane = (intptr_t)arg;
    Thread *self = &this_thread;
    /* A body runs as if inside enter, and any loop that it starts is a nested one. */
    *self = (Thread){.helper_lane = lane, .counters = helper_counters(lane), .has_permit = true, .depth = 1, .loops = 1};
    thread_set_up("helper", lane);
    for (Lookout lookout = {lane};;) {
        thread_begin_helping(self, helper_await_call(lane));
        bool was_idle = help_while_useful(self, &lookout);
        thread_end_helping(self);
        bool must_nap = helper_hand_back_permit(lane, was_idle);
        if (self->evicted)
            eviction_end();
        self->evicted = false;
        thieves_call_answered();
        if (must_nap)
            helper_nap(lane);
        /* Work that was posted while this helper could not be called gets its call now. */
        if (permits_are_spare() && boards_search(&lookout, PRIORITY_LOW))
            helpers_recruit(1);
        thieves_call_if_needed();
    }
    return NULL;
}

static void steal_while_useful(Thread *self)
{
    thread_enter_with_permit();
    Nanos give_up = clock_now() + STAND_IN_SPIN;
    for (; !permits_are_wanted() && clock_now() < give_up; cpu_relax())
        if (task_steal_and_run(self)) {
            if (permits_are_prioritised() && !permits_are_wanted())
                thread_checkpoint(); /* higher work may have asked for a helper */
            give_up = clock_now() + STAND_IN_SPIN;
        }
    thread_leave();
    thread_follow_priority(NULL);
    thieves_call_answered();
}

void *stand_in_main(void *number)
{
    thread_set_up("stand-in", (intptr_t)number);
    do
        steal_while_useful(&this_thread);
    while (stand_in_await_call(thieves_call_if_needed));
    return NULL;
}
