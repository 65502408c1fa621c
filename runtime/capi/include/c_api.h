/* Paddle's 1.x C API, served by oarlock. `oarlock c-flags` prints the flags to compile and link with.
 *
 * Errors: a call that fails returns false, NULL, -1 or PD_UNKDTYPE, if it returns anything, and leaves a message for
 * PD_GetLastError. A null handle is such a failure, except to the calls that delete, which ignore it.
 *
 * Threads: any number may read one config or tensor, and run with it, while none changes it. Threads that share a
 * PD_Predictor each keep their own inputs and outputs.
 */
#ifndef OARLOCK_C_API_H
#define OARLOCK_C_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h> /* which Paddle's header brings in too */

#ifdef __cplusplus
#define PD_DEFAULT_(value) = value
extern "C" {
#else
#define PD_DEFAULT_(value)
#endif

#pragma GCC visibility push(default)

typedef enum PD_DataType {
    PD_FLOAT32 = 0,
    PD_INT32 = 1,
    PD_INT64 = 2,
    PD_UINT8 = 3,
    PD_UNKDTYPE = 4,
    /* Paddle's header ends above. */
    PD_INT8 = 5,
    PD_BOOL = 6,
    PD_FLOAT16 = 7,
    PD_FLOAT64 = 8
} PD_DataType;

typedef enum Precision { kFloat32 = 0, kInt8 = 1, kHalf = 2 } Precision;

typedef struct PD_PaddleBuf PD_PaddleBuf;
typedef struct PD_Tensor PD_Tensor;
typedef struct PD_AnalysisConfig PD_AnalysisConfig;
typedef struct PD_Predictor PD_Predictor;

typedef struct PD_ZeroCopyData {
    char *name;
    void *data;
    PD_DataType dtype;
    int *shape;
    int shape_size;
} PD_ZeroCopyData;

typedef struct PD_Buffer {
    void *data;
    size_t length;   /* bytes in use */
    size_t capacity; /* bytes allocated */
} PD_Buffer;

typedef struct PD_ZeroCopyTensor {
    PD_Buffer data;
    PD_Buffer shape; /* of int */
    PD_Buffer lod;   /* of size_t: the outermost level's offsets */
    PD_DataType dtype;
    char *name;
} PD_ZeroCopyTensor;

typedef struct PD_MaxInputShape {
    char *name;
    int *shape;
    int shape_size;
} PD_MaxInputShape;

typedef struct InTensorShape {
    char *name;
    int *tensor_shape;
    int shape_size;
} InTensorShape;

/* ---- Errors ---- */

/* Why this thread's latest failed call failed, or "". A call that succeeds leaves it alone. */
const char *PD_GetLastError(void);
void PD_ClearLastError(void);

/* ---- Buffers. Lengths are in bytes. ---- */

PD_PaddleBuf *PD_NewPaddleBuf(void);
void PD_DeletePaddleBuf(PD_PaddleBuf *buf);
/* Never shrinks. Growing replaces the contents with zeros, and fails on borrowed memory. */
bool PD_PaddleBufResize(PD_PaddleBuf *buf, size_t length);
/* Borrows `data`, which the caller keeps alive and frees. */
void PD_PaddleBufReset(PD_PaddleBuf *buf, void *data, size_t length);
bool PD_PaddleBufEmpty(const PD_PaddleBuf *buf);
void *PD_PaddleBufData(const PD_PaddleBuf *buf);
size_t PD_PaddleBufLength(const PD_PaddleBuf *buf);

/* ---- Tensors. A pointer into one lasts until that field is set again or the tensor is deleted. ---- */

PD_Tensor *PD_NewPaddleTensor(void);
/* An array of tensors, which is known by its first. */
PD_Tensor *PD_NewPaddleTensors(int count);
PD_Tensor *PD_PaddleTensorAt(PD_Tensor *tensors, int index);
/* Deletes one tensor, or a whole array. */
void PD_DeletePaddleTensor(PD_Tensor *tensor);

void PD_SetPaddleTensorName(PD_Tensor *tensor, const char *name);
void PD_SetPaddleTensorDType(PD_Tensor *tensor, PD_DataType dtype);
void PD_SetPaddleTensorShape(PD_Tensor *tensor, const int *shape, int size);
/* Copies the bytes that `buf` owns, or borrows the ones that it borrows. `buf` stays the caller's. */
void PD_SetPaddleTensorData(PD_Tensor *tensor, const PD_PaddleBuf *buf);
/* Sets one level of offsets, outermost first, and drops those below it. A count of 0 drops this one too. */
bool PD_SetPaddleTensorLoD(PD_Tensor *tensor, int level, const size_t *offsets, size_t count);

const char *PD_GetPaddleTensorName(const PD_Tensor *tensor);
PD_DataType PD_GetPaddleTensorDType(const PD_Tensor *tensor);
/* `**size` is the rank. Given the address of an int instead, this call means PD_GetPaddleTensorShape2. */
int *PD_GetPaddleTensorShape(const PD_Tensor *tensor, int **size);
const int *PD_GetPaddleTensorShape2(const PD_Tensor *tensor, int *size);
/* A new buffer, copied as PD_SetPaddleTensorData copies. The caller deletes it. */
PD_PaddleBuf *PD_GetPaddleTensorData(const PD_Tensor *tensor);
/* The tensor's own bytes, with no copy. `length` may be null. */
const void *PD_PeekPaddleTensorData(const PD_Tensor *tensor, size_t *length);
int PD_GetPaddleTensorLoDLevels(const PD_Tensor *tensor);
const size_t *PD_GetPaddleTensorLoD(const PD_Tensor *tensor, int level, size_t *count);

/* ---- Configs. Strings and bytes are copied in, and a string that is returned belongs to the config. ---- */

PD_AnalysisConfig *PD_NewAnalysisConfig(void);
void PD_DeleteAnalysisConfig(PD_AnalysisConfig *config);
/* An invalid config refuses to run. */
void PD_SetInValid(PD_AnalysisConfig *config);
bool PD_IsValid(const PD_AnalysisConfig *config);

/* The model is the one that was named last. `model_dir` is a folder, or with `params_path` the program's file. */
void PD_SetModel(PD_AnalysisConfig *config, const char *model_dir, const char *params_path PD_DEFAULT_(NULL));
void PD_SetProgFile(PD_AnalysisConfig *config, const char *path);
void PD_SetParamsFile(PD_AnalysisConfig *config, const char *path);
void PD_SetModelBuffer(PD_AnalysisConfig *config, const char *prog, size_t prog_size, const char *params,
                       size_t params_size);
const char *PD_ModelDir(const PD_AnalysisConfig *config);
const char *PD_ProgFile(const PD_AnalysisConfig *config);
const char *PD_ParamsFile(const PD_AnalysisConfig *config);
bool PD_ModelFromMemory(const PD_AnalysisConfig *config);

/* Without CuPy and a device, the model runs on the CPU after one warning, and PD_UseGpu is false. */
void PD_EnableUseGpu(PD_AnalysisConfig *config, uint64_t memory_pool_init_size_mb, int device_id PD_DEFAULT_(0));
void PD_DisableGpu(PD_AnalysisConfig *config);
bool PD_UseGpu(const PD_AnalysisConfig *config);
int PD_GpuDeviceId(const PD_AnalysisConfig *config);
int PD_MemoryPoolInitSizeMb(const PD_AnalysisConfig *config);
float PD_FractionOfGpuMemoryForPool(const PD_AnalysisConfig *config);

/* Caps the cores of one run. Until it is called, a run may use them all. */
void PD_SetCpuMathLibraryNumThreads(PD_AnalysisConfig *config, int threads);
int PD_CpuMathLibraryNumThreads(const PD_AnalysisConfig *config);
/* PD_PredictorRun then matches inputs by name, not by position. */
void PD_SwitchSpecifyInputNames(PD_AnalysisConfig *config, bool on PD_DEFAULT_(true));
bool PD_SpecifyInputName(const PD_AnalysisConfig *config);
void PD_SwitchIrOptim(PD_AnalysisConfig *config, bool on PD_DEFAULT_(true));
bool PD_IrOptim(const PD_AnalysisConfig *config);
void PD_DeletePass(PD_AnalysisConfig *config, const char *name);

/* These have no effect, except on their getters. */
void PD_SwitchUseFeedFetchOps(PD_AnalysisConfig *config, bool on PD_DEFAULT_(true));
bool PD_UseFeedFetchOpsEnabled(const PD_AnalysisConfig *config);
void PD_SwitchIrDebug(PD_AnalysisConfig *config, bool on PD_DEFAULT_(true));
void PD_SetOptimCacheDir(PD_AnalysisConfig *config, const char *path);
void PD_DisableGlogInfo(PD_AnalysisConfig *config);
void PD_EnableMemoryOptim(PD_AnalysisConfig *config);
bool PD_MemoryOptimEnabled(const PD_AnalysisConfig *config);
void PD_EnableProfile(PD_AnalysisConfig *config);
bool PD_ProfileEnabled(const PD_AnalysisConfig *config);
void PD_EnableMKLDNN(PD_AnalysisConfig *config);
bool PD_MkldnnEnabled(const PD_AnalysisConfig *config);
void PD_SetMkldnnCacheCapacity(PD_AnalysisConfig *config, int capacity);
void PD_EnableMkldnnQuantizer(PD_AnalysisConfig *config);
bool PD_MkldnnQuantizerEnabled(const PD_AnalysisConfig *config);
void PD_EnableCUDNN(PD_AnalysisConfig *config);
bool PD_CudnnEnabled(const PD_AnalysisConfig *config);
void PD_EnableNgraph(PD_AnalysisConfig *config);
bool PD_NgraphEnabled(const PD_AnalysisConfig *config);
void PD_EnableTensorRtEngine(PD_AnalysisConfig *config, int workspace_size PD_DEFAULT_(1 << 20),
                             int max_batch_size PD_DEFAULT_(1), int min_subgraph_size PD_DEFAULT_(3),
                             Precision precision PD_DEFAULT_(kFloat32), bool use_static PD_DEFAULT_(false),
                             bool use_calib_mode PD_DEFAULT_(false));
bool PD_TensorrtEngineEnabled(const PD_AnalysisConfig *config);
void PD_EnableAnakinEngine(PD_AnalysisConfig *config, int max_batch_size PD_DEFAULT_(1),
                           PD_MaxInputShape *max_input_shape PD_DEFAULT_(NULL), int max_input_shape_size PD_DEFAULT_(0),
                           int min_subgraph_size PD_DEFAULT_(6), Precision precision PD_DEFAULT_(kFloat32),
                           bool auto_config_layout PD_DEFAULT_(false), char **passes_filter PD_DEFAULT_(NULL),
                           int passes_filter_size PD_DEFAULT_(0), char **ops_filter PD_DEFAULT_(NULL),
                           int ops_filter_size PD_DEFAULT_(0));
bool PD_AnakinEngineEnabled(const PD_AnalysisConfig *config);

/* ---- Running from a config, which loads its model once and keeps it. A failure writes nothing. ---- */

/* Points `*output_data` at a new array of tensors, for PD_DeletePaddleTensor. `batch_size` has no effect. */
bool PD_PredictorRun(const PD_AnalysisConfig *config, const PD_Tensor *inputs, int in_size, PD_Tensor **output_data,
                     int *out_size, int batch_size PD_DEFAULT_(-1));

/* Matches inputs by name, and points `*output` at a new array, for PD_DeleteZeroCopyData. `**out_size` is its length,
 * and lasts as long as it. Given the address of an int instead, this call means PD_PredictorZeroCopyRun2. */
bool PD_PredictorZeroCopyRun(const PD_AnalysisConfig *config, const PD_ZeroCopyData *inputs, int in_size,
                             PD_ZeroCopyData **output, int **out_size);
bool PD_PredictorZeroCopyRun2(const PD_AnalysisConfig *config, const PD_ZeroCopyData *inputs, int in_size,
                              PD_ZeroCopyData **output, int *out_size);
void PD_DeleteZeroCopyData(PD_ZeroCopyData *output, int size);

/* ---- Predictors. Those of one config share its weights, and outlive it and its changes. ---- */

PD_Predictor *PD_NewPredictor(const PD_AnalysisConfig *config);
void PD_DeletePredictor(PD_Predictor *predictor);
int PD_GetInputNum(const PD_Predictor *predictor);
int PD_GetOutputNum(const PD_Predictor *predictor);
/* A name belongs to its predictor. */
const char *PD_GetInputName(const PD_Predictor *predictor, int index);
const char *PD_GetOutputName(const PD_Predictor *predictor, int index);

PD_ZeroCopyTensor *PD_NewZeroCopyTensor(void);
void PD_InitZeroCopyTensor(PD_ZeroCopyTensor *tensor);
/* Both call free on the three buffers, but not on the name. Delete frees the struct too. */
void PD_DestroyZeroCopyTensor(PD_ZeroCopyTensor *tensor);
void PD_DeleteZeroCopyTensor(PD_ZeroCopyTensor *tensor);

/* Copies the tensor to the input of its name, where it stays for every later run. */
bool PD_SetZeroCopyInput(PD_Predictor *predictor, const PD_ZeroCopyTensor *tensor);
bool PD_ZeroCopyRun(PD_Predictor *predictor);
/* Fills the tensor from the output of its name. A buffer that is too small is freed, and replaced from malloc. */
bool PD_GetZeroCopyOutput(PD_Predictor *predictor, PD_ZeroCopyTensor *tensor);

#pragma GCC visibility pop
#undef PD_DEFAULT_

/* Paddle changed two signatures within 1.x. The last argument's type picks the one that a program means. */
#ifdef __cplusplus
}

extern "C++" {
inline const int *PD_GetPaddleTensorShape(const PD_Tensor *tensor, int *size)
{
    return PD_GetPaddleTensorShape2(tensor, size);
}

inline bool PD_PredictorZeroCopyRun(const PD_AnalysisConfig *config, const PD_ZeroCopyData *inputs, int in_size,
                                    PD_ZeroCopyData **output, int *out_size)
{
    return PD_PredictorZeroCopyRun2(config, inputs, in_size, output, out_size);
}
}
#else
#define PD_GetPaddleTensorShape(tensor, size) \
    (__extension__ _Generic((size), int *: PD_GetPaddleTensorShape2, default: PD_GetPaddleTensorShape)(tensor, size))
#define PD_PredictorZeroCopyRun(config, inputs, in_size, output, out_size)                                  \
    (__extension__ _Generic((out_size), int *: PD_PredictorZeroCopyRun2, default: PD_PredictorZeroCopyRun)( \
        config, inputs, in_size, output, out_size))
#endif

#endif
