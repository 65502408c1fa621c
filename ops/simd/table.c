/* This instruction set's table. */
#include "internal.h"

#define TEXT_(word) #word
#define TEXT(word) TEXT_(word)
#define ENTRY(name) .name = K(name),

static const Multiplier *const multipliers[] = {
    &K(float32_multiplier), &K(float16_multiplier), &K(bfloat16_multiplier),
#ifdef DOT_FEATURE
    &K(bytes_dot_multiplier), &K(int8_dot_multiplier), &K(int16_dot_multiplier), &K(blocked_int8_dot_multiplier),
#endif
    &K(bytes_multiplier), &K(int8_multiplier), &K(int16_multiplier), &K(blocked_int8_multiplier),
    &K(blocked_multiplier), NULL};

const Simd K(simd) = {.name = TEXT(ISA), .vlen = VLEN, .multipliers = multipliers, KERNELS(ENTRY)};
