/* Each thread's last error, and allocation that reports to it. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static _Thread_local char last_error[ERROR_SIZE];

const char *PD_GetLastError(void) { return last_error; }
void PD_ClearLastError(void) { last_error[0] = '\0'; }
char *error_slot(void) { return last_error; }

bool fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
    return false;
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory for %zu x %zu bytes", count, size);
    return memory;
}

void *duplicate(const void *bytes, size_t length)
{
    void *copy = malloc(length ? length : 1);
    if (!copy)
        fail("out of memory for %zu bytes", length);
    else if (length)
        memcpy(copy, bytes, length);
    return copy;
}

bool set_text(char **field, const char *text)
{
    char *copy = text ? duplicate(text, strlen(text) + 1) : NULL; /* first, since `text` may be the field */
    free(*field);
    *field = copy;
    return copy || !text;
}
