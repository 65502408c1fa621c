/* quicksort.sort(values) sorts a buffer of int64 in place, by fork-join on oarlock's pool. */
#include <Python.h>

#include <oarlock.h>

enum { SMALL = 2048 }; /* a side this short is not worth moving to another core */

static const oarlock_api *pool;

typedef struct {
    int64_t *items;
    size_t count;
    int splits_left; /* bounds the recursion when pivots keep being poor */
} Span;

static int compare(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Returns how many items are on the low side. Neither side is empty. */
static size_t partition(int64_t *items, size_t count)
{
    int64_t pivot = items[(count - 1) / 2];
    for (size_t low = 0, high = count - 1;; low++, high--) {
        while (items[low] < pivot)
            low++;
        while (items[high] > pivot)
            high--;
        if (low >= high)
            return high + 1;
        int64_t held = items[low];
        items[low] = items[high];
        items[high] = held;
    }
}

static void sort_span(void *arg)
{
    Span *span = arg;
    pool->checkpoint(); /* lets others have a turn on this core */
    if (span->count <= SMALL || span->splits_left == 0) {
        qsort(span->items, span->count, sizeof *span->items, compare);
        return;
    }
    size_t split = partition(span->items, span->count);
    Span low = {span->items, split, span->splits_left - 1};
    Span high = {span->items + split, span->count - split, span->splits_left - 1};
    oarlock_task task;
    pool->spawn(&task, sort_span, &high);
    sort_span(&low);
    pool->join(&task);
}

static PyObject *sort(PyObject *module, PyObject *values)
{
    Py_buffer view;
    if (PyObject_GetBuffer(values, &view, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) < 0)
        return NULL;
    if (view.itemsize != sizeof(int64_t) || (strcmp(view.format, "l") && strcmp(view.format, "q"))) {
        PyBuffer_Release(&view);
        return PyErr_Format(PyExc_TypeError, "sort needs a buffer of int64");
    }
    Span whole = {view.buf, view.len / view.itemsize, 64};
    Py_BEGIN_ALLOW_THREADS
    pool->enter();
    sort_span(&whole);
    pool->leave();
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&view);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"sort", sort, METH_O, "Sorts a buffer of int64 in place."}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "quicksort", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit_quicksort(void)
{
    PyObject *module = (pool = oarlock_import()) ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
