"""Chooses the build of the microkernels that this CPU runs. They are all linked into this extension."""

import os

from ._kernel cimport InstructionSet, Simd


cdef extern from *:
    """
    #include "simd/simd.h"
    extern const Simd oarlock_simd_baseline, oarlock_simd_wide;
    extern const Simd oarlock_simd_avx2, oarlock_simd_avx512, oarlock_simd_neon;

    static int find_tables(const Simd **found)
    {
        int count = 0;
    #if defined(__x86_64__)
        __builtin_cpu_init();
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")
            && __builtin_cpu_supports("avx512vl"))
            found[count++] = &oarlock_simd_avx512;
        /* Every CPU with these two also converts half precision. */
        if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found[count++] = &oarlock_simd_avx2;
    #elif defined(__aarch64__)
        found[count++] = &oarlock_simd_neon;
    #endif
        found[count++] = &oarlock_simd_baseline;
        found[count++] = &oarlock_simd_wide;
        return count;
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
    int find_tables(const Simd** found)
    const Simd* narrower_table(const Simd* simd)

BEST_FIRST = ("avx512", "avx2", "neon", "baseline", "wide")


def available():
    """The instruction sets that this CPU can run, by name, best first."""
    cdef const Simd* tables[4]
    cdef InstructionSet isa
    found = {}
    for index in range(find_tables(tables)):
        isa = InstructionSet()
        isa.simd, isa.narrow = tables[index], narrower_table(tables[index])
        found[isa.name] = isa
    return found


def chosen():
    """The best one, capped by OARLOCK_ISA."""
    cap = os.environ.get("OARLOCK_ISA", "").strip().lower().replace("-", "") or BEST_FIRST[0]
    if cap not in BEST_FIRST:
        raise ValueError(f"OARLOCK_ISA is {os.environ['OARLOCK_ISA']!r}; expected avx512, avx2, neon or baseline")
    return next(isa for name, isa in available().items() if name in BEST_FIRST[BEST_FIRST.index(cap) :])
