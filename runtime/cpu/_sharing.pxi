# How a kernel's loop is shared between cores.

cdef enum:
    # In vector operations, which take about 0.3 ns on a Zen 4 core. Below SHARED_COST, fetching the other cores' cache
    # lines takes longer than their help saves.
    SHARED_COST = 8000
    CHUNK_COST = 2000
    SLICE_COST = 1 << 26  # for each core, between looks at whether the run is to stop: about 20 ms


cdef struct Loop:
    RangeFn body
    void* job
    bint flushes
    size_t first, items, grain  # of the slice under way
    size_t taken  # items, so far, by take_ranges


cdef void run_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Loop* loop = <Loop*>arg
    cdef uint64_t mode = set_float_mode(loop.flushes)
    loop.body(loop.job, lane, loop.first + start, loop.first + stop)
    restore_float_mode(mode)


cdef void take_ranges(void* arg, int lane, size_t unused_start, size_t unused_stop) noexcept nogil:
    """Limits a loop to n threads: the pool is given n dummy items, and whoever runs one takes the real items here."""
    cdef Loop* loop = <Loop*>arg
    cdef size_t start = __atomic_fetch_add(&loop.taken, loop.grain, __ATOMIC_RELAXED)  # the pool's join orders the rest
    while start < loop.items:
        run_range(loop, lane, start, min(start + loop.grain, loop.items))
        start = __atomic_fetch_add(&loop.taken, loop.grain, __ATOMIC_RELAXED)


cdef void parallel_for(Ctx* ctx, RangeFn body, void* job, size_t items, size_t cost, size_t unit) noexcept nogil:
    """A kernel's `ctx.parallel_for`. A long loop runs in slices, between which the run may be stopped."""
    cdef Frame* frame = <Frame*>ctx.owner
    if ctx.status != OK:
        return
    frame.work += items * cost
    if items <= unit or items * cost < SHARED_COST:
        body(job, 0, 0, items)
        return
    cdef size_t grain = ceil_div(ceil_div(CHUNK_COST, cost), unit) * unit, first = 0, each = items
    cdef Pieces pieces = Pieces(body, job, frame, 0, 0)
    if needs_pieces(frame, items, cost) and body != run_bands:  # each band looks for itself
        body, job, pieces.each = run_pieces, &pieces, ceil_div(PIECE_COST, grain * cost) * grain
    cdef double start = now() if frame.records else 0
    cdef Loop loop
    if <double>items * cost > SLICE_COST:  # a slice has several chunks for each core, so that they end together
        each = max(SLICE_COST // (grain * cost), 8) * grain * ctx.lanes
    restore_float_mode(frame.float_mode)
    while first < items and (first == 0 or check_stop_and_signals(frame) == OK):
        loop = Loop(body, job, frame.flushes, first, min(each, items - first), grain, 0)
        share(frame, &loop, unit)
        first += each
    set_float_mode(frame.flushes)
    end_pieces(frame, &pieces)
    if frame.records:
        record_loop(&frame.records[frame.position], now() - start, ceil_div(items, grain))


cdef void share(Frame* frame, Loop* loop, size_t unit) noexcept nogil:
    if frame.threads == 1:
        run_range(loop, 0, 0, loop.items)
    elif 0 < frame.threads < <size_t>frame.ctx.lanes:
        loop.grain = max(loop.grain, loop.items // (frame.threads * 8) // unit * unit)
        pool.parallel_for(frame.threads, 1, take_ranges, loop)
    else:
        pool.parallel_for(loop.items, loop.grain, run_range, loop)
