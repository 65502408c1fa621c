"""Chooses the build of the microkernels that this CPU runs. They are all linked into this extension."""

import os

from ._kernel cimport InstructionSet, Simd


cdef extern from *:
    """
    #include "simd/simd.h"
    extern const Simd oarlock_simd_baseline, oarlock_simd_wide;
    extern const Simd oarlock_simd_avx2, oarlock_simd_avx512, oarlock_simd_neon;

    static const Simd *const builds[] = { /* best first */
    #if defined(__x86_64__)
        &oarlock_simd_avx512, &oarlock_simd_avx2,
    #elif defined(__aarch64__)
        &oarlock_simd_neon,
    #endif
        &oarlock_simd_baseline, &oarlock_simd_wide, NULL};

    static unsigned cpu_features(void)
    {
        unsigned features = 0;
    #if defined(__x86_64__)
    #define HAS(name) __builtin_cpu_supports(name)
        __builtin_cpu_init();
        if (HAS("avx512f") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512bw")) features |= CPU_AVX512;
        if (HAS("avx2") && HAS("fma")) features |= CPU_AVX2; /* every CPU with these two also converts half precision */
    #endif
        return features;
    }

    /* Zen 4 runs a 512-bit instruction as two halves. */
    static const Simd *narrower_table(const Simd *simd)
    {
    #if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
        if (simd == &oarlock_simd_avx512 && __builtin_cpu_is("amdfam19h")) return &oarlock_simd_avx2;
    #endif
        return NULL;
    }
    """
    const Simd* const* builds
    unsigned cpu_features()
    const Simd* narrower_table(const Simd* simd)

BEST_FIRST = ("avx512", "avx2", "neon", "baseline", "wide")


def available():
    """The instruction sets that this CPU can run, by name, best first."""
    cdef const Simd* const* build = builds
    cdef unsigned features = cpu_features()
    cdef InstructionSet isa
    found = {}
    while build[0]:
        if not build[0].multipliers[0].features & ~features:
            isa = InstructionSet()
            isa.simd, isa.narrow, isa.features = build[0], narrower_table(build[0]), features
            found[isa.name] = isa
        build += 1
    return found


def chosen():
    """The best one, capped by OARLOCK_ISA."""
    cap = os.environ.get("OARLOCK_ISA", "").strip().lower().replace("-", "") or BEST_FIRST[0]
    if cap not in BEST_FIRST:
        raise ValueError(f"OARLOCK_ISA is {os.environ['OARLOCK_ISA']!r}; expected avx512, avx2, neon or baseline")
    return next(isa for name, isa in available().items() if name in BEST_FIRST[BEST_FIRST.index(cap) :])
