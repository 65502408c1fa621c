"""Runs a plan's steps in order on the calling thread, without the GIL.

A Program is immutable and shared. A Frame holds one run's values. No shape is stored anywhere: every step runs its
shape rule on every call, which costs tens of nanoseconds and makes a new shape free.
"""

cdef extern from "cpu/adopt.h":  # before numpy's own declarations
    object new_malloc_handler()
    object new_recycling_handler(
        void* (*)(void*, size_t) noexcept nogil, void* (*)(void*, size_t, size_t) noexcept nogil,
        void* (*)(void*, void*, size_t) noexcept nogil, void (*)(void*, void*, size_t) noexcept nogil,
    )
    void adopt_data(object array, object handler)

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport INFINITY
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset
from oarlock_api cimport oarlock_api, oarlock_import
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.types cimport clockid_t

from ...ops.base._kernel cimport *
from ...ops.base._rows cimport MAX_ROW_OPERANDS, RowKernel, Rows, run_on_slices
from ...threadpool.native._hooks cimport TRACE_STEP, Nanos, StopCheck, TraceHooks, swap_stop_check, trace_hooks_in
from ...threadpool.native._hooks cimport ScopeTerms
from ..memory._memory cimport *

import numpy as np

from ...ops.base._kernel import DTYPES
from ..errors import InputError

cnp.import_array()


cdef extern from "memory/admission.h" nogil:
    ctypedef struct Ticket:
        pass
    void admit(const oarlock_api*, Ticket*, double, int, StopCheck)
    void dismiss(const oarlock_api*, Ticket*)

cdef extern from * nogil:
    int __ATOMIC_RELAXED
    size_t __atomic_fetch_add(size_t*, size_t, int)
    size_t __atomic_load_n(size_t*, int)
    void __atomic_store_n(size_t*, size_t, int)
    bint __atomic_compare_exchange_n(size_t*, size_t*, size_t, bint, int, int)


cdef const oarlock_api* pool = oarlock_import()
cdef const TraceHooks* trace = trace_hooks_in(pool)

cpdef enum Action:
    COMPUTE  # run a kernel
    MOVE  # make the output another name for the input
    JUMP_UNLESS  # go to step `output` if the input is false
    JUMP  # go to step `output`

cdef enum Banding:  # how a step can compute a band of rows
    NEVER
    SLICED  # as a whole run on slices of its operands
    WINDOWED  # as a RowKernel

cdef enum:
    MAX_SCRATCH = 8  # blocks in one step; a reduction's tree of 2^40 elements takes 7


cdef struct Step:
    Action action
    Banding banding
    bint flushes  # denormals to zero
    void* kernel
    const char* name  # in a trace
    int* inputs  # slots; ~i is constant i
    int* dying  # slots that no later step reads
    int input_count, dying_count, output
    int result  # which of the run's results the output is, or -1
    bint grows  # that result is a cache, which later runs will make longer


cdef struct Slot:
    Tensor tensor
    void* block  # the arena block that holds the data, if one does


cdef struct Result:
    char* data  # null until it is written
    const Tensor* buffer  # the caller's, if the result may use it
    bint is_recycled


cdef struct Record:  # of one step in a profiled run; the fields are those of profile.py
    double seconds, moved_bytes, calls, results
    double band_rows  # if it ran in bands
    double loops, shared_seconds, chunk_seconds  # the loops large enough to share; their time; that of one chunk of each
    double chunks  # of all those loops
    double lanes, scratch_bytes  # the most that a call had
    double dims[2][MAX_RANK]


cdef struct Stop:  # what ends a run early
    double deadline  # on the monotonic clock
    size_t cancelled  # any thread may set it. It guards no data, so its accesses are relaxed


include "_rates.pxi"


