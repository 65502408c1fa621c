/* Configs. Each keeps the model that it loaded, until a change to its settings makes that another model. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

struct PD_AnalysisConfig {
    Settings settings;
    bool valid, by_name;
    bool feed_fetch_ops, memory_optim, profile, mkldnn, mkldnn_quantizer, cudnn, ngraph, tensorrt, anakin;
    _Atomic pid_t loader; /* the process that is loading it, or 0. A fork would leave a mutex held in the child. */
    Model *_Atomic model; /* stored by the loader; the loads that pair with that need no lock */
};

Model *config_model(const PD_AnalysisConfig *shared, const Bridge *bridge)
{
    PD_AnalysisConfig *config = (PD_AnalysisConfig *)shared;
    if (!config->valid) {
        fail("the config was marked invalid by PD_SetInValid");
        return NULL;
    }
    while (!config->model) {
        pid_t loader = config->loader, self = getpid();
        if (loader != self && atomic_compare_exchange_strong(&config->loader, &loader, self)) {
            if (!config->model)
                config->model = bridge->load(&config->settings, error_slot());
            config->loader = 0;
            break;
        }
        python_pause();
    }
    return config->model;
}

static void forget_model(PD_AnalysisConfig *config) { python_release(atomic_exchange(&config->model, NULL)); }

/* Setting a value again, as a loop may before each run, must not cost a load. */
#define CHANGE(config, field, value)             \
    do {                                         \
        if ((config)->settings.field != (value)) \
            forget_model(config);                \
        (config)->settings.field = (value);      \
    } while (0)

PD_AnalysisConfig *PD_NewAnalysisConfig(void)
{
    PD_AnalysisConfig *config = allocate(1, sizeof *config);
    if (config) {
        config->valid = config->feed_fetch_ops = config->settings.ir_optim = true;
        config->settings.pool_mb = 100;
    }
    return config;
}

/* Any of the paths may be one of the config's own. Naming a file always reloads, since it may have been rewritten. */
static void set_paths(PD_AnalysisConfig *config, const char *model_dir, const char *prog_file, const char *params_file)
{
    Settings *settings = &config->settings, old = *settings;
    forget_model(config);
    settings->model_dir = settings->prog_file = settings->params_file = NULL;
    set_text(&settings->model_dir, model_dir);
    set_text(&settings->prog_file, prog_file);
    set_text(&settings->params_file, params_file);
    free(old.model_dir);
    free(old.prog_file);
    free(old.params_file);
    buffer_clear(&settings->prog);
    buffer_clear(&settings->params);
    settings->from_memory = false;
}

void PD_DeleteAnalysisConfig(PD_AnalysisConfig *config)
{
    if (config) {
        set_paths(config, NULL, NULL, NULL);
        free(config->settings.deleted_passes);
    }
    free(config);
}

void PD_SetModel(PD_AnalysisConfig *config, const char *model_dir, const char *params_path)
{
    if (!GIVEN(config))
        return;
    if (GIVEN(model_dir) && params_path)
        set_paths(config, NULL, model_dir, params_path);
    else
        set_paths(config, model_dir, NULL, NULL);
}

void PD_SetProgFile(PD_AnalysisConfig *config, const char *path)
{
    if (GIVEN(config))
        set_paths(config, NULL, GIVEN(path) ? path : NULL, config->settings.params_file);
}

void PD_SetParamsFile(PD_AnalysisConfig *config, const char *path)
{
    if (GIVEN(config))
        set_paths(config, config->settings.model_dir, config->settings.prog_file, GIVEN(path) ? path : NULL);
}

void PD_SetModelBuffer(PD_AnalysisConfig *config, const char *prog, size_t prog_size, const char *params,
                       size_t params_size)
{
    if (!GIVEN(config))
        return;
    set_paths(config, NULL, NULL, NULL);
    config->settings.from_memory = GIVEN(prog) && (!params_size || GIVEN(params))
                                   && buffer_copy(&config->settings.prog, prog, prog_size)
                                   && buffer_copy(&config->settings.params, params, params_size);
}

static const char *text(const char *path) { return path ? path : ""; }

const char *PD_ModelDir(const PD_AnalysisConfig *config)
{
    return GIVEN(config) ? text(config->settings.model_dir) : NULL;
}

const char *PD_ProgFile(const PD_AnalysisConfig *config)
{
    return GIVEN(config) ? text(config->settings.prog_file) : NULL;
}

const char *PD_ParamsFile(const PD_AnalysisConfig *config)
{
    return GIVEN(config) ? text(config->settings.params_file) : NULL;
}

void PD_EnableUseGpu(PD_AnalysisConfig *config, uint64_t memory_pool_init_size_mb, int device_id)
{
    if (!GIVEN(config))
        return;
    CHANGE(config, use_gpu, true);
    CHANGE(config, pool_mb, memory_pool_init_size_mb);
    CHANGE(config, device_id, device_id);
}

void PD_DisableGpu(PD_AnalysisConfig *config)
{
    if (GIVEN(config))
        CHANGE(config, use_gpu, false);
}

