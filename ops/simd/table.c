/* This instruction set's table. */
#include "internal.h"

#define TEXT_(word) #word
#define TEXT(word) TEXT_(word)
#define ENTRY(name) .name = K(name),

static const Multiplier *const multipliers[] = {&K(float32_multiplier), &K(float16_multiplier), NULL};

const Simd K(simd) = {.name = TEXT(ISA), .vlen = VLEN, .multipliers = multipliers, KERNELS(ENTRY)};
