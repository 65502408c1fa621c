/* The hooks behind trace(). While no trace is open, a hook is one load and a branch that is never taken. */
#ifndef OARLOCK_TRACE_H
#define OARLOCK_TRACE_H

#include "../include/oarlock.h"
#include "platform.h"

typedef enum { TRACE_TASK, TRACE_STEAL, TRACE_STEP, TRACE_LOOP, TRACE_SCOPE } TraceKind;

typedef struct {
    Nanos start, end; /* no end for an instant */
    uint64_t thread;  /* as threading.get_ident gives it */
    int32_t worker;   /* its number in its pool, or -1 */
    int16_t helper;   /* its number, or 0 */
    uint8_t kind;
    char name[97];    /* UTF-8, perhaps cut in the middle of a character */
} TraceEvent;

/* Private, for our other extensions. */
typedef struct {
    Nanos (*begin)(void);
    void (*end)(Nanos start, TraceKind kind, const char *name);
    bool (*open)(TraceEvent *events, size_t capacity);
    size_t (*close)(void);
} TraceHooks;

PRIVATE extern const TraceHooks trace_hooks;
PRIVATE extern atomic_bool trace_is_open;

/* Copies the name. */
PRIVATE void trace_record(Nanos start, Nanos end, TraceKind kind, const char *name);

/* Zero while no trace is open. Relaxed: trace_record looks again. */
static inline Nanos trace_begin(void)
{
    return UNLIKELY(PEEK(&trace_is_open)) ? clock_now() : 0;
}

/* Call it before telling a waiter that the work is done, or the waiter may close the trace first. */
static inline void trace_end(Nanos start, TraceKind kind, const char *name)
{
    if (UNLIKELY(start))
        trace_record(start, clock_now(), kind, name);
}

static inline void trace_mark(TraceKind kind, const char *name)
{
    Nanos now = trace_begin();
    if (UNLIKELY(now))
        trace_record(now, 0, kind, name);
}

/* Records the first `capacity` events in `events`. False if a trace is already open. */
PRIVATE bool trace_open(TraceEvent *events, size_t capacity);
/* Returns how many events there were, kept or not. Nothing touches the buffer afterwards. */
PRIVATE size_t trace_close(void);
PRIVATE void trace_after_fork(void);

#endif
