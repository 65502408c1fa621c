/* What the table's `internal` points to: the parts of the core that our other extensions use. */
#ifndef OARLOCK_HOOKS_H
#define OARLOCK_HOOKS_H

#include "trace.h"

typedef struct {
    const TraceHooks *trace;
    void (*steer_to_this_cpu)(Steering *steering, int busy_cpus);
    void (*steering_undo)(Steering *steering);
} Hooks;

static inline const Hooks *hooks_in(const oarlock_api *api) { return api->internal; }
static inline const TraceHooks *trace_hooks_in(const oarlock_api *api) { return hooks_in(api)->trace; }

#endif
