"""Chooses the build of the microkernels that this CPU runs. They are all linked into this extension."""

import os

from ._kernel cimport InstructionSet, Simd


cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    #else
    #include <sys/auxv.h>
    #endif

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
        if (HAS("avx512vnni")) features |= CPU_AVX512_VNNI;
        unsigned a, b, c, d; /* older compilers have no name for AVX-VNNI */
        if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & 1 << 4) features |= CPU_AVX_VNNI;
    #elif defined(__aarch64__)
        if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) features |= CPU_ARM_DOT;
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
    enum: CPU_AVX_VNNI, CPU_AVX512_VNNI, CPU_ARM_DOT
    const Simd* narrower_table(const Simd* simd)

cdef unsigned FEATURES = cpu_features()  # asking may trap to the hypervisor
BEST_FIRST = ("avx512", "avxvnni", "avx2", "neon", "baseline", "wide")


def available(bint dot_products=True):
    """The instruction sets that this CPU can run, by name, best first: with its integer dot products, or without."""
    cdef const Simd* const* build = builds
    cdef unsigned features = FEATURES if dot_products else FEATURES & ~(CPU_AVX_VNNI | CPU_AVX512_VNNI | CPU_ARM_DOT)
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
        raise ValueError(f"OARLOCK_ISA is {os.environ['OARLOCK_ISA']!r}; expected avx512, avxvnni, avx2, neon or baseline")
    allowed = BEST_FIRST[BEST_FIRST.index(cap) :]
    return next(isa for name, isa in available(dot_products=cap != "avx2").items() if name in allowed)
