/* Starts Python, or joins the one that the process has, and keeps a thread state for each C thread.
 *
 * Nothing is linked to libpython: a process may have its own, and a wheel cannot know where one is. Python is never
 * finalised, since other threads and exit handlers may still be calling. */
#include <Python.h>

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>

#include "../../../threadpool/system/fork_gate.h"
#include "internal.h"

#define FUNCTIONS(F)                                                                                            \
    F(Py_IsInitialized) F(Py_GetVersion) F(PyPreConfig_InitPythonConfig) F(Py_PreInitialize)                    \
    F(PyConfig_InitPythonConfig) F(PyConfig_SetBytesString) F(PyConfig_Clear) F(Py_InitializeFromConfig)        \
    F(PyStatus_Exception) F(PyGILState_Ensure) F(PyGILState_Release) F(PyGILState_Check)                        \
    F(PyGILState_GetThisThreadState) F(PyEval_SaveThread) F(PyEval_RestoreThread) F(PyThreadState_Clear)        \
    F(PyThreadState_DeleteCurrent) F(PyRun_StringFlags) F(PyDict_New) F(PyDict_GetItemString)                   \
    F(PyDict_SetItemString) F(PyUnicode_DecodeFSDefault) F(PyBytes_AsString) F(PyLong_AsVoidPtr) F(PyErr_Clear) \
    F(Py_DecRef) F(PyOS_BeforeFork) F(PyOS_AfterFork_Parent) F(PyOS_AfterFork_Child) F(PyThreadState_New)    \
    F(PyInterpreterState_Main)

static struct {
#define FIELD(name) __typeof__(name) *name;
    FUNCTIONS(FIELD)
} py;

/* Present in a program that is built with a leak sanitizer. */
void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static bool bound, ours; /* written under `starting`: `py` is filled; we started the interpreter */
static char start_failure[ERROR_SIZE];
static pthread_key_t kept_state;
static const Bridge *_Atomic bridge; /* its store publishes all of the above */

/* Importing `signal` claims SIGINT even when Python is told to install no handlers, but only the first time. */
static const char AFTER_START[] =
    "import _signal, os, sys\n"
    "if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:\n"
    "    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)\n"
    "if folder.endswith('/oarlock/runtime/capi'):\n" /* for pip's --target, or a checkout that is built in place */
    "    sys.path.append(folder.rsplit('/', 3)[0])\n";

static const char IMPORT[] =
    "try:\n"
    "    from oarlock.runtime.capi._bridge import address\n"
    "except BaseException as error:\n"
    "    import sys\n"
    "    message = f'{sys.executable} cannot import oarlock: {type(error).__name__}: {error}'\n"
    "    message = message.encode(errors='replace')\n";

/* Runs with the GIL. Returns what the script assigned to `address`, or reports its `message`. */
static void *run_script(const char *script)
{
    PyObject *names = py.PyDict_New(), *folder = py.PyUnicode_DecodeFSDefault(library_folder());
    void *result = NULL;
    if (names && folder && !py.PyDict_SetItemString(names, "folder", folder)) {
        py.Py_DecRef(py.PyRun_StringFlags(script, Py_file_input, names, names, NULL));
        py.PyErr_Clear();
        PyObject *address = py.PyDict_GetItemString(names, "address");
        PyObject *message = py.PyDict_GetItemString(names, "message");
        if (address)
            result = py.PyLong_AsVoidPtr(address);
        else if (message)
            fail("%s", py.PyBytes_AsString(message));
    }
    py.PyErr_Clear();
    py.Py_DecRef(folder);
    py.Py_DecRef(names);
    return result;
}

static void drop_thread_state(void *state)
{
    if (!py.Py_IsInitialized())
        return;
    /* Not PyGILState_Release: Python's own record of this thread may have been cleared already. */
    py.PyEval_RestoreThread(state);
    py.PyThreadState_Clear(state);
    py.PyThreadState_DeleteCurrent();
}

/* Comes before anything that takes the GIL. Otherwise that would make a thread state outside the gate, each time. */
static void keep_thread_state(void)
{
    if (!py.PyGILState_GetThisThreadState())
        pthread_setspecific(kept_state, new_thread_state(py.PyThreadState_New, py.PyInterpreterState_Main()));
}

static bool load_libpython(void)
{
    char interpreter[PATH_MAX], libpython[PATH_MAX];
    if (!find_interpreter(interpreter))
        return false;
    if (!find_libpython(interpreter, libpython))
        return fail("%s has no libpython" PYTHON_ABI ".so.1.0: install it, or link with what `oarlock c-flags` prints",
                    interpreter);
    return dlopen(libpython, RTLD_NOW | RTLD_GLOBAL) || fail("%s", dlerror()); /* global, for extension modules */
}

