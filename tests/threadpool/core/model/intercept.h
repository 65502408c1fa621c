/* Included ahead of each of the core's own source files: sends their atomics, locks and memory to the checker. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

#define VALUE_OF(word) __typeof__((void)0, *(word))
#define BITS(word, value) (uint64_t)(VALUE_OF(word))(value)
#define MODEL(operation, word, value, expected, order) \
    ({ (VALUE_OF(word)) model_atomic(operation, word, BITS(word, value), BITS(word, expected), order, __func__); })

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_fetch_add_explicit
#undef atomic_fetch_sub_explicit
#undef atomic_fetch_and_explicit
#undef atomic_fetch_or_explicit
#undef atomic_compare_exchange_strong_explicit
#undef atomic_compare_exchange_weak_explicit
#define atomic_load_explicit(word, order) MODEL(LOAD, word, 0, 0, order)
#define atomic_store_explicit(word, value, order) (void)MODEL(STORE, word, value, 0, order)
#define atomic_exchange_explicit(word, value, order) MODEL(EXCHANGE, word, value, 0, order)
#define atomic_fetch_add_explicit(word, value, order) MODEL(ADD, word, value, 0, order)
#define atomic_fetch_sub_explicit(word, value, order) MODEL(SUBTRACT, word, value, 0, order)
#define atomic_fetch_and_explicit(word, value, order) MODEL(AND, word, value, 0, order)
#define atomic_fetch_or_explicit(word, value, order) MODEL(OR, word, value, 0, order)
#define atomic_compare_exchange_weak_explicit atomic_compare_exchange_strong_explicit
#define atomic_compare_exchange_strong_explicit(word, expected, value, order, unused)    \
    ({                                                                                   \
        VALUE_OF(word) wanted_ = *(expected);                                            \
        (*(expected) = MODEL(COMPARE_EXCHANGE, word, value, wanted_, order)) == wanted_; \
    })

#include "../implicit_orders.h"

#define pthread_mutex_lock model_lock
#define pthread_mutex_unlock model_unlock
#define calloc(count, size) model_allocate((count) * (size))
#define free(memory) (void)(memory)
#define clock_gettime(clock, now) (*(now) = (struct timespec){1, model_time()})

#define DEQUE_FIRST_CAPACITY 2
#define BOARDS_IN_RACK 1
