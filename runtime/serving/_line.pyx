# cython: freethreading_compatible=True
"""The way from a predictor's call to its model.

Most calls go straight through, and are only counted. One that has a deadline, or whose predictor has a bound or joins
calls, first needs a *turn*, of which its track has one for each core. Runs share the cores in slices, so with no turns
every run of a crowd would end as late as the last.

It is compiled so that counting costs next to nothing, and so that Ctrl-C cannot come between a turn and its `finally`.
"""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from ...threadpool.native._hooks cimport FOREVER, PRIORITY_LOW, PRIORITY_NORMAL, Nanos, clock_now
from ...threadpool.native._hooks cimport SCOPE_CANCELLED, SCOPE_GOES_ON, ScopeStop, scope_stop
from ...threadpool.native._scope cimport ScopeState, current_scope

import os
from _thread import RLock
from collections import OrderedDict
from concurrent.futures import CancelledError
from contextvars import Context

from ...threadpool import Async, Overloaded, ThreadPool, scope
from ...threadpool._pool import _CORES, _prepare, _promise
from ...threadpool.native._scope import PRIORITIES
from ..cpu._executor import RunControl
from ..graph.ports import attach_lod
from .joining import joinable_shapes, run_joined

cnp.import_array()

cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(unsigned long long)

cdef Py_ssize_t TURNS = _CORES
cdef Nanos BRIEF = 1_000_000  # a shorter run ends within its first slice, and so gains nothing from a turn
cdef Nanos HANDOVER = 1_000_000  # to wake a call's thread, and then to deliver its outputs
cdef Py_ssize_t MOST_JOINED = 32
cdef size_t MOST_JOINED_ELEMENTS = 1 << 21  # of a batch's inputs. Larger calls fill the kernels by themselves
cdef Nanos LONGEST_BATCH = 250_000_000  # if joining were to gain nothing

cdef object shared_pool = ThreadPool.GetInstance()
# No caller runs a batch, so each can leave it at once. The shared pool would not do: its queue may be long.
cdef object batch_pool = ThreadPool(4 * TURNS)
cdef unsigned forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)

include "_durations.pxi"
include "_meter.pxi"
include "_calls.pxi"


cdef inline size_t count_elements(list arrays) noexcept:
    cdef size_t count = 0
    for each in arrays:
        count += cnp.PyArray_SIZE(<cnp.ndarray>each) if cnp.PyArray_Check(each) else 1
    return count


cdef inline int level_of(ScopeState scope) noexcept:
    return (PRIORITY_NORMAL if scope is None else scope.terms.priority) - PRIORITY_LOW


