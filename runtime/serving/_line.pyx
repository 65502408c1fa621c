# cython: freethreading_compatible=True
"""The way from a predictor's call to its model.

Most calls go straight through, and are only counted. One that has a deadline, or whose predictor has a bound or joins
calls, first needs a *turn*, of which its track has one for each core. Runs share the cores in slices, so with no turns
every run of a crowd would end as late as the last.

It is compiled so that counting costs next to nothing, and so that Ctrl-C cannot come between a turn and its `finally`.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from ...threadpool.native._hooks cimport FOREVER, PRIORITY_LOW, PRIORITY_NORMAL, Nanos, clock_now
from ...threadpool.native._hooks cimport SCOPE_CANCELLED, SCOPE_GOES_ON, ScopeStop, scope_stop
from ...threadpool.native._scope cimport ScopeState, current_scope

import atexit
import os
from _thread import RLock
from collections import OrderedDict
from concurrent.futures import CancelledError
from contextvars import Context, ContextVar

from ...threadpool import Async, Overloaded, ThreadPool, scope
from ...threadpool._pool import _CORES, _drain_all, _prepare, _promise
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
cdef object enclosing = ContextVar("enclosing", default=None)  # the call whose turn this code was started in
cdef unsigned forks = 0


def _count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=_count_fork)
atexit.register(_drain_all)  # while a daemon's run can still hand its turn to a task

include "_durations.pxi"
include "_meter.pxi"
include "_calls.pxi"
include "_tracks.pxi"


cdef inline size_t count_elements(list arrays) noexcept:
    cdef size_t count = 0
    for each in arrays:
        count += cnp.PyArray_SIZE(<cnp.ndarray>each) if cnp.PyArray_Check(each) else 1
    return count


cdef inline int level_of(ScopeState scope) noexcept:
    return (PRIORITY_NORMAL if scope is None else scope.terms.priority) - PRIORITY_LOW


@cython.final
cdef class Line(Tracks):
    """`is_steady` says that a run's time follows from its size. `axes` are run_joined's, or None if calls stay apart."""

    cdef object model, outputs, bound, axes
    cdef Py_ssize_t output_count
    cdef bint lines_up_all
    cdef unsigned forks
    cdef object lock  # guards the tracks. It is not held while a future ends, since callbacks may do anything

    def __init__(self, model, outputs, bint is_steady, bound, axes):
        self.model, self.outputs, self.output_count = model, outputs, len(outputs)
        self.is_steady, self.bound, self.axes = is_steady, bound, axes
        self.lines_up_all = bound is not None or axes is not None
        self.meter = Meter()
        self.start_afresh()

    def run(self, list arrays, timeout, control, list buffers=None):
        """`control` is for a caller that has no timeout, and stops the run in its own way. `buffers` are CpuModel's."""
        cdef ScopeState scope = current_scope()
        if self.forks != forks:
            self.start_afresh()
        if timeout is None and scope is None and not self.lines_up_all:
            return self.perform(arrays, control, buffers, level_of(None), count_elements(arrays), 0)
        cdef Call call = self.new_call(arrays, timeout, control, scope)
        call.buffers = buffers
        if not self.is_worth_starting(call):
            self.meter.count(call.level, call.fate_unstarted(), 0)
            raise call.refusal()
        if not self.needs_turn(call):
            return self.perform(arrays, call.control, buffers, call.level, call.elements, 0)
        try:
            if not self.take_free_turn(call):
                self.take_room(call)
                call.future = signal = _promise()
                if control is not None:
                    control.cancel_with(signal)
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
            try:
                shared_pool._hold(future)
                self.line_up(call)
            except BaseException:
                self.leave(call, False)
                future.cancel()
                raise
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
        fresh = RLock(), {}, {}
        with cython.critical_section(self, self.meter):  # several of its threads may come at once
            if self.lock is None or self.forks != forks:
                stale = self.lock, self.tracks, self.joinable  # freed later, since that may run any code
                self.lock, self.tracks, self.joinable = fresh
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

    cdef bint is_worth_starting(self, Call call) except -1:
        """For a call that has just arrived. A forecast may be wrong, so it is heeded only where that helps others.

        A scope's time may have gone in some other queue. The call's own timeout has only just begun.
        """
        if call.scope_stop() != SCOPE_GOES_ON:
            return False
        if call.deadline == FOREVER:
            return True
        cdef Nanos now = clock_now(), left = call.time_left(now)
        if left <= 0:
            return False
        if call.has_own_deadline() or left > self.forecast(call).least or not self.is_busy():
            return True
        call.is_retry = self.meter.take_retry(call.level, call.elements, now, left)
        call.is_shed = not call.is_retry
        return call.is_retry

    cdef bint is_busy(self) except -1:
        return self.meter.has_calls() or any([row["queued"] for row in shared_pool._priority_stats().values()])

    cdef inline bint needs_turn(self, Call call) noexcept:
        """A run that is not steady might keep its turn for ever, so only the user's choice gives it one."""
        return self.lines_up_all or (self.is_steady and call.deadline != FOREVER and not 0 < self.forecast(call).safe < BRIEF)

    cdef bint take_free_turn(self, Call call) except -1:
        with self.lock:
            call.track = self.track_for(call)
            if (not call.track.waiting and call.track.has_turn(call.is_submitted)) or self.is_nested():
                self.give_turn(call)
            return call.stage != OUTSIDE

    cdef bint is_nested(self) except -1:
        """Whether a run that has a turn makes this call, from a custom op or a signal's handler, and our turns may
        be waiting for that run."""
        cdef Call outer = enclosing.get()
        return outer is not None and outer.stage == RUNNING and (outer.line is self or not self.is_steady)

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
        call.set_alarm()
        future = call.future
        with self.lock:
            self.count_as_queued(call)  # here, so that no later call can pass one that stats() has shown
            self.enlist(call)
        future._when_lent(call.borrow)
        if call.is_submitted:
            self.watched(call, future)
        return self.fill_turns(call.track)

    cdef int promote(self, Call call, int rank) except -1:
        cdef Batch batch
        if rank <= call.rank or call.forks != forks:
            return 0
        with self.lock:
            if call.stage not in (WAITING, JOINED) or rank <= call.rank:
                return 0
            call.rank, batch = rank, call.batch
            if batch is None:
                self.withdraw(call)
                call.track = self.track_for(call)
                self.enlist(call)
        return self.fill_turns(call.track) if batch is None else self.pass_on_loans(batch)

    cdef int pass_on_loans(self, Batch batch) except -1:
        """Called after a member's rank has risen, and after the batch has got its task, so their order is no matter."""
        with self.lock:
            task, rank = batch.task, batch.rank()
        if task is not None:
            task._lend(rank + PRIORITY_LOW)
        return 0

    cdef object watched(self, Call call, future):
        future._stop_with(call.control.cancel)
        future._when_done(call)
        return future

    cdef object perform_call(self, Call call):
        cdef Nanos queued_at = self.end_wait(call)
        if call.is_submitted and not queued_at:  # it was cancelled as it started
            return None
        call.clear_alarm()
        if call.track is None:
            return self.perform(call.arrays, call.control, call.buffers, call.level, call.elements, queued_at)
        token = enclosing.set(call)
        try:
            return self.perform(call.arrays, call.control, call.buffers, call.level, call.elements, queued_at)
        finally:
            enclosing.reset(token)

    cdef inline object perform(self, list arrays, control, list buffers, int level, size_t elements, Nanos queued_at):
        results = self.meter.time_run(self.model, arrays, control, buffers, level, elements, queued_at)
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
            task = Context().run(_submit_at, batch.rank(), self._run_batch, batch)
        except RuntimeError:  # as for a task, but threads can still run their own calls
            for track in self.disband(batch) - {batch.track}:
                self.fill_turns(track)
            return 0
        with self.lock:
            batch.task = task
        return self.pass_on_loans(batch)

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
                    call.track = self.track_for(call)  # it may have been lent a priority meanwhile
                    self.meter.count_running(call.level, -1)
                    self.count_as_queued(call)
                    self.enlist(call)
                    call.track.waiting.move_to_end(call, last=False)
        return {batch.track} | {call.track for call in batch.members}


def _submit_at(int level, fn, batch):
    with scope(priority=PRIORITIES[level], name="a batch"):
        return batch_pool.submit(fn, batch)
