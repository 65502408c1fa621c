/* Hands memory from malloc to a numpy array, so that a run can allocate its results without the GIL.
 * It must be the first to include numpy's headers. */
#ifndef OARLOCK_ADOPT_H
#define OARLOCK_ADOPT_H

#define NPY_TARGET_VERSION NPY_1_22_API_VERSION /* the first with memory handlers */
#include <numpy/arrayobject.h>
#include <stdlib.h>

static void *plain_malloc(void *context, size_t bytes) { return malloc(bytes); }
static void *plain_calloc(void *context, size_t count, size_t bytes) { return calloc(count, bytes); }
static void *plain_realloc(void *context, void *data, size_t bytes) { return realloc(data, bytes); }
static void plain_free(void *context, void *data, size_t bytes) { free(data); }

static PyObject *new_malloc_handler(void)
{
    static PyDataMem_Handler handler = {"oarlock", 1, {NULL, plain_malloc, plain_calloc, plain_realloc, plain_free}};
    return PyCapsule_New(&handler, "mem_handler", NULL);
}

static PyObject *new_recycling_handler(void *(*allocate)(void *, size_t), void *(*zeroed)(void *, size_t, size_t),
                                       void *(*resize)(void *, void *, size_t), void (*release)(void *, void *, size_t))
{
    static PyDataMem_Handler handler = {"oarlock", 1};
    handler.allocator = (PyDataMemAllocator){NULL, allocate, zeroed, resize, release};
    return PyCapsule_New(&handler, "mem_handler", NULL);
}

/* The flag alone would get the data freed, but numpy resizes only through a handler. */
static void adopt_data(PyObject *array, PyObject *handler)
{
    PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA);
    ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler);
}

#endif
