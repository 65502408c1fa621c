# Forecasts a run's memory and work from the size of its inputs.


cdef struct Rate:  # what a recent run used for each byte of its inputs: a hint, so its accesses are relaxed
    size_t scaled  # times RATE_SCALE, since atomics take whole numbers


cdef enum:
    RATE_SCALE = 1024


cdef inline double forecast(Rate* rate, size_t input_bytes) noexcept nogil:
    return <double>input_bytes * __atomic_load_n(&rate.scaled, __ATOMIC_RELAXED) / RATE_SCALE


cdef inline void learn(Rate* rate, size_t input_bytes, double used) noexcept nogil:
    # Only a forecast that was well off is corrected, so that concurrent runs seldom write to this cache line.
    if not 0.8 * used <= forecast(rate, input_bytes) <= 1.25 * used:
        __atomic_store_n(&rate.scaled, <size_t>min(used * RATE_SCALE / input_bytes, 1e18), __ATOMIC_RELAXED)