@cython.final
cdef class Line:
    """`is_steady` says that a run's time follows from its size. `axes` are run_joined's, or None if calls stay apart."""

    cdef object model, outputs, bound, axes
    cdef Py_ssize_t output_count
    cdef bint is_steady, lines_up_all
    cdef Meter meter
    cdef unsigned forks
    cdef object lock  # guards the rest. It is not held while a future ends, since callbacks may do anything
    cdef dict tracks
    cdef dict joinable  # by their shapes, the waiting calls, as ordered sets

    def __init__(self, model, outputs, bint is_steady, bound, axes):
        self.model, self.outputs, self.output_count = model, outputs, len(outputs)
        self.is_steady, self.bound, self.axes = is_steady, bound, axes
        self.lines_up_all = bound is not None or axes is not None
        self.meter = Meter()
        self.start_afresh()

    def run(self, list arrays, timeout, control):
        """`control` is for a caller that has no timeout, and stops the run in its own way."""
        cdef ScopeState scope = current_scope()
        if self.forks != forks:
            self.start_afresh()
        if timeout is None and scope is None and not self.lines_up_all:
            return self.perform(arrays, control, level_of(None), count_elements(arrays), 0)
        cdef Call call = self.new_call(arrays, timeout, control, scope)
        if not self.is_worth_starting(call):
            self.meter.count(call.level, call.fate_unstarted(), 0)
            raise call.refusal()
        if not self.needs_turn(call):
            return self.perform(arrays, call.control, call.level, call.elements, 0)
        try:
            if not self.take_free_turn(call):
                self.take_room(call)
                call.future = signal = _promise()
                self.line_up(call)
                if (outputs := signal.result()) is not None:
                    return outputs
            return self.perform_call(call)
        finally:
            self.leave(call, True)
            if call.future is not None:
                call.future.cancel()

    def submit(self, list arrays, timeout):
        if self.forks != forks:
            self.start_afresh()
        cdef Call call = self.new_call(arrays, timeout, None, current_scope())
        call.is_submitted = True
        if call.control is None:
            call.control = RunControl()
        cdef bint is_wanted = self.is_worth_starting(call)
        if is_wanted and not self.needs_turn(call):
            self.count_as_queued(call)
            try:
                future = Async(self._run, call)
            except BaseException:
                self.leave(call, False)
                raise
            return self.watched(call, future)
        cdef bint has_turn = is_wanted and self.take_free_turn(call)
        if is_wanted and not has_turn:
            self.take_room(call)
        call.future = future = _prepare(self._run, call)
        if not is_wanted:
            self.meter.count(call.level, call.fate_unstarted(), 0)
            call.drop()
        elif has_turn:
            self.count_as_queued(call)
            self.watched(call, future)
            if not self.start_task(call):
                self.fill_turns(call.track)
        else:
            self.line_up(call)
        return future

    def stats(self):
        if self.forks != forks:
            self.start_afresh()
        return {name: self.meter.row(level) for level, name in enumerate(PRIORITIES)}

    def _run(self, Call call):
        """A submitted call's task."""
        try:
            if call.track is not None:
                with self.lock:
                    if call.stage != PROMISED:  # it was cancelled as it started
                        return None
                    call.track.promised -= 1
                    self.begin_turn(call)
            return self.perform_call(call)
        finally:
            self.leave(call, True)

    cdef int start_afresh(self) except -1:
        """A forked child has none of its parent's calls."""
        self.lock, self.tracks, self.joinable = RLock(), {}, {}
        self.meter.forget_parent()
        self.forks = forks
        return 0

    # One call, from its arrival to its end.

    cdef Call new_call(self, list arrays, timeout, control, ScopeState scope):
        cdef Call call = Call.__new__(Call)
        call.line, call.arrays, call.control, call.scope, call.forks = self, arrays, control, scope, forks
        call.level, call.elements = level_of(scope), count_elements(arrays)
        call.rank = call.level
        call.deadline = FOREVER if scope is None else scope.terms.deadline
        if timeout is not None:
            if not timeout >= 0:
                raise ValueError(f"timeout is {timeout!r}; expected a number of seconds, or None")
            if timeout < 1e9:
                call.deadline = min(call.deadline, clock_now() + <Nanos>(<double>timeout * 1e9))
            call.control = RunControl(timeout)
        return call

    cdef inline Forecast forecast(self, Call call) noexcept:
        return self.meter.forecast(call.level, call.elements) if self.is_steady else Forecast(0, 0, 0)

    cdef bint is_worth_starting(self, Call call) noexcept:
        """For a call that has just arrived."""
        if call.scope_stop() != SCOPE_GOES_ON:
            return False
        if call.deadline == FOREVER:
            return True
        cdef Nanos now = clock_now(), left = call.time_left(now)
        if left > self.forecast(call).least:
            return True
        call.is_retry = self.meter.take_retry(call.level, call.elements, now, left)
        call.is_shed = left > 0 and not call.is_retry
        return call.is_retry

    cdef inline bint needs_turn(self, Call call) noexcept:
        """A run that is not steady might keep its turn for ever, so only the user's choice gives it one."""
        return self.lines_up_all or (self.is_steady and call.deadline != FOREVER and not 0 < self.forecast(call).safe < BRIEF)

    cdef bint take_free_turn(self, Call call) except -1:
        with self.lock:
            call.track = self.track_for(call)
            if not call.track.waiting and call.track.has_turn(call.is_submitted):
                self.give_turn(call)
            elif not call.is_submitted and call.track.runs_on_this_thread():
                self.begin_turn(call)
            return call.stage != OUTSIDE

    cdef int take_room(self, Call call) except -1:
        if self.bound is None:
            return 0
        room = _promise()
        try:
            with scope(seconds_to(call.deadline), name="the run"):
                self.bound.admit(room, shared_pool)
        except Overloaded:
            self.meter.count(call.level, REFUSED, 0)
            raise Overloaded(f"{self.bound.max_queued} runs are waiting already, which is max_queued") from None
        except BaseException:
            self.meter.count(call.level, call.fate_unstarted(), 0)
            raise
        call.room = room
        return 0

    cdef int line_up(self, Call call) except -1:
        if self.axes is not None and not call.is_retry:
            call.shapes = joinable_shapes(call.arrays)
        self.count_as_queued(call)
        call.set_alarm()
        future = call.future
        with self.lock:
            self.enlist(call)
        future._when_lent(call.borrow)
        if call.is_submitted:
            self.watched(call, future)
        return self.fill_turns(call.track)

    cdef int promote(self, Call call, int rank) except -1:
        if rank <= call.rank or call.forks != forks:
            return 0
        with self.lock:
            if call.stage != WAITING or rank <= call.rank:
                return 0
            self.withdraw(call)
            call.rank = rank
            call.track = self.track_for(call)
            self.enlist(call)
        return self.fill_turns(call.track)

    cdef object watched(self, Call call, future):
        future._stop_with(call.control.cancel)
        future._when_done(call)
        return future

    cdef inline void count_as_queued(self, Call call) noexcept:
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

    cdef object perform_call(self, Call call):
        cdef Nanos queued_at = self.end_wait(call)
        if call.is_submitted and not queued_at:  # it was cancelled as it started
            return None
        call.thread = PyThread_get_thread_ident()
        call.clear_alarm()
        return self.perform(call.arrays, call.control, call.level, call.elements, queued_at)

    cdef inline object perform(self, list arrays, control, int level, size_t elements, Nanos queued_at):
        results = self.meter.time_run(self.model, arrays, control, level, elements, queued_at)
        return results if len(results) == self.output_count else attach_lod(self.outputs, results)

    cdef int leave(self, Call call, bint has_stopped_running) except -1:
        """Undoes whatever the call still holds. It may be called more than once."""
        cdef Stage stage = OUTSIDE
        if call.forks != forks:
            return 0
        if call.track is not None:
            with self.lock:
                if call.stage == RUNNING and not has_stopped_running:
                    return 0
                stage = self.withdraw(call)
        if stage != JOINED and self.end_wait(call):
            self.meter.count(call.level, call.fate_unstarted(), 0)
        call.give_up_room()
        call.clear_alarm()
        return self.fill_turns(call.track) if stage in (RUNNING, PROMISED) else 0

    # The tracks. These need the lock to be held.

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

    # Starting what is next. These take the lock.

    cdef int fill_turns(self, Track track) except -1:
        cdef Call call, other
        cdef Batch batch
        cdef list dropped, members
        while True:
            with self.lock:
                if not track.waiting:
                    return 0
                dropped, batch = [], None
                call = self.next_to_run(track, dropped)
                for other in dropped:
                    self.withdraw(other)
                if call is not None:
                    self.withdraw(call)
                    if call.shapes is not None and len(members := self.companions(call)) > 1:
                        batch = self.form_batch(members)
                    else:
                        self.give_turn(call)
            if batch is not None:
                self.start_batch(batch)
            elif call is not None:
                call.give_up_room()
                if call.is_submitted:
                    self.start_task(call)
                else:
                    call.future._finish(None)
            for other in dropped:
                other.drop()
            if call is None:
                return 0

    cdef bint start_task(self, Call call) except -1:
        """If it fails, the turn is free again."""
        try:
            shared_pool._start(call.future)
        except RuntimeError as error:  # the interpreter is exiting, or there is no thread
            with self.lock:
                self.withdraw(call)
            call.future._finish(None, error)
            return False
        return True

    cdef int start_batch(self, Batch batch) except -1:
        cdef Call call
        for call in batch.members:
            call.give_up_room()
        try:
            Context().run(_submit_at, max([call.rank for call in batch.members]), self._run_batch, batch)
        except RuntimeError:  # as for a task, but threads can still run their own calls
            for track in self.disband(batch) - {batch.track}:
                self.fill_turns(track)
        return 0

    def _run_batch(self, Batch batch):
        cdef Call call
        cdef Nanos start = clock_now()
        try:
            results = run_joined(self.model, [call.arrays for call in batch.members], self.axes, batch.control)
        except Exception:  # each finds out alone whether it was the cause
            for track in self.disband(batch):
                self.fill_turns(track)
            return
        cdef Nanos span = clock_now() - start
        cdef list served = []
        with self.lock:
            batch.track.running.remove(batch)
            for call, outputs in zip(batch.members, results):
                if call.stage == JOINED:
                    call.stage, call.batch = OUTSIDE, None
                    self.meter.count_running(call.level, -1)
                    self.meter.count(call.level, FINISHED, span)
                    self.meter.count_joined(call.level, not served)
                    served.append((call.future, outputs))
        self.fill_turns(batch.track)
        for future, outputs in served:
            future._finish(outputs)

    cdef set disband(self, Batch batch):
        """Puts the members back at the heads of their tracks, to run alone. Returns the tracks that may now go on."""
        cdef Call call
        with self.lock:
            batch.track.running.remove(batch)
            for call in reversed(batch.members):
                if call.stage == JOINED:
                    call.batch = call.shapes = None
                    self.meter.count_running(call.level, -1)
                    self.count_as_queued(call)
                    self.enlist(call)
                    call.track.waiting.move_to_end(call, last=False)
        return {call.track for call in batch.members}


def _submit_at(int level, fn, batch):
    with scope(priority=PRIORITIES[level], name="a batch"):
        batch_pool.submit(fn, batch)