cdef struct Frame:
    Ctx ctx
    Arena* arena
    Slot* slots
    Slot* constants
    Tensor** operands
    Result* results
    void* scratch[MAX_SCRATCH]
    int scratch_count, position
    size_t scratch_bytes  # of the step under way
    bint viewed  # the last kernel moved nothing
    Record* records  # for each step, if the run is profiled
    # The calling thread's own floating-point mode. It is put back before each shared loop, because a thread that the
    # pool starts inherits the mode of the one that starts it.
    uint64_t float_mode
    bint flushes  # the step under way flushes denormals to zero
    void* exception  # owned: what Python code raised
    bint interrupted  # the exception, such as KeyboardInterrupt, is raised as it is and not as the cause of our own
    const Stop* stop
    const ScopeTerms* scope  # or NULL
    double signals_due  # on the coarse clock; infinite on a thread that handles no signals
    double work  # the costs of its loops so far
    size_t threads  # the most cores that a step may use, or 0 for all
    int pool_lanes, fixed_lanes  # the latter, unless it is 0, is what every step plans for


cdef int out_of_memory(Ctx* ctx, size_t size) noexcept nogil:
    fail(ctx, "no memory for %zu bytes", size)
    ctx.status = NO_MEMORY
    return NO_MEMORY


cdef void* scratch(Ctx* ctx, size_t size) noexcept nogil:
    cdef Frame* frame = <Frame*>ctx.owner
    cdef void* block = arena_allocate(frame.arena, size) if frame.scratch_count < MAX_SCRATCH else NULL
    if block == NULL:
        out_of_memory(ctx, size)
    else:
        frame.scratch[frame.scratch_count] = block
        frame.scratch_count += 1
        frame.scratch_bytes += size
    return block


cdef inline size_t byte_size(const Tensor* t) noexcept nogil:
    return elements(t) * item_size(t.dtype)


cdef inline void hold(Slot* slot, void* block) noexcept nogil:
    if block:
        block_retain(block)
    if slot.block:
        block_release(slot.block)
    slot.block = block


cdef inline Slot* slot_of(const Frame* frame, int index) noexcept nogil:
    return &frame.slots[index] if index >= 0 else &frame.constants[~index]


cdef bint allocate_output(Frame* frame, const Step* step) noexcept nogil:
    cdef Slot* output = &frame.slots[step.output]
    if step.result >= 0:
        output.tensor.data = allocate_result(frame, &frame.results[step.result], &output.tensor, step.grows)
    else:
        output.block = output.tensor.data = <char*>arena_allocate(frame.arena, byte_size(&output.tensor))
    return output.tensor.data != NULL


cdef void discard_output(Frame* frame, const Step* step) noexcept nogil:
    hold(&frame.slots[step.output], NULL)
    if step.result >= 0:
        free_result(&frame.results[step.result])


cdef inline double read_clock(clockid_t clock) noexcept nogil:
    cdef timespec moment
    clock_gettime(clock, &moment)
    return moment.tv_sec + moment.tv_nsec * 1e-9


cdef inline double now() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC)


@cython.final
cdef class KeepingDenormals:
    """Gives a `with` block IEEE arithmetic, though a library that was built with -ffast-math has left the thread flushing."""

    cdef uint64_t outer_mode

    def __enter__(self):
        self.outer_mode = set_float_mode(False)

    def __exit__(self, *error):
        restore_float_mode(self.outer_mode)


cdef object error_class(int status):
    if status == CANCELLED:
        from concurrent.futures import CancelledError

        return CancelledError
    return {NO_MEMORY: MemoryError, TIMED_OUT: TimeoutError}.get(status, InputError)


cdef cnp.ndarray as_array(const Tensor* t, char* data):
    return cnp.PyArray_SimpleNewFromData(t.rank, <cnp.npy_intp*>t.dim, DTYPES[t.dtype].num, data)


include "_stopping.pxi"
include "_results.pxi"
include "_records.pxi"
include "_sharing.pxi"
include "_bands.pxi"
include "_python_steps.pxi"


