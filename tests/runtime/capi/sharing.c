/* Threads share one predictor in lockstep. Argument: a model whose output y is its inputs' product, x * k. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>

#include "recorded.h"

enum { THREADS = 4 };

static PD_Predictor *shared;
static pthread_barrier_t together;

static void set(char *name, float value)
{
    int size = 1;
    PD_ZeroCopyTensor input = {.name = name, .data = {&value, sizeof value, 0}, .shape = {&size, sizeof size, 0}};
    CHECK(PD_SetZeroCopyInput(shared, &input));
}

static float get(void)
{
    PD_ZeroCopyTensor output = {.name = "y"};
    CHECK(PD_GetZeroCopyOutput(shared, &output));
    float value = *(float *)output.data.data;
    PD_DestroyZeroCopyTensor(&output);
    return value;
}

static void *work(void *argument)
{
    float k = (float)(intptr_t)argument;
    set("k", k);
    for (int x = 1; x < 4; x++) {
        set("x", x);
        pthread_barrier_wait(&together);
        CHECK(PD_ZeroCopyRun(shared));
        pthread_barrier_wait(&together);
        CHECK(get() == x * k && get() == x * k);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    PD_AnalysisConfig *config = config_for(argv[1]);
    shared = PD_NewPredictor(config);
    pthread_t threads[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)(i + 1)) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(!PD_ZeroCopyRun(shared) && strstr(PD_GetLastError(), "not clear whose"));
    PD_DeletePredictor(shared);
    PD_DeleteAnalysisConfig(config);
    return 0;
}
