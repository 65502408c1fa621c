# What a model's recent runs of each size took. Part of _line.pyx.

cdef enum:
    KEPT_RUNS = 8
    FEWEST_RUNS = 3  # to judge by, since the first may have paid for compiling, or for cold memory
    SIZE_CLASSES = 128  # four to an octave
    RETRY_RATIO = 10  # a run that looks hopeless is tried if none has been for this many times its time left

cdef double LUCK = 0.75  # a run may be this much quicker than the best, since the sizes in a class differ
cdef double MISHAP = 1.25  # or this much slower than the worst


cdef struct Durations:  # of one class of sizes, at one priority
    float seconds[KEPT_RUNS]
    float alone[KEPT_RUNS]  # those, divided by the number of runs that shared the cores
    size_t count
    Nanos last_tried


cdef inline int size_class(size_t elements) noexcept:
    if elements < 4:
        return <int>elements
    cdef int octave = 63 - leading_zeros(elements)
    return min(4 * (octave - 1) + <int>((elements >> (octave - 2)) & 3), SIZE_CLASSES - 1)


cdef inline void note_duration(Durations* recent, Nanos span, int64_t runs_at_once) noexcept:
    recent.seconds[recent.count % KEPT_RUNS] = span * 1e-9
    recent.alone[recent.count % KEPT_RUNS] = span * 1e-9 / max(runs_at_once, 1)
    recent.count += 1


cdef struct Forecast:  # all zero until there is enough to judge by
    Nanos least  # with less time, a run is hopeless
    Nanos usual
    Nanos safe


cdef Forecast forecast_from(const Durations* recent) noexcept:
    cdef size_t kept = min(recent.count, <size_t>KEPT_RUNS), i
    cdef double best = INFINITY, quickest = INFINITY, worst = 0
    if kept < FEWEST_RUNS:
        return Forecast(0, 0, 0)
    for i in range(kept):
        best, quickest, worst = min(best, recent.alone[i]), min(quickest, recent.seconds[i]), max(worst, recent.seconds[i])
    return Forecast(<Nanos>(LUCK * best * 1e9), <Nanos>(quickest * 1e9), <Nanos>(MISHAP * worst * 1e9))


cdef bint take_retry(Durations* recent, Nanos now, Nanos left) noexcept:
    """Only a run can correct a forecast. One that fails costs the time that it had, so such runs take a tenth at most."""
    if now - recent.last_tried < RETRY_RATIO * left:
        return False
    recent.last_tried = now
    return True
