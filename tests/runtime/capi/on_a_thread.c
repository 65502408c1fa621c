/* A library for a Python process: runs a case three times on a thread that Python has never seen. */
#include <pthread.h>

#include "recorded.h"

static Case recorded;

static void *work(void *config)
{
    for (int run = 0; run < 3; run++)
        check_run(config, &recorded);
    return NULL;
}

void run_on_a_thread(PD_AnalysisConfig *config, const char *case_path)
{
    pthread_t thread;
    recorded = read_case(case_path);
    CHECK(pthread_create(&thread, NULL, work, config) == 0 && pthread_join(thread, NULL) == 0);
    free(recorded.bytes);
}
