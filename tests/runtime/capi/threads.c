/* Threads race to start Python and to load two shared configs, and a later wave follows once they have all ended.
 * Arguments: two models, each followed by a case. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>

#include "recorded.h"

enum { THREADS = 8, RUNS = 25 };

static PD_AnalysisConfig *configs[2];
static Case cases[2];
static PD_Predictor *shared;
static pthread_barrier_t together;

static void *work(void *argument)
{
    int id = (int)(intptr_t)argument;
    char own_error[32];
    pthread_barrier_wait(&together);
    PD_Predictor *predictor = PD_NewPredictor(configs[id % 2]);
    CHECK(SAME_TEXT(PD_GetLastError(), "") && !PD_GetInputName(predictor, 100 + id));
    pthread_barrier_wait(&together);
    for (int run = 0; run < RUNS; run++) {
        check_run(configs[run % 2], &cases[run % 2]);
        feed_predictor(predictor, &cases[id % 2]);
        check_predictor(predictor, &cases[id % 2]);
    }
    snprintf(own_error, sizeof own_error, "no input %d", 100 + id);
    CHECK(strstr(PD_GetLastError(), own_error));
    for (int run = 0; shared && run < RUNS; run++)
        check_predictor(shared, &cases[0]);
    PD_DeletePredictor(predictor);
    return NULL;
}

static void wave(void)
{
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
    CHECK(argc == 5);
    for (int i = 0; i < 2; i++) {
        configs[i] = config_for(argv[1 + 2 * i]);
        cases[i] = read_case(argv[2 + 2 * i]);
    }
    pthread_barrier_init(&together, NULL, THREADS);
    wave();
    shared = PD_NewPredictor(configs[0]);
    feed_predictor(shared, &cases[0]);
    wave();
    check_predictor(shared, &cases[0]);
    PD_DeletePredictor(shared);
    for (int i = 0; i < 2; i++) {
        PD_DeleteAnalysisConfig(configs[i]);
        free(cases[i].bytes);
    }
    return 0;
}
