/* What the library's files share. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "bridge.h"

/* errors.c */
char *error_slot(void);
bool fail(const char *format, ...) __attribute__((format(printf, 1, 2))); /* returns false */
void *allocate(size_t count, size_t size);                                /* zeroed; a failure leaves its message */
void *duplicate(const void *bytes, size_t length);
bool set_text(char **field, const char *text); /* to a copy, or to null */

/* Whether a pointer argument is there. If not, the error names it and the call. */
#define GIVEN(pointer) ((pointer) != NULL || fail("%s: %s is null", __func__, #pointer))

/* tensors.c */
void buffer_clear(PD_PaddleBuf *buf);
bool buffer_copy(PD_PaddleBuf *buf, const void *bytes, size_t length); /* a failure leaves it empty */
bool tensor_set_shape(PD_Tensor *tensor, const int *shape, long rank);
/* A Receive that points a PD_Tensor * at a new array of copies. */
bool receive_tensors(void *receiver, const PD_Tensor *tensors, int count);

/* config.c. The config's model, loaded on first use. It stays the config's. */
Model *config_model(const PD_AnalysisConfig *config, const Bridge *bridge);

/* python.c */
const Bridge *python_bridge(void); /* starts Python if need be, and readies this thread */
void python_release(Model *model);
void python_pause(void); /* for a moment, without the GIL, which another thread may need */

/* locate.c */
const char *library_folder(void);
bool find_interpreter(char interpreter[PATH_MAX]);
bool find_libpython(const char *interpreter, char libpython[PATH_MAX]);
