/* This instruction set's table. */
#include "internal.h"

#define TEXT_(word) #word
#define TEXT(word) TEXT_(word)
#define ENTRY(name) .name = K(name),

const Simd K(simd) = {.name = TEXT(ISA), .lanes = LANES, KERNELS(ENTRY)};
