/* Sends the atomic operations that name no order through the explicit ones, which the includer has replaced. */
#undef atomic_load
#undef atomic_store
#undef atomic_exchange
#undef atomic_fetch_add
#undef atomic_fetch_sub
#undef atomic_fetch_and
#undef atomic_fetch_or
#undef atomic_compare_exchange_strong
#undef atomic_compare_exchange_weak
#define atomic_load(word) atomic_load_explicit(word, __ATOMIC_SEQ_CST)
#define atomic_store(word, value) atomic_store_explicit(word, value, __ATOMIC_SEQ_CST)
#define atomic_exchange(word, value) atomic_exchange_explicit(word, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_add(word, value) atomic_fetch_add_explicit(word, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_sub(word, value) atomic_fetch_sub_explicit(word, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_and(word, value) atomic_fetch_and_explicit(word, value, __ATOMIC_SEQ_CST)
#define atomic_fetch_or(word, value) atomic_fetch_or_explicit(word, value, __ATOMIC_SEQ_CST)
#define atomic_compare_exchange_weak atomic_compare_exchange_strong
#define atomic_compare_exchange_strong(word, expected, value) \
    atomic_compare_exchange_strong_explicit(word, expected, value, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
