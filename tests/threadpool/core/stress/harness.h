/* What the scenarios share. Whatever the core claims to order is plain memory in them, so that a missing order is a
 * reported race. */
#include "../stress.h"

typedef struct {
    const char *name;
    void (*run)(void);
} Scenario;

/* One list for each file, ended by an entry with no name. */
extern const Scenario native_work_scenarios[], permit_line_scenarios[], priority_scenarios[], task_pools_scenarios[];

extern Nanos run_length, end_of_run;

static inline bool time_remains(void) { return clock_now() < end_of_run; }

void compute_for(Nanos span);
/* Each thread gets its index. Returns when all have ended. */
void on_threads(int count, void *(*main)(void *));
/* In native_work.c: a random loop that checks its items, its lanes and the number of threads that compute. */
void checked_loop(unsigned *seed, int levels_below);
