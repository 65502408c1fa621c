/* Included ahead of each of the core's own source files: reports the address of every atomic operation. */
#define _GNU_SOURCE
#include <stdatomic.h>

void *touch(const volatile void *word);

#define TOUCHED(word) ((__typeof__((void)0, *(word)) *)touch(word))

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_fetch_add_explicit
#undef atomic_fetch_sub_explicit
#undef atomic_fetch_and_explicit
#undef atomic_fetch_or_explicit
#undef atomic_compare_exchange_strong_explicit
#undef atomic_compare_exchange_weak_explicit
#define atomic_load_explicit(word, order) __atomic_load_n(TOUCHED(word), order)
#define atomic_store_explicit(word, value, order) __atomic_store_n(TOUCHED(word), value, order)
#define atomic_exchange_explicit(word, value, order) __atomic_exchange_n(TOUCHED(word), value, order)
#define atomic_fetch_add_explicit(word, value, order) __atomic_fetch_add(TOUCHED(word), value, order)
#define atomic_fetch_sub_explicit(word, value, order) __atomic_fetch_sub(TOUCHED(word), value, order)
#define atomic_fetch_and_explicit(word, value, order) __atomic_fetch_and(TOUCHED(word), value, order)
#define atomic_fetch_or_explicit(word, value, order) __atomic_fetch_or(TOUCHED(word), value, order)
#define atomic_compare_exchange_weak_explicit atomic_compare_exchange_strong_explicit
#define atomic_compare_exchange_strong_explicit(word, expected, value, order, failure) \
    __atomic_compare_exchange_n(TOUCHED(word), expected, value, 0, order, failure)

#include "../implicit_orders.h"