int PD_GpuDeviceId(const PD_AnalysisConfig *config) { return GIVEN(config) ? config->settings.device_id : -1; }

int PD_MemoryPoolInitSizeMb(const PD_AnalysisConfig *config)
{
    return !GIVEN(config) ? -1 : config->settings.pool_mb > INT_MAX ? INT_MAX : (int)config->settings.pool_mb;
}

static bool ask_about_gpu(const PD_AnalysisConfig *config, bool *used, float *fraction)
{
    *used = false;
    *fraction = 0;
    if (!config->settings.use_gpu)
        return true;
    const Bridge *bridge = python_bridge();
    return bridge && bridge->gpu(&config->settings, used, fraction, error_slot());
}

bool PD_UseGpu(const PD_AnalysisConfig *config)
{
    bool used;
    float fraction;
    return GIVEN(config) && ask_about_gpu(config, &used, &fraction) && used;
}

float PD_FractionOfGpuMemoryForPool(const PD_AnalysisConfig *config)
{
    bool used;
    float fraction;
    return GIVEN(config) && ask_about_gpu(config, &used, &fraction) ? fraction : -1;
}

void PD_SetCpuMathLibraryNumThreads(PD_AnalysisConfig *config, int threads)
{
    if (GIVEN(config))
        CHANGE(config, threads, threads < 1 ? 1 : threads);
}

int PD_CpuMathLibraryNumThreads(const PD_AnalysisConfig *config)
{
    return !GIVEN(config) ? -1 : config->settings.threads ? config->settings.threads : 1;
}

void PD_SwitchIrOptim(PD_AnalysisConfig *config, bool on)
{
    if (GIVEN(config))
        CHANGE(config, ir_optim, on);
}

void PD_DeletePass(PD_AnalysisConfig *config, const char *name)
{
    if (!GIVEN(config) || !GIVEN(name))
        return;
    const char *before = text(config->settings.deleted_passes);
    size_t length = strlen(name);
    for (const char *line = before; *line; line = strchr(line, '\n') + 1)
        if (!strncmp(line, name, length) && line[length] == '\n')
            return;
    char *after = allocate(strlen(before) + length + 2, 1);
    if (!after)
        return;
    sprintf(after, "%s%s\n", before, name);
    free(config->settings.deleted_passes);
    config->settings.deleted_passes = after;
    forget_model(config);
}

#define GETTER(name, field) \
    bool name(const PD_AnalysisConfig *config) { return GIVEN(config) && config->field; }

#define SETTER(name, field, value, ...)                 \
    void name(PD_AnalysisConfig *config, ##__VA_ARGS__) \
    {                                                   \
        if (GIVEN(config))                              \
            config->field = value;                      \
    }

#define IGNORED(name, ...) \
    void name(PD_AnalysisConfig *config, ##__VA_ARGS__) { (void)GIVEN(config); }

GETTER(PD_ModelFromMemory, settings.from_memory)
GETTER(PD_IrOptim, settings.ir_optim)
GETTER(PD_IsValid, valid)
GETTER(PD_SpecifyInputName, by_name)
GETTER(PD_UseFeedFetchOpsEnabled, feed_fetch_ops)
GETTER(PD_MemoryOptimEnabled, memory_optim)
GETTER(PD_ProfileEnabled, profile)
GETTER(PD_MkldnnEnabled, mkldnn)
GETTER(PD_MkldnnQuantizerEnabled, mkldnn_quantizer)
GETTER(PD_CudnnEnabled, cudnn)
GETTER(PD_NgraphEnabled, ngraph)
GETTER(PD_TensorrtEngineEnabled, tensorrt)
GETTER(PD_AnakinEngineEnabled, anakin)

SETTER(PD_SetInValid, valid, false)
SETTER(PD_SwitchSpecifyInputNames, by_name, on, bool on)
SETTER(PD_SwitchUseFeedFetchOps, feed_fetch_ops, on, bool on)
SETTER(PD_EnableMemoryOptim, memory_optim, true)
SETTER(PD_EnableProfile, profile, true)
SETTER(PD_EnableMKLDNN, mkldnn, true)
SETTER(PD_EnableMkldnnQuantizer, mkldnn_quantizer, true)
SETTER(PD_EnableCUDNN, cudnn, true)
SETTER(PD_EnableNgraph, ngraph, true)
SETTER(PD_EnableTensorRtEngine, tensorrt, true, int workspace_size, int max_batch_size, int min_subgraph_size,
       Precision precision, bool use_static, bool use_calib_mode)
SETTER(PD_EnableAnakinEngine, anakin, true, int max_batch_size, PD_MaxInputShape *max_input_shape,
       int max_input_shape_size, int min_subgraph_size, Precision precision, bool auto_config_layout,
       char **passes_filter, int passes_filter_size, char **ops_filter, int ops_filter_size)

IGNORED(PD_SwitchIrDebug, bool on)
IGNORED(PD_SetOptimCacheDir, const char *path)
IGNORED(PD_DisableGlogInfo)
IGNORED(PD_SetMkldnnCacheCapacity, int capacity)
