# Forecasts a run's memory and work from the size of its inputs.


cdef struct Rate:  # what a recent run used: a hint, so its accesses are relaxed
    size_t parts


cdef enum:
    PARTS = 1024  # of a Rate, in 1


cdef inline double expect(Rate* rate, size_t given) noexcept nogil:
    return <double>given * __atomic_load_n(&rate.parts, __ATOMIC_RELAXED) / PARTS


cdef inline void learn(Rate* rate, size_t given, double used) noexcept nogil:
    if not 0.8 * used <= expect(rate, given) <= 1.25 * used:  # seldom, so that cores don't fight for the line
        __atomic_store_n(&rate.parts, <size_t>min(used * PARTS / given, 1e18), __ATOMIC_RELAXED)
