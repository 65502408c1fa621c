/* Finds the Python that this library was installed for, from its own path. setup.py defines the PYTHON_ names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

#define FORMAT(path, ...) (snprintf(path, PATH_MAX, __VA_ARGS__) < PATH_MAX)

static char folder[PATH_MAX];

static void go_up(char *path, int steps)
{
    for (char *slash; steps-- && (slash = strrchr(path, '/'));)
        *slash = '\0';
}

/* At load, since the path may be relative to a working directory that the program then leaves. */
__attribute__((constructor)) static void find_folder(void)
{
    Dl_info library;
    if (dladdr(folder, &library) && realpath(library.dli_fname, folder))
        go_up(folder, 1);
}

const char *library_folder(void) { return folder; }

/* The rest of the first line of a file that starts with `key`. */
static bool read_line(const char *parent, const char *name, const char *key, char value[PATH_MAX])
{
    char line[PATH_MAX];
    FILE *file = FORMAT(line, "%s/%s", parent, name) ? fopen(line, "re") : NULL;
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\r\n")] = '\0';
        found = !strncmp(line, key, strlen(key)) && FORMAT(value, "%s", line + strlen(key));
    }
    if (file)
        fclose(file);
    return found;
}

static bool runnable(const char *path) { return !access(path, X_OK); }

static bool look_in(const char *parent, int length, const char *child, char interpreter[PATH_MAX])
{
    return (FORMAT(interpreter, "%.*s%s/python" PYTHON_ABI, length, parent, child) && runnable(interpreter))
           || (FORMAT(interpreter, "%.*s%s/python" PYTHON_VERSION, length, parent, child) && runnable(interpreter));
}

static bool in_prefix(const char *prefix, char interpreter[PATH_MAX])
{
    return prefix && *prefix && look_in(prefix, strlen(prefix), "/bin", interpreter);
}

static bool around_library(char interpreter[PATH_MAX])
{
    char prefix[PATH_MAX];
    strcpy(prefix, folder);
    go_up(prefix, 6);
    return !fnmatch("/lib*/python*/*-packages/oarlock/runtime/capi", folder + strlen(prefix), FNM_PATHNAME)
           && in_prefix(prefix, interpreter);
}

static bool on_path(char interpreter[PATH_MAX])
{
    for (const char *entry = secure_getenv("PATH"); entry && *entry;) {
        int length = strcspn(entry, ":");
        /* A version manager's shim is a script, with no Python around it. */
        char libpython[PATH_MAX];
        if (*entry == '/' && look_in(entry, length, "", interpreter) && find_libpython(interpreter, libpython))
            return true;
        entry += length + (entry[length] == ':');
    }
    return false;
}

bool find_interpreter(char interpreter[PATH_MAX])
{
    const char *chosen = secure_getenv("OARLOCK_PYTHON");
    if (chosen && *chosen)
        return (FORMAT(interpreter, "%s", chosen) && runnable(interpreter))
               || fail("OARLOCK_PYTHON is '%s', which is not the path of a program", chosen);
    /* An editable install lies outside its environment, so its build leaves a note. */
    return around_library(interpreter)
           || (read_line(folder, "interpreter.txt", "", interpreter) && runnable(interpreter))
           || in_prefix(secure_getenv("VIRTUAL_ENV"), interpreter) || on_path(interpreter)
           || fail("cannot find the Python " PYTHON_ABI " that %s was installed for: set OARLOCK_PYTHON to its path",
                   folder);
}

/* `program` is in the bin folder of a whole installation, or is a link to one that is. */
static bool beside(const char *program, char libpython[PATH_MAX])
{
    static const char *const folders[] = {"lib", "lib64", "lib/" PYTHON_MULTIARCH};
    char prefix[PATH_MAX];
    if (!realpath(program, prefix))
        return false;
    go_up(prefix, 2);
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        if (FORMAT(libpython, "%s/%s/libpython" PYTHON_ABI ".so.1.0", prefix, folders[i]) && !access(libpython, R_OK))
            return true;
    return false;
}

bool find_libpython(const char *interpreter, char libpython[PATH_MAX])
{
    char venv[PATH_MAX], home[PATH_MAX], original[PATH_MAX];
    strcpy(venv, interpreter);
    go_up(venv, 2);
    /* A virtual environment may hold a copy of its interpreter, and not a link. */
    bool copied = read_line(venv, "pyvenv.cfg", "home = ", home) && look_in(home, strlen(home), "", original);
    return beside(interpreter, libpython) || (copied && beside(original, libpython));
}
