/* Ties the parts together. A forked child starts afresh, keeping only the brackets of the thread that forked. */
#include "scheduler.h"

#include "brackets.h"
#include "helpers.h"
#include "helping.h"
#include "hooks.h"
#include "inspection.h"
#include "loop.h"
#include "monitor.h"
#include "pool.h"
#include "preemption.h"
#include "spawn_queues.h"
#include "spawning.h"
#include "stand_ins.h"
#include "team.h"

unsigned scheduler_generation;

static int num_lanes(void)
{
    return permits.total;
}

static const Hooks hooks = {
    .trace = &trace_hooks,
    .admission_begin = thread_admission_begin,
    .admission_end = thread_admission_end,
    .steer_to_this_cpu = steer_to_this_cpu,
    .likely_wake_cpu = likely_wake_cpu,
    .swap_stop_check = thread_swap_stop_check,
    .follow_priority = thread_follow_priority,
    .priority = thread_priority,
    .swap_priority = thread_swap_priority,
    .priority_source = thread_priority_source,
    .likely_lanes = loop_likely_lanes,
    .team_run_within = team_run_within,
    .team_enter = team_enter,
    .team_leave = team_leave,
    .team_take_part = team_take_part,
};

const oarlock_api scheduler_api = {
    .version = OARLOCK_API_VERSION,
    .num_lanes = num_lanes,
    .enter = thread_enter,
    .leave = thread_leave,
    .checkpoint = thread_checkpoint,
    .block_begin = thread_block_begin,
    .block_end = thread_block_end,
    .parallel_for = loop_run,
    .spawn = task_spawn,
    .join = task_join,
    .internal = &hooks,
    .team = team_run,
};

/* Not hidden: threadpoolctl knows a library by its symbols. */
int oarlock_get_thread_limit(void) { return permits_limit(); }
void oarlock_set_thread_limit(int limit) { permits_set_limit(limit); }

static void after_fork_in_child(void)
{
    scheduler_generation++;
    platform_after_fork();
    permits_reset(permits.total, this_thread.has_permit);
    thread_after_fork();
    helpers_reset();
    preemption_reset();
    topology_after_fork();
    boards_reset();
    spawn_queues_reset();
    stand_ins_reset();
    teams_reset();
    trace_after_fork();
    workers_after_fork();
    monitor_after_fork_in_child(pool_after_fork);
}

bool scheduler_init(int cores)
{
    if (permits.total)
        return true;
    platform_init();
    /* These threads are started from low in the core, and run code from high in it. */
    helpers_init(helper_main);
    stand_ins_init(stand_in_main);
    monitor_init(pool_inspect);
    permits_reset(cores < MAX_PERMITS ? cores : MAX_PERMITS, 0);
    if (permits.total > 2) /* with fewer, there is no choice of core or of victim */
        topology_read("/sys/devices/system/cpu");
    if (boards_reset() && pthread_atfork(monitor_before_fork, monitor_after_fork_in_parent, after_fork_in_child) == 0)
        return true;
    permits.total = 0;
    return false;
}
