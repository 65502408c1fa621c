/* Drives the core with no Python, so that ThreadSanitizer can watch it.  Usage: stress PERMITS SCENARIO EFFORT */
#include "harness.h"

#include "permits.h"

Nanos run_length = 200 * MILLISECOND, end_of_run;

void compute_for(Nanos span)
{
    for (Nanos end = clock_now() + span; clock_now() < end;) {}
}

void on_threads(int count, void *(*main)(void *))
{
    pthread_t threads[64];
    for (intptr_t i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, main, (void *)i) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static const Scenario *scenario_named(const char *name)
{
    const Scenario *lists[] = {native_work_scenarios, permit_line_scenarios, priority_scenarios, task_pools_scenarios};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        for (const Scenario *scenario = lists[i]; scenario->name; scenario++)
            if (strcmp(name, scenario->name) == 0)
                return scenario;
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 4 && scheduler_init(atoi(argv[1])));
    const Scenario *scenario = scenario_named(argv[2]);
    CHECK(scenario);
    run_length *= atoi(argv[3]);
    end_of_run = clock_now() + run_length;
    scenario->run();
    while (PEEK(&permits.free) != permits.total) /* a leaked permit hangs here */
        usleep(100);
    return 0;
}