@cython.final
cdef class Program:
    cdef object keep  # what the pointers below point into
    cdef list origins
    cdef const Simd* simd
    cdef Step* steps
    cdef Slot* constants
    cdef int* results
    cdef int* overwritable  # for each result, the input whose memory it may be given, or -1
    cdef int step_count, slot_count, input_count, result_count, most_operands
    cdef size_t threads
    cdef int lanes
    cdef size_t cache_bytes
    cdef Rate memory, work  # for each byte of input
    cdef bint is_bounded  # it has no loop and no Python, so its time follows from its size

    def __init__(self, plan, InstructionSet isa, size_t threads, int lanes=0, size_t cache_bytes=0):
        """`threads`, unless it is 0, is the most cores that a step uses.

        Profiles and tests may have a program of one thread cut up its steps as on another machine: one whose loops
        have `lanes` lanes, and whose cores each have `cache_bytes` of cache.
        """
        cdef Step* step
        self.cache_bytes = cache_bytes or isa.simd.cache_bytes()
        self.lanes = lanes if threads == 1 else 0
        self.threads = threads
        self.memory.scaled, self.work.scaled = 4 * RATE_SCALE, 16 * RATE_SCALE  # guesses, until a run ends
        self.is_bounded = not any(
            isinstance(planned.kernel, PythonStep) or (planned.action == JUMP and planned.output <= index)
            for index, planned in enumerate(plan.steps)
        )
        self.simd, self.slot_count, self.input_count = isa.simd, plan.slot_count, plan.input_count
        self.step_count, self.result_count = len(plan.steps), len(plan.results)
        self.steps = <Step*>allocate(self.step_count, sizeof(Step))
        self.constants = <Slot*>allocate(len(plan.constants), sizeof(Slot))
        self.origins = [planned.origin for planned in plan.steps]
        self.keep = [[planned.kernel for planned in plan.steps], plan.constants]
        self.results, self.overwritable = self.keep_slots(plan.results), self.keep_slots(plan.overwritable)
        for index, (dtype, dims, array) in enumerate(plan.constants):
            describe_operand(&self.constants[<int>index].tensor, dtype, dims)
            if array is not None:
                self.constants[<int>index].tensor.data = array_data(array)
        for index, planned in enumerate(plan.steps):
            step = &self.steps[<int>index]
            step.action, step.kernel, step.flushes = planned.action, <void*>planned.kernel, planned.flushes
            if len(planned.inputs) <= MAX_ROW_OPERANDS and planned.by_rows:
                step.banding = WINDOWED if isinstance(planned.kernel, RowKernel) else SLICED
            name = planned.origin.encode(errors="backslashreplace")
            self.keep.append(name)
            step.name = name
            step.output, step.result, step.grows = planned.output, planned.result, planned.grows
            step.inputs, step.input_count = self.keep_slots(planned.inputs), len(planned.inputs)
            step.dying, step.dying_count = self.keep_slots(planned.dying), len(planned.dying)
            self.most_operands = max(self.most_operands, step.input_count)

    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.constants)

    cdef int* keep_slots(self, slots) except NULL:
        self.keep.append(np.array(slots, np.intc))
        return <int*>array_data(self.keep[-1])

    def run(self, list inputs, double[:, ::1] records=None, RunControl control=None, list buffers=None):
        """Run on contiguous, aligned arrays of the planned dtypes. Adds to each step's Record, if given.

        `buffers` has a contiguous array or None for each result. One that has been filled is returned as that result.
        """
        cdef Tensor* lent = NULL
        cdef Frame frame
        cdef int i
        cdef cnp.ndarray array
        if len(inputs) != self.input_count or (records is not None and records.nbytes != self.step_count * sizeof(Record)):
            raise ValueError("the arguments don't fit this program")
        if buffers is not None and len(buffers) != self.result_count:
            raise ValueError("the buffers don't fit this program")
        cdef size_t tables = self.most_operands * sizeof(Tensor*) + self.result_count * sizeof(Result)
        frame.slots = <Slot*>allocate(1, self.slot_count * sizeof(Slot) + tables)
        frame.constants = self.constants
        frame.operands = <Tensor**>(frame.slots + self.slot_count)
        frame.results = <Result*>(frame.operands + self.most_operands)
        frame.records = <Record*>&records[0, 0] if records is not None and self.step_count else NULL
        frame.stop, frame.threads = &NEVER_STOP if control is None else &control.stop, self.threads
        frame.signals_due = 0 if is_main_thread() else INFINITY
        try:
            for i in range(self.input_count):
                array = inputs[i]
                describe_operand(&frame.slots[i].tensor, array.dtype, (<object>array).shape)
                frame.slots[i].tensor.data = array_data(array)
            if buffers is not None:
                lent = borrow(&frame, buffers, self.input_count, self.overwritable)
            if (scope := current_scope()) is None:
                frame.scope = NULL
                with nogil:
                    self.execute(&frame)
            else:
                execute_in_scope(self, &frame, scope)
            cause = None
            if frame.exception:
                cause = <object>frame.exception
                Py_DECREF(cause)
                if frame.interrupted:
                    raise cause
            if frame.ctx.status != OK:
                where = self.origins[frame.position] if frame.position < self.step_count else "the outputs"
                raise error_class(frame.ctx.status)(f"{where}: {frame.ctx.message.decode(errors='replace')}") from cause
            outputs = []
            for i in range(self.result_count):
                buffer = None if buffers is None else buffers[i]
                outputs.append(hand_over(&frame.results[i], &slot_of(&frame, self.results[i]).tensor, buffer))
            return outputs
        finally:
            for i in range(self.result_count):
                free_result(&frame.results[i])
            PyMem_Free(lent)
            PyMem_Free(frame.slots)

    cdef void execute(self, Frame* frame) noexcept nogil:
        """Takes a permit and an arena, and runs the steps. A run that needs much memory first waits to be admitted."""
        cdef Ctx* ctx = &frame.ctx
        ctx.simd, ctx.lanes, ctx.owner, ctx.status = self.simd, self.lanes or pool.num_lanes(), frame, OK
        ctx.scratch, ctx.parallel_for, ctx.derive = scratch, parallel_for, NULL
        frame.pool_lanes, frame.fixed_lanes = pool.num_lanes(), self.lanes
        frame.scratch_count = frame.position = 0
        frame.exception, frame.interrupted = NULL, False
        cdef size_t input_bytes = 1, needed
        cdef int i
        for i in range(self.input_count):
            input_bytes += byte_size(&frame.slots[i].tensor)
        cdef bint large = forecast(&self.memory, input_bytes) >= LARGE_RUN
        cdef Ticket ticket
        if large and self.is_bounded:
            admit(pool, &ticket, forecast(&self.work, input_bytes), ctx.lanes, StopCheck(should_stop, frame, frame.scope))
        cdef StopCheck outer = swap_stop_check(pool, StopCheck(should_stop, frame, frame.scope))
        pool.enter()
        frame.arena, frame.work = arena_take(large), 0
        if frame.arena == NULL:
            out_of_memory(ctx, 0)
        else:
            if self.run_steps(frame) == OK:
                self.collect(frame)
            needed = arena_return(frame.arena)
            if ctx.status == OK and (large or needed >= LARGE_RUN):
                learn(&self.memory, input_bytes, needed)
                learn(&self.work, input_bytes, frame.work)
        if large and self.is_bounded:
            dismiss(pool, &ticket)  # first, so that the next run is in line for the permit by the time that it is free
        pool.leave()
        swap_stop_check(pool, outer)

    cdef int run_steps(self, Frame* frame) noexcept nogil:
        cdef const Step* step
        cdef Slot* source
        cdef int i, s, following, done
        cdef double start = 0
        cdef Nanos traced
        while frame.position < self.step_count:
            step, following, done = &self.steps[frame.position], frame.position + 1, 1
            pool.checkpoint()
            if check_stop_and_signals(frame) != OK:
                break
            if frame.records:
                start = now()
            if step.action == COMPUTE:
                traced = trace.begin()
                done = self.compute(frame, step)
                following = frame.position + done
                arena_settle(frame.arena)
                if traced:
                    trace.end(traced, TRACE_STEP, step.name)
            elif step.action == JUMP:
                following = step.output
            else:
                source = slot_of(frame, step.inputs[0])
                if step.action == MOVE:
                    frame.slots[step.output].tensor = source.tensor
                    hold(&frame.slots[step.output], source.block)
                elif elements(&source.tensor) != 1:
                    refuse(&frame.ctx, "a condition must have one element", &source.tensor)
                elif not source.tensor.data[0]:
                    following = step.output
            if frame.ctx.status != OK:
                break
            for s in range(done):
                for i in range(step[s].dying_count):
                    hold(&frame.slots[step[s].dying[i]], NULL)
            if frame.records and done == 1:
                record_step(frame, step, now() - start)
            frame.position = following
        return frame.ctx.status

    cdef int compute(self, Frame* frame, const Step* step) noexcept nogil:
        """Runs a step's shape rule and kernel. Returns how many steps are done: several, if they ran in bands."""
        cdef Ctx* ctx = &frame.ctx
        cdef Slot* output = &frame.slots[step.output]
        cdef Tensor* y = &output.tensor
        cdef int i
        for i in range(step.input_count):
            frame.operands[i] = &slot_of(frame, step.inputs[i]).tensor
        frame.scratch_bytes = 0
        cdef int outcome = (<Kernel>step.kernel).shape(ctx, frame.operands, step.input_count, y)
        if ctx.status != OK or check_limits(ctx, y) != OK:
            return 1
        frame.viewed = outcome == VIEW
        if frame.viewed:
            hold(output, slot_of(frame, step.inputs[0]).block)
            return 1
        ctx.lanes = lanes_for(frame, byte_size(y))
        if step.banding and overflows_cache(y, self.cache_bytes, 1):
            i = run_in_bands(frame, step, self.step_count - frame.position, self.cache_bytes)
            if i or ctx.status != OK:
                return max(i, 1)
        cdef size_t size = byte_size(y)
        if step.result < 0 and outcome == APPENDED:
            self.extend_input(frame, step, output)
        elif step.result >= 0 or not ((<Kernel>step.kernel).in_place and self.reuse_input(frame, step, output)):
            allocate_output(frame, step)
        if y.data == NULL:
            out_of_memory(ctx, size)
        elif size:
            frame.flushes, frame.float_mode = step.flushes, set_float_mode(step.flushes)
            (<Kernel>step.kernel).run(ctx, frame.operands, step.input_count, y)
            restore_float_mode(frame.float_mode)
        while frame.scratch_count:
            frame.scratch_count -= 1
            block_release(frame.scratch[frame.scratch_count])
        return 1

    cdef void extend_input(self, Frame* frame, const Step* step, Slot* output) noexcept nogil:
        """Let the output begin with the first input's own memory, or else leave room for that the next time."""
        cdef Slot* head = slot_of(frame, step.inputs[0])
        cdef size_t kept = byte_size(&head.tensor), size = byte_size(&output.tensor)
        if head.block and block_extend(head.block, head.tensor.data + kept, size - kept):
            output.tensor.data = head.tensor.data
            hold(output, head.block)
            return
        output.block = output.tensor.data = <char*>arena_allocate(frame.arena, 2 * size)
        if output.block:
            block_set_used(output.block, size)

    cdef bint reuse_input(self, Frame* frame, const Step* step, Slot* output) noexcept nogil:
        """Give the output the memory of an input of its own size that nothing else will read."""
        cdef Slot* dying
        cdef int i
        for i in range(step.dying_count):
            dying = &frame.slots[step.dying[i]]
            if dying.block and not block_is_shared(dying.block) and dying.tensor.dtype == output.tensor.dtype:
                if elements(&dying.tensor) == elements(&output.tensor):
                    output.tensor.data = dying.tensor.data
                    hold(output, dying.block)
                    return True
        return False

    cdef void collect(self, Frame* frame) noexcept nogil:
        """Copy the results that no step wrote in place: views, inputs, constants and repeats."""
        cdef const Tensor* result
        cdef int i
        for i in range(self.result_count):
            if frame.results[i].data == NULL:
                result = &slot_of(frame, self.results[i]).tensor
                if allocate_result(frame, &frame.results[i], result, False) == NULL:
                    out_of_memory(&frame.ctx, byte_size(result))
                    return
                memcpy(frame.results[i].data, result.data, byte_size(result))


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* zeros = PyMem_Calloc(count, size)
    if zeros == NULL:
        raise MemoryError
    return zeros
