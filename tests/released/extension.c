/* An extension that calls every entry of table 2, through the copy of the released header beside it. */
#include <Python.h>

#include "oarlock.h"

enum { COUNT = 10000 };

static const oarlock_api *api;
static long values[COUNT];

static void fill(void *arg, int lane, size_t start, size_t stop)
{
    for (size_t i = start; i < stop; i++)
        values[i] = lane >= 0 && lane < api->num_lanes() ? *(long *)arg * (long)i : -1;
}

static void add_up(void *total)
{
    for (size_t i = 0; i < COUNT; i++)
        *(long *)total += values[i];
}

static PyObject *sum_of_multiples(PyObject *module, PyObject *number)
{
    long factor = PyLong_AsLong(number), total = 0;
    struct {
        oarlock_task task;
        long after; /* overwritten if a task has outgrown the room that this header gives it */
    } room = {.after = 1};
    Py_BEGIN_ALLOW_THREADS
    api->enter();
    api->parallel_for(COUNT, 16, fill, &factor);
    api->checkpoint();
    api->block_begin();
    api->block_end();
    api->spawn(&room.task, add_up, &total);
    api->join(&room.task);
    api->leave();
    Py_END_ALLOW_THREADS
    return PyLong_FromLong(total * room.after);
}

static PyMethodDef methods[] = {{"sum_of_multiples", sum_of_multiples, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "extension", NULL, -1, methods};

PyMODINIT_FUNC PyInit_extension(void)
{
    api = oarlock_import();
    return api ? PyModule_Create(&definition) : NULL;
}
