/* What the table's `internal` points to: the parts of the core that our other extensions use. */
#ifndef OARLOCK_HOOKS_H
#define OARLOCK_HOOKS_H

#include "permits.h"
#include "trace.h"

typedef struct {
    const TraceHooks *trace;
    void (*admission_begin)(Steering *steering);
    void (*admission_end)(Steering *steering);
    void (*steer_to_this_cpu)(Steering *steering, int busy_cpus);
    int (*likely_wake_cpu)(bool steerable);
    StopCheck (*swap_stop_check)(StopCheck check);
    /* From now on the calling thread's native work has the priority at `source`, which must outlive that. Returns the
     * previous source, for the caller to put back. */
    PrioritySource (*follow_priority)(PrioritySource source);
    int (*priority)(void);
    int (*swap_priority)(int priority); /* see thread_swap_priority */
    PrioritySource (*priority_source)(void);
    /* How many cores a loop of the calling thread could get now: a guess for planning, from 1 to num_lanes. */
    int (*likely_lanes)(void);
    /* See team.h. */
    int (*team_run_within)(Nanos patience, int size, oarlock_member_fn fn, void *arg);
    void (*team_enter)(int size, Nanos patience);
    void (*team_leave)(int size);
    void (*team_take_part)(oarlock_task_fn fn, void *arg);
} Hooks;

static inline const Hooks *hooks_in(const oarlock_api *api) { return api->internal; }
static inline const TraceHooks *trace_hooks_in(const oarlock_api *api) { return hooks_in(api)->trace; }
static inline StopCheck swap_stop_check(const oarlock_api *api, StopCheck check)
{
    return hooks_in(api)->swap_stop_check(check);
}
static inline PrioritySource follow_priority(const oarlock_api *api, PrioritySource source)
{
    return hooks_in(api)->follow_priority(source);
}
static inline int swap_priority(const oarlock_api *api, int priority) { return hooks_in(api)->swap_priority(priority); }
static inline int current_priority(const oarlock_api *api) { return hooks_in(api)->priority(); }
static inline int likely_lanes(const oarlock_api *api) { return hooks_in(api)->likely_lanes(); }

#endif
