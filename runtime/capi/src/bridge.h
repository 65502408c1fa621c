/* What the C library and _bridge.pyx share. The library has no Python in it, and reaches models through one table. */
#pragma once

#include "../include/c_api.h"

#define BRIDGE_VERSION 2 /* raised with any change to this file */
#define MAX_RANK 32
#define MAX_LEVELS 8
#define ERROR_SIZE 4096

struct PD_PaddleBuf {
    void *data;
    size_t length;
    bool owned;
};

struct PD_Tensor {
    char *name; /* or null */
    PD_DataType dtype;
    int rank; /* -1 after a shape was refused */
    int shape[MAX_RANK];
    PD_PaddleBuf data;
    int levels;
    PD_PaddleBuf lod[MAX_LEVELS]; /* of size_t */
    int index, count;             /* its position in its array */
};

/* All of a config that decides which model is loaded, and how. */
typedef struct {
    char *model_dir, *prog_file, *params_file; /* each may be null */
    bool from_memory;
    PD_PaddleBuf prog, params;
    bool use_gpu, ir_optim;
    uint64_t pool_mb;
    int device_id;
    int threads;          /* 0 until set */
    char *deleted_passes; /* each followed by a newline; or null */
} Settings;

/* Copies what it wants of tensors that last only for the call. Returns false if memory ran out. */
typedef bool (*Receive)(void *receiver, const PD_Tensor *tensors, int count);

typedef struct Model Model; /* a counted reference to a Python object */

/* Each takes the GIL itself. A failure writes its message to `error`, which holds ERROR_SIZE bytes. */
typedef struct {
    int version;
    Model *(*load)(const Settings *settings, char *error);
    void (*release)(Model *model);
    /* Hands over one tensor for each input or output, with only its name set. */
    bool (*ports)(Model *model, bool outputs, Receive receive, void *receiver, char *error);
    bool (*run)(Model *model, const PD_Tensor *inputs, int count, bool by_name, Receive receive, void *receiver,
                char *error);
    /* A predictor's handles, which keep each thread's feeds and results. `release` frees them. */
    Model *(*open)(Model *model, char *error);
    bool (*feed)(Model *handles, int index, const PD_Tensor *input, char *error); /* null leaves it unfed */
    bool (*run_fed)(Model *handles, char *error);
    bool (*fetch)(Model *handles, int index, Receive receive, void *receiver, char *error);
    /* Whether the settings get a GPU on this machine, and how much of it they reserve. */
    bool (*gpu)(const Settings *settings, bool *used, float *fraction, char *error);
} Bridge;
