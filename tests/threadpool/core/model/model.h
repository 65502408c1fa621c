/* What the C scenarios and the checker say to each other. */
#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { LOAD, STORE, EXCHANGE, ADD, SUBTRACT, AND, OR, COMPARE_EXCHANGE } Operation;

/* Returns the value that it found. `order` is one of the compiler's __ATOMIC constants. */
uint64_t model_atomic(Operation, const volatile void *word, uint64_t value, uint64_t expected, int order, const char *in);
/* Plain memory, on which a race is an error. */
void model_write(const void *address);
void model_read(const void *address);

void model_lock(const void *mutex);
void model_unlock(const void *mutex);
void model_wait(const void *word, unsigned expected);
void model_wake(const void *word);
void model_start(void *(*main)(void *), void *arg);
void model_await_threads(void);
void *model_allocate(size_t size);
/* Nanoseconds, which leap at every call, so that spins are short and each execution can be replayed. */
long model_time(void);
void model_check(bool condition);

/* From the scenarios. Model threads take turns on one real thread, so the checker swaps its thread-local state. */
typedef void (*Scenario)(void);
Scenario scenario_named(const char *name);
void *thread_state(size_t *size);

#ifdef __cplusplus
}
#endif

#endif
