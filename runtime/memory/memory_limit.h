/* How much more memory the process can fill without being killed for it.
 *
 * Linux grants almost any allocation, and kills the process later, as it writes to more than the machine or a cgroup
 * has. So whatever is large is claimed here first. */
#ifndef OARLOCK_MEMORY_LIMIT_H
#define OARLOCK_MEMORY_LIMIT_H

#include <stddef.h>

/* Names the files to consult: one like /proc/meminfo, then the folders of the process's memory cgroups. The list ends
 * with a null, and is never freed. */
void memory_watch(const char *const *paths);

/* Whether that many bytes are free. If so they are promised to the caller, and count as taken until it settles them:
 * the system itself counts only what has been written to. */
int memory_claim(size_t bytes);
void memory_settle(size_t bytes);

#endif
