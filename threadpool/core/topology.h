/* Which CPUs share a physical core, a last-level cache or a memory node, and where our threads are among them.
 *
 * No thread is pinned, so a place is where a thread was when it took its permit: a hint, and relaxed. */
#ifndef OARLOCK_TOPOLOGY_H
#define OARLOCK_TOPOLOGY_H

#include "lanes.h"

enum { SAME_CACHE, SAME_NODE, DISTANCES };

/* Fixed before any thread starts. All zeros is a machine whose CPUs are all alike. */
typedef struct {
    bool divides[DISTANCES]; /* the process's CPUs are in several caches; in several nodes, larger than the caches */
    bool spreads;            /* helpers move from a shared physical core to an idle one */
} Topology;

PRIVATE extern Topology topology;

/* Reads a folder laid out like Linux's /sys/devices/system/cpu. CPUs that it does not describe count as alike. */
PRIVATE void topology_read(const char *folder);
PRIVATE void topology_after_fork(void);

/* Only if topology.spreads. Counts the calling thread on its physical core, and returns a receipt, which is zero if the
 * core is unknown. If `may_move`, a thread that finds the core in use moves to an idle one. */
PRIVATE int core_occupy(bool may_move);
PRIVATE void core_vacate(int receipt);

/* A small number for the calling thread's last-level cache. */
PRIVATE int current_cache(void);
/* For a helper, as it wakes. */
PRIVATE void lane_note_place(int lane);
/* Those of `among` whose helpers last woke within `distance` of this lane's. */
PRIVATE Lanes lanes_near(int lane, int distance, const Lanes *among);

#endif
