/* The machine's layout, from sysfs, and the tables of who is where. */
#include "topology.h"

#include <glob.h>
#include <stdio.h>

#define MOVE_EVERY (10 * MILLISECOND) /* a move costs about two wake-ups, and Linux may undo it */

enum {
    MAX_CPUS = 1024,
    MAX_GROUPS = 64, /* further caches or nodes share a number with another, which only blurs a hint */
};

Topology topology;

static struct {
    short core; /* plus one; zero for a CPU that is not ours */
    unsigned char group[DISTANCES];
} places[MAX_CPUS];

static struct {
    _Alignas(CACHE_LINE) atomic_int threads;
} occupants[MAX_PERMITS]; /* by core */
static short first_cpu[MAX_PERMITS];
static int core_count;

static _Atomic uint64_t lanes_in[DISTANCES][MAX_GROUPS][LANE_WORDS];
static unsigned char group_of_lane[MAX_PERMITS][DISTANCES]; /* private to the lane's helper */

/* The lowest CPU of a list such as "4-7,68-71", which names the group; or `otherwise`. */
static int first_listed(const char *folder, int cpu, const char *file, int otherwise)
{
    char path[512];
    snprintf(path, sizeof path, "%s/cpu%d/%s", folder, cpu, file);
    FILE *list = fopen(path, "re");
    if (!list)
        return otherwise;
    int first, found = fscanf(list, "%d", &first);
    fclose(list);
    return found == 1 ? first : otherwise;
}

static int node_of(const char *folder, int cpu)
{
    char pattern[512];
    snprintf(pattern, sizeof pattern, "%s/cpu%d/node[0-9]*", folder, cpu);
    glob_t links;
    if (glob(pattern, 0, NULL, &links))
        return 0;
    int node = atoi(strrchr(links.gl_pathv[0], '/') + strlen("/node"));
    globfree(&links);
    return node;
}

/* Numbers names from zero, in the order in which they are met. */
typedef struct {
    int count, names[MAX_CPUS];
} Numbering;

static int number_of(Numbering *numbering, int name)
{
    int number = 0;
    while (number < numbering->count && numbering->names[number] != name)
        number++;
    if (number == numbering->count)
        numbering->names[numbering->count++] = name;
    return number;
}

void topology_read(const char *folder)
{
    Numbering cores = {0}, caches = {0}, nodes = {0};
    int cpus = 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!process_has_cpu(cpu))
            continue;
        cpus++;
        int known = cores.count, core = number_of(&cores, first_listed(folder, cpu, "topology/thread_siblings_list", cpu));
        if (core == known && core < MAX_PERMITS)
            first_cpu[core] = cpu;
        int node = node_of(folder, cpu), cache = first_listed(folder, cpu, "cache/index3/shared_cpu_list", -1 - node);
        places[cpu].core = core + 1;
        places[cpu].group[SAME_CACHE] = number_of(&caches, cache) % MAX_GROUPS;
        places[cpu].group[SAME_NODE] = number_of(&nodes, node) % MAX_GROUPS;
    }
    core_count = cores.count;
    topology.divides[SAME_CACHE] = caches.count > 1;
    topology.divides[SAME_NODE] = nodes.count > 1 && nodes.count != caches.count;
    /* With fewer permits than CPUs the machine is probably shared, and only Linux knows which of its cores are idle. */
    topology.spreads = cpus == permits.total && 1 < core_count && core_count < cpus;
}

void topology_after_fork(void)
{
    if (topology.spreads)
        memset(occupants, 0, core_count * sizeof *occupants);
}

static int known_cpu(void)
{
    int cpu = current_cpu();
    return 0 <= cpu && cpu < MAX_CPUS && places[cpu].core ? cpu : -1;
}

/* The search starts beside `from`, since cores with nearby numbers tend to share a cache. Negative if there is none. */
static int move_to_idle_core(int from)
{
    static _Thread_local Nanos next_move;
    if (permits_held() > core_count || clock_now() < next_move)
        return -1;
    next_move = clock_now() + MOVE_EVERY;
    for (int step = 1; step < core_count; step++) {
        int core = (from + step) % core_count, none = 0;
        atomic_int *threads = &occupants[core].threads;
        if (PEEK(threads) || !atomic_compare_exchange_strong_explicit(threads, &none, 1, RELAXED, RELAXED))
            continue;
        if (move_to_cpu(first_cpu[core]))
            return core;
        core_vacate(core + 1); /* the thread has been confined to other CPUs */
        break;
    }
    return -1;
}

int core_occupy(bool may_move)
{
    int cpu = known_cpu();
    if (cpu < 0)
        return 0;
    int core = places[cpu].core - 1;
    if (atomic_fetch_add_explicit(&occupants[core].threads, 1, RELAXED) > 0 && may_move) {
        int idle = move_to_idle_core(core);
        if (idle >= 0) {
            core_vacate(core + 1);
            core = idle;
        }
    }
    return core + 1;
}

void core_vacate(int receipt)
{
    atomic_fetch_sub_explicit(&occupants[receipt - 1].threads, 1, RELAXED);
}

int current_cache(void)
{
    int cpu = topology.divides[SAME_CACHE] ? known_cpu() : -1;
    return cpu < 0 ? 0 : places[cpu].group[SAME_CACHE];
}

void lane_note_place(int lane)
{
    int cpu = topology.divides[SAME_CACHE] || topology.divides[SAME_NODE] ? known_cpu() : -1;
    for (int distance = 0; cpu >= 0 && distance < DISTANCES; distance++) {
        unsigned char *was = &group_of_lane[lane][distance], now = places[cpu].group[distance];
        if (PEEK(&lanes_in[distance][now][lane / 64]) & lane_bit(lane) && *was == now)
            continue;
        atomic_fetch_and_explicit(&lanes_in[distance][*was][lane / 64], ~lane_bit(lane), RELAXED);
        atomic_fetch_or_explicit(&lanes_in[distance][now][lane / 64], lane_bit(lane), RELAXED);
        *was = now;
    }
}

Lanes lanes_near(int lane, int distance, const Lanes *among)
{
    Lanes near = {0};
    for (int word = 0; word < lane_words_in_use(); word++)
        near.words[word] = among->words[word] & PEEK(&lanes_in[distance][group_of_lane[lane][distance]][word]);
    return near;
}
