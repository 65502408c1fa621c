/* The open trace's buffer, which any thread appends to with no lock. */
#include "trace.h"

#include "thread.h"

_Alignas(CACHE_LINE) atomic_bool trace_is_open;

static struct {
    _Alignas(CACHE_LINE) atomic_int writers;
    atomic_size_t count; /* relaxed: it only deals out slots, and `writers` publishes them */
    atomic_bool in_use;
    /* Published by trace_is_open. */
    TraceEvent *events;
    size_t capacity;
    Nanos opened;
} buffer;

const TraceHooks trace_hooks = {trace_begin, trace_end, trace_open, trace_close};

static void append(Nanos start, Nanos end, TraceKind kind, const char *name)
{
    size_t index = atomic_fetch_add_explicit(&buffer.count, 1, RELAXED);
    if (index >= buffer.capacity)
        return;
    Thread *self = &this_thread;
    TraceEvent *event = &buffer.events[index];
    *event = (TraceEvent){
        .start = start,
        .end = end,
        .thread = (uintptr_t)pthread_self(),
        .worker = self->worker ? self->worker->number : -1,
        .helper = self->helper_lane,
        .kind = kind,
    };
    memcpy(event->name, name, strnlen(name, sizeof event->name - 1));
}

void trace_record(Nanos start, Nanos end, TraceKind kind, const char *name)
{
    /* Raise writers then read the flag, against trace_close's flag then writers: one of us sees the other. */
    atomic_fetch_add(&buffer.writers, 1);
    if (atomic_load(&trace_is_open) && start >= buffer.opened) /* or else it began under an earlier trace */
        append(start, end, kind, name);
    atomic_fetch_sub(&buffer.writers, 1);
}

bool trace_open(TraceEvent *events, size_t capacity)
{
    if (atomic_exchange(&buffer.in_use, true)) /* pairs with trace_close */
        return false;
    buffer.events = events;
    buffer.capacity = capacity;
    buffer.opened = clock_now();
    POKE(&buffer.count, 0);
    atomic_store(&trace_is_open, true); /* pairs with trace_record */
    return true;
}

size_t trace_close(void)
{
    atomic_store(&trace_is_open, false); /* these two pair with trace_record */
    while (atomic_load(&buffer.writers))
        cpu_offer();
    size_t count = PEEK(&buffer.count);
    atomic_store(&buffer.in_use, false); /* pairs with trace_open */
    return count;
}

void trace_after_fork(void)
{
    POKE(&trace_is_open, false);
    POKE(&buffer.writers, 0);
    POKE(&buffer.in_use, false);
}
