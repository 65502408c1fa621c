# Counts and times one predictor's runs. Part of _line.pyx.

cdef enum Fate:
    FINISHED, FAILED, STOPPED  # of a run that has started
    CANCELLED, EXPIRED, SHED, REFUSED  # of one that has not
    FATES

cdef tuple FATE_NAMES = ("finished", "failed", "stopped", "cancelled", "expired", "shed", "refused")


cdef struct Tally:  # of one priority
    int64_t queued, running, joined, batches
    int64_t fates[<int>FATES]
    Nanos waited, ran
    Durations durations[SIZE_CLASSES]


cdef Fate fate_of(error) noexcept:
    return STOPPED if isinstance(error, (TimeoutError, CancelledError)) else FAILED


@cython.final
cdef class Meter:
    """The critical section guards it. A `level` is a priority, counted from 0."""

    cdef Tally tallies[3]

    cdef inline void count_queued(self, int level, int change) noexcept:
        with cython.critical_section(self):
            self.tallies[level].queued += change

    cdef inline void count(self, int level, Fate fate, Nanos ran) noexcept:
        with cython.critical_section(self):
            self.tallies[level].fates[<int>fate] += 1
            self.tallies[level].ran += ran

    cdef inline void count_wait(self, int level, Nanos waited) noexcept:
        with cython.critical_section(self):
            self.tallies[level].waited += waited

    cdef inline void count_joined(self, int level, int batches) noexcept:
        with cython.critical_section(self):
            self.tallies[level].joined += 1
            self.tallies[level].batches += batches

    cdef inline void count_running(self, int level, int change) noexcept:
        with cython.critical_section(self):
            self.tallies[level].running += change

    cdef inline int64_t runs_at_once(self) noexcept:
        return self.tallies[0].running + self.tallies[1].running + self.tallies[2].running

    cdef bint has_calls(self) noexcept:
        with cython.critical_section(self):
            return self.runs_at_once() + self.tallies[0].queued + self.tallies[1].queued + self.tallies[2].queued > 0

    cdef inline object time_run(
        self, model, list arrays, control, list buffers, int level, size_t elements, Nanos queued_at
    ):
        """Runs the model. `queued_at` is 0 for a run that has not waited."""
        cdef Tally* tally = &self.tallies[level]
        cdef Durations* recent = &tally.durations[size_class(elements)]
        cdef Nanos start = clock_now(), span
        cdef Fate fate = FINISHED
        cdef int64_t crowd
        with cython.critical_section(self):
            tally.running += 1
            crowd, recent.last_tried = self.runs_at_once(), start
        try:
            return model.run(arrays, control) if buffers is None else model.run(arrays, control, buffers)
        except BaseException as error:
            fate = fate_of(error)
            raise
        finally:
            span = clock_now() - start
            with cython.critical_section(self):
                if fate == FINISHED:
                    note_duration(recent, span, max(crowd, self.runs_at_once()))
                tally.running = max(tally.running - 1, 0)  # a fork has set it to 0
                tally.fates[<int>fate] += 1
                tally.ran += span
                tally.waited += start - queued_at if queued_at else 0

    cdef Forecast forecast(self, int level, size_t elements) noexcept:
        with cython.critical_section(self):
            return forecast_from(&self.tallies[level].durations[size_class(elements)])

    cdef bint take_retry(self, int level, size_t elements, Nanos now, Nanos left) noexcept:
        with cython.critical_section(self):
            return take_retry(&self.tallies[level].durations[size_class(elements)], now, left)

    cdef void forget_parent(self) noexcept:
        cdef int level
        for level in range(3):
            self.tallies[level].queued = self.tallies[level].running = 0

    cdef dict row(self, int level):
        cdef Tally* tally = &self.tallies[level]
        with cython.critical_section(self):
            return {
                "queued": tally.queued,
                "running": tally.running,
                **{name: tally.fates[<int>fate] for fate, name in enumerate(FATE_NAMES)},
                "waiting_seconds": tally.waited * 1e-9,
                "running_seconds": tally.ran * 1e-9,
                "joined": tally.joined,
                "batches": tally.batches,
            }