static bool bind_functions(void)
{
    if (!dlsym(RTLD_DEFAULT, "Py_IsInitialized") && !load_libpython())
        return false;
#define BIND(name)                                \
    if (!(py.name = dlsym(RTLD_DEFAULT, #name))) \
        return fail("this process's Python does not export " #name);
    FUNCTIONS(BIND)
    const bool same_threading = !strstr(py.Py_GetVersion(), "free-threading") == !strchr(PYTHON_ABI, 't');
    if (strncmp(py.Py_GetVersion(), PYTHON_VERSION ".", strlen(PYTHON_VERSION ".")) || !same_threading)
        return fail("this library is for Python " PYTHON_ABI ", but the process has %s", py.Py_GetVersion());
    if (pthread_key_create(&kept_state, drop_thread_state))
        return fail("no thread-local keys are left");
    return bound = fork_gate_install() || fail("out of memory");
}

/* As the environment's own `python` starts, but leaving the locale, stdio and signals as the program has them. */
static PyStatus initialize(const char *interpreter)
{
    PyPreConfig early;
    py.PyPreConfig_InitPythonConfig(&early);
    early.configure_locale = early.parse_argv = 0;
    early.utf8_mode = 1;
#ifndef Py_GIL_DISABLED /* whose collector, and reads without a lock, need its own allocator */
    if (__lsan_disable) /* it cannot follow pointers through Python's own arenas */
        early.allocator = PYMEM_ALLOCATOR_MALLOC;
#endif
    PyStatus status = py.Py_PreInitialize(&early);
    if (py.PyStatus_Exception(status))
        return status;

    PyConfig config;
    py.PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = config.faulthandler = config.configure_c_stdio = config.parse_argv = 0;
    config.buffered_stdio = 0; /* nothing flushes at exit */
    status = py.PyConfig_SetBytesString(&config, &config.program_name, interpreter);
    if (!py.PyStatus_Exception(status))
        status = py.Py_InitializeFromConfig(&config);
    py.PyConfig_Clear(&config);
    return status;
}

static bool start(void)
{
    if (*start_failure) /* a half-made interpreter cannot be tried again */
        return fail("%s", start_failure);
    if (!bound && !bind_functions())
        return false;
    if (py.Py_IsInitialized())
        return true;
    char interpreter[PATH_MAX];
    if (!find_interpreter(interpreter))
        return false;
    PyStatus status = initialize(interpreter);
    if (py.PyStatus_Exception(status)) {
        fail("cannot start %s: %s", interpreter, status.err_msg ? status.err_msg : "it asked to exit");
        strcpy(start_failure, error_slot());
        return false;
    }
    run_script(AFTER_START);
    py.PyEval_SaveThread(); /* the first thread state stays for ever, even if its thread ends */
    return ours = true;
}

/* A program's fork() must do what os.fork does, or the child could find the GIL held by a thread that it lacks. */
static _Thread_local bool forking;

static void before_fork(void)
{
    forking = py.Py_IsInitialized() && !py.PyGILState_Check();
    if (forking) {
        keep_thread_state();
        py.PyGILState_Ensure();
        py.PyOS_BeforeFork();
    }
}

static void after_fork(void (*hook)(void))
{
    if (forking) {
        hook();
        py.PyGILState_Release(PyGILState_UNLOCKED);
    }
}

static void in_parent(void) { after_fork(py.PyOS_AfterFork_Parent); }
static void in_child(void) { after_fork(py.PyOS_AfterFork_Child); }

static bool import_bridge(void)
{
    keep_thread_state();
    PyGILState_STATE state = py.PyGILState_Ensure();
    const Bridge *table = run_script(IMPORT);
    py.PyGILState_Release(state);
    if (!table)
        return false;
    if (table->version != BRIDGE_VERSION)
        return fail("Python imported another release of oarlock than the one in %s", library_folder());
    /* After the pool's own handlers, so that a fork takes the GIL before the pool's locks. */
    if (!atomic_exchange(&bridge, table) && ours)
        pthread_atfork(before_fork, in_parent, in_child);
    return true;
}

static bool connect_to_python(void)
{
    static _Atomic pid_t connecting; /* until the fork handlers are in place, a child cannot use what it inherits */
    pid_t process = atomic_load(&connecting);
    if (process && process != getpid())
        return fail("this process was forked while another thread was starting Python: fork before that call, or after");
    connecting = getpid();
    /* Threads that numpy starts inherit this mask, and so never take a signal that was meant for the program. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    if (__lsan_disable) /* what Python allocates as it starts is meant to last */
        __lsan_disable();
    pthread_mutex_lock(&starting);
    bool started = start();
    pthread_mutex_unlock(&starting);
    bool connected = started && import_bridge(); /* outside the lock, which a holder of the GIL may want */
    if (__lsan_enable)
        __lsan_enable();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    connecting = 0;
    return connected;
}

const Bridge *python_bridge(void)
{
    if (!bridge && !connect_to_python())
        return NULL;
    if (!py.Py_IsInitialized()) {
        fail("this process's Python has shut down");
        return NULL;
    }
    keep_thread_state();
    return bridge;
}

void python_release(Model *model)
{
    if (model && py.Py_IsInitialized()) {
        keep_thread_state();
        bridge->release(model);
    }
}

void python_pause(void)
{
    PyGILState_STATE state = py.PyGILState_Ensure();
    PyThreadState *thread = py.PyEval_SaveThread();
    usleep(1000);
    py.PyEval_RestoreThread(thread);
    py.PyGILState_Release(state);
}
