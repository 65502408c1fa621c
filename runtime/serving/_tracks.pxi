# Where a line's calls wait, and which of them go next. Part of _line.pyx.


cdef class Tracks:
    """It starts nothing and ends no future. From `track_for` on, the methods need the line's lock to be held."""

    cdef Meter meter
    cdef bint is_steady
    cdef dict tracks
    cdef dict joinable  # by their shapes, the waiting calls, as ordered sets

    cdef Forecast forecast(self, Call call) noexcept:
        return self.meter.forecast(call.level, call.elements) if self.is_steady else Forecast(0, 0, 0)

    cdef void count_as_queued(self, Call call) noexcept:
        call.queued_at = clock_now()
        self.meter.count_queued(call.level, 1)

    cdef Nanos end_wait(self, Call call) noexcept:
        """Returns when the call was queued, to the first who asks; or else 0."""
        cdef Nanos queued_at
        with cython.critical_section(call):
            queued_at, call.queued_at = call.queued_at, 0
        if queued_at:
            self.meter.count_queued(call.level, -1)
        return queued_at

    cdef Track track_for(self, Call call):
        key = (63 - leading_zeros(call.elements | 1)) // 3 * 3 + call.rank
        if key not in self.tracks:
            self.tracks[key] = Track()
        return self.tracks[key]

    cdef int enlist(self, Call call) except -1:
        call.stage, call.track.waiting[call] = WAITING, None
        call.track.waiting_threads += not call.is_submitted
        if call.shapes is not None:
            self.joinable.setdefault(call.shapes, OrderedDict())[call] = None
        return 0

    cdef int give_turn(self, Call call) except -1:
        if not call.is_submitted:
            return self.begin_turn(call)
        call.stage = PROMISED
        call.track.promised += 1
        return 0

    cdef int begin_turn(self, Call call) except -1:
        call.stage = RUNNING
        call.track.running.add(call)
        return 0

    cdef Stage withdraw(self, Call call) except *:
        """Returns the stage that the call was in."""
        cdef Stage stage = call.stage
        call.stage = OUTSIDE
        if stage == WAITING:
            del call.track.waiting[call]
            call.track.waiting_threads -= not call.is_submitted
            if call.shapes is not None:
                del self.joinable[call.shapes][call]
                if not self.joinable[call.shapes]:
                    del self.joinable[call.shapes]
        elif stage == PROMISED:
            call.track.promised -= 1
        elif stage == RUNNING:
            call.track.running.remove(call)
        elif stage == JOINED:
            self.meter.count_running(call.level, -1)
            self.meter.count(call.level, STOPPED, 0)
            call.batch.wanted_by -= 1
            if not call.batch.wanted_by:
                call.batch.control.cancel()
            call.batch = None
        return stage

    cdef Call next_to_run(self, Track track, list dropped):
        """The first call that is safe from its deadline, or else the one that has most time. Lists those that have none.

        Under overload the oldest call is always about to be late, so strict order would spend the cores on near misses.
        """
        cdef Call call, best = None
        cdef Forecast forecast
        cdef Nanos now = clock_now(), left
        cdef bint takes_submitted = track.has_turn(True)
        if not (takes_submitted or (track.waiting_threads and track.has_turn(False))):
            return None
        for call in track.waiting:
            left, forecast = call.time_left(now), self.forecast(call)
            if call.scope_stop() != SCOPE_GOES_ON or left <= (0 if call.is_retry else forecast.least):
                call.is_shed = left > 0 and call.scope_stop() == SCOPE_GOES_ON
                dropped.append(call)
            elif takes_submitted or not call.is_submitted:
                if call.is_retry or not forecast.safe or left >= forecast.safe + HANDOVER:
                    return call
                if best is None or call.deadline > best.deadline:
                    best = call
        return best

    cdef list companions(self, Call first):
        """`first`, which has left its track, and the waiting calls that can join it without making any of them late."""
        cdef list members = [first]
        cdef Call call
        cdef Nanos now = clock_now(), each = self.forecast(first).usual, span
        cdef Nanos left = min(first.time_left(now), LONGEST_BATCH)
        for call in self.joinable.get(first.shapes, ()):
            span = (len(members) + 1) * each
            if len(members) == MOST_JOINED or (len(members) + 1) * first.elements > MOST_JOINED_ELEMENTS or span > left:
                break
            if call.time_left(now) > span and call.scope_stop() == SCOPE_GOES_ON:
                members.append(call)
                left = min(left, call.time_left(now))
        return members

    cdef Batch form_batch(self, list members):
        cdef Batch batch = Batch()
        cdef Call call
        batch.members, batch.wanted_by = members, len(members)
        batch.track, batch.control = (<Call>members[0]).track, RunControl()
        batch.track.running.add(batch)
        for call in members:
            self.withdraw(call)
            call.stage, call.batch = JOINED, batch
            self.meter.count_running(call.level, 1)
            self.meter.count_wait(call.level, clock_now() - self.end_wait(call))
        return batch
