/* Which model a config runs, and when it loads it.
 * Arguments: two folders that this program may rename, each followed by a case. The models take the same input. */
#include "recorded.h"

typedef struct {
    char *folder, prog[4096], params[4096];
    Case recorded;
} Model;

static void set_buffers(PD_AnalysisConfig *config, const Model *model)
{
    size_t prog_size, params_size;
    char *prog = read_file(model->prog, &prog_size), *params = read_file(model->params, &params_size);
    PD_SetModelBuffer(config, prog, prog_size, params, params_size);
    free(prog);
    free(params);
}

static void set_files(PD_AnalysisConfig *config, const Model *model)
{
    PD_SetModel(config, model->prog, model->params);
}

static void set_folder(PD_AnalysisConfig *config, const Model *model) { PD_SetModel(config, model->folder, NULL); }

static void set_each_file(PD_AnalysisConfig *config, const Model *model)
{
    PD_SetProgFile(config, model->prog);
    PD_SetParamsFile(config, model->params);
}

static void models_never_mix(const Model *a, const Model *b)
{
    void (*ways[])(PD_AnalysisConfig *, const Model *) = {set_buffers, set_files, set_folder, set_each_file};
    PD_AnalysisConfig *first = PD_NewAnalysisConfig(), *second = PD_NewAnalysisConfig();
    for (int before = 0; before < 4; before++)
        for (int after = 0; after < 4; after++) {
            ways[before](first, a);
            ways[before](second, b);
            check_run(first, &a->recorded);
            check_run(second, &b->recorded);
            PD_Predictor *earlier = PD_NewPredictor(first);
            ways[after](first, b);
            check_run(first, &b->recorded);
            feed_predictor(earlier, &a->recorded);
            check_predictor(earlier, &a->recorded);
            PD_DeletePredictor(earlier);
        }
    PD_DeleteAnalysisConfig(first);
    PD_DeleteAnalysisConfig(second);
}

static void change(PD_AnalysisConfig *config, int which)
{
    switch (which) {
    case 0: PD_SetCpuMathLibraryNumThreads(config, 1); break;
    case 1: PD_DeletePass(config, "fc_fuse_pass"); break;
    case 2: PD_SwitchIrOptim(config, false); break;
    default: PD_EnableUseGpu(config, 100, 0);
    }
}

/* With the files hidden, a run succeeds only if it loads nothing. */
static void loads_only_after_a_change(const Model *model)
{
    PD_AnalysisConfig *config = config_for(model->folder);
    check_run(config, &model->recorded);
    CHECK(rename(model->folder, "hidden") == 0);
    for (int which = 0; which < 4; which++) {
        change(config, which);
        REFUSED(!PD_NewPredictor(config), "missing");
        CHECK(rename("hidden", model->folder) == 0);
        check_run(config, &model->recorded);
        CHECK(rename(model->folder, "hidden") == 0);
        change(config, which);
        PD_EnableMKLDNN(config);
        check_run(config, &model->recorded);
    }
    PD_SetModel(config, PD_ModelDir(config), NULL);
    REFUSED(!PD_NewPredictor(config), model->folder);
    printf("%d\n", PD_UseGpu(config));
    PD_DeleteAnalysisConfig(config);
}

static void getters_follow_setters(void)
{
    PD_AnalysisConfig *config = PD_NewAnalysisConfig();
#define TURNS_ON(getter, call) CHECK(!getter(config) && (call, getter(config)))
    TURNS_ON(PD_MemoryOptimEnabled, PD_EnableMemoryOptim(config));
    TURNS_ON(PD_ProfileEnabled, PD_EnableProfile(config));
    TURNS_ON(PD_MkldnnEnabled, PD_EnableMKLDNN(config));
    TURNS_ON(PD_MkldnnQuantizerEnabled, PD_EnableMkldnnQuantizer(config));
    TURNS_ON(PD_CudnnEnabled, PD_EnableCUDNN(config));
    TURNS_ON(PD_NgraphEnabled, PD_EnableNgraph(config));
    TURNS_ON(PD_TensorrtEngineEnabled, PD_EnableTensorRtEngine(config, 1 << 20, 1, 3, kHalf, false, false));
    TURNS_ON(PD_AnakinEngineEnabled, PD_EnableAnakinEngine(config, 1, NULL, 0, 6, kInt8, false, NULL, 0, NULL, 0));
    TURNS_ON(PD_SpecifyInputName, PD_SwitchSpecifyInputNames(config, true));
    TURNS_ON(!PD_IrOptim, PD_SwitchIrOptim(config, false));
    TURNS_ON(!PD_UseFeedFetchOpsEnabled, PD_SwitchUseFeedFetchOps(config, false));
    TURNS_ON(!PD_IsValid, PD_SetInValid(config));
    CHECK(PD_CpuMathLibraryNumThreads(config) == 1);
    PD_SetCpuMathLibraryNumThreads(config, 10);
    CHECK(PD_CpuMathLibraryNumThreads(config) == 10);
    PD_EnableUseGpu(config, 500, 3);
    CHECK(PD_GpuDeviceId(config) == 3 && PD_MemoryPoolInitSizeMb(config) == 500);
    PD_DisableGpu(config);
    CHECK(!PD_UseGpu(config) && PD_FractionOfGpuMemoryForPool(config) == 0);
    PD_DeleteAnalysisConfig(config);
}

int main(int argc, char **argv)
{
    Model models[2];
    CHECK(argc == 5);
    for (int i = 0; i < 2; i++) {
        models[i].folder = argv[1 + 2 * i];
        snprintf(models[i].prog, sizeof models[i].prog, "%s/__model__", models[i].folder);
        snprintf(models[i].params, sizeof models[i].params, "%s/__params__", models[i].folder);
        models[i].recorded = read_case(argv[2 + 2 * i]);
    }
    getters_follow_setters();
    models_never_mix(&models[0], &models[1]);
    loads_only_after_a_change(&models[0]);
    free(models[0].recorded.bytes);
    free(models[1].recorded.bytes);
    return 0;
}
