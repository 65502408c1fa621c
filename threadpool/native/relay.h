/* Relays: functions that pass any scalar arguments on to a target function, and hold a core permit while it runs.
 *
 * ctypes or cffi converts the arguments, drops the GIL and calls a relay instead of the target, so the permit is
 * never held while the GIL is awaited. The x86-64 and AArch64 conventions fill integer registers, float registers and
 * the stack independently; a relay passes all three on as it found them, and the function ignores the excess. */
#ifndef OARLOCK_RELAY_H
#define OARLOCK_RELAY_H

#include <errno.h>

#include "../include/oarlock.h"

#if defined(__x86_64__) && !defined(_WIN32)
#define RELAY_WORKS 1
#define RELAY_CALLEE uint64_t, ... /* tells a variadic callee that float registers are in use */
#else
#if defined(__aarch64__)
#define RELAY_WORKS 1
#else
#define RELAY_WORKS 0
#endif
#define RELAY_CALLEE RELAY_PARAMETERS
#endif

enum { RELAY_MAX_ARGUMENTS = 16 };

#define RELAY_EIGHT(x) x##0, x##1, x##2, x##3, x##4, x##5, x##6, x##7
#define RELAY_PARAMETERS RELAY_EIGHT(uint64_t a), RELAY_EIGHT(uint64_t b), RELAY_EIGHT(double f)

static const oarlock_api *relay_pool;
static _Thread_local void *relay_target; /* set just before each call */

#define DEFINE_RELAY(name, Result)                                              \
    static Result name(RELAY_PARAMETERS)                                        \
    {                                                                           \
        Result (*target)(RELAY_CALLEE) = relay_target;                          \
        int error = errno; /* both libraries can set it and read it back */     \
        relay_pool->enter();                                                    \
        errno = error;                                                          \
        Result result = target(RELAY_EIGHT(a), RELAY_EIGHT(b), RELAY_EIGHT(f)); \
        error = errno;                                                          \
        relay_pool->leave();                                                    \
        errno = error;                                                          \
        return result;                                                          \
    }

DEFINE_RELAY(relay_word, uint64_t) /* and for void */
DEFINE_RELAY(relay_real, double)   /* a float is the low half of the same register */

#endif
