# How a kernel's loop is shared between cores.

from ...threadpool.native._hooks cimport likely_lanes

cdef enum:
    # In vector operations, which take about 0.3 ns on a Zen 4 core. Below SHARED_COST, fetching the other cores' cache
    # lines takes longer than their help saves.
    SHARED_COST = 8000
    CHUNK_COST = 2000
    SLICE_COST = 1 << 26  # for each core, between looks at whether the run is to stop: about 20 ms
    LANE_BYTES = 1 << 20  # of a step's output, for each lane that it keeps however busy the cores are
    SHARE_CHUNKS = 8
    NEIGHBOURS = 8  # the most shares that a lane helps with, once its own is done


cdef struct LaneShare:  # of a loop that has fewer lanes than the pool
    size_t unclaimed  # the chunks [low half, high half). The pool's join orders their data, so accesses are relaxed
    char rest_of_line[56]


cdef struct Loop:
    RangeFn body
    void* job
    bint flushes
    size_t first, items, grain  # of the slice under way
    LaneShare* shares
    size_t lanes, begun  # shares in all, and those that a thread has come for


cdef inline int usable_lanes(const Frame* frame) noexcept nogil:
    """Were the machine idle."""
    return min(frame.threads, <size_t>frame.pool_lanes) if frame.threads else frame.pool_lanes


cdef inline int expected_lanes(const Frame* frame) noexcept nogil:
    """The cores that the run would get for a loop now."""
    return frame.fixed_lanes or min(likely_lanes(pool), usable_lanes(frame))


cdef inline int lanes_for(const Frame* frame, size_t output_bytes) noexcept nogil:
    """The lanes that a step cuts its work and its scratch for.

    Twice those expected leaves room for cores that come free meanwhile. A large step lasts long enough for any number
    to do so, and more lanes add little to its memory.
    """
    cdef size_t usable = usable_lanes(frame)
    if frame.fixed_lanes or usable <= 2:
        return frame.fixed_lanes or usable
    return min(max(2 * <size_t>likely_lanes(pool), output_bytes // LANE_BYTES), usable)


cdef void run_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Loop* loop = <Loop*>arg
    cdef uint64_t mode = set_float_mode(loop.flushes)
    loop.body(loop.job, lane, loop.first + start, loop.first + stop)
    restore_float_mode(mode)


cdef void drain_share(Loop* loop, size_t index, size_t lane) noexcept nogil:
    """A lane's own share goes from the front and another's from the back, so that each lane's items are adjacent."""
    cdef size_t* unclaimed = &loop.shares[index].unclaimed
    cdef size_t left = __atomic_load_n(unclaimed, __ATOMIC_RELAXED), chunk, rest
    while <uint32_t>left < left >> 32:
        chunk = <uint32_t>left if index == lane else (left >> 32) - 1
        rest = left + 1 if index == lane else left - (<size_t>1 << 32)
        if __atomic_compare_exchange_n(unclaimed, &left, rest, False, __ATOMIC_RELAXED, __ATOMIC_RELAXED):
            run_range(loop, lane, chunk * loop.grain, min((chunk + 1) * loop.grain, loop.items))
            left = rest


cdef void run_shares(void* arg, int unused_lane, size_t start, size_t stop) noexcept nogil:
    """The pool's items are the loop's lanes, so that no more threads than those are ever inside it."""
    cdef Loop* loop = <Loop*>arg
    cdef size_t lane, step
    for lane in range(start, stop):
        __atomic_fetch_add(&loop.begun, 1, __ATOMIC_RELAXED)
        drain_share(loop, lane, lane)
    # Until every share has begun, the thread goes back to the pool, which may want its core or have found another.
    if __atomic_load_n(&loop.begun, __ATOMIC_RELAXED) == loop.lanes:
        for step in range(1, min(loop.lanes, NEIGHBOURS + 1)):
            drain_share(loop, (start + step) % loop.lanes, start)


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
    restore_float_mode(frame.float_mode)
    while first < items and (first == 0 or check_stop_and_signals(frame) == OK):
        if <double>items * cost > SLICE_COST:  # a slice has several chunks for each core, so that they end together
            each = max(SLICE_COST // (grain * cost), 8) * grain * min(expected_lanes(frame), ctx.lanes)
        loop = Loop(body, job, frame.flushes, first, min(each, items - first), grain, NULL, 0, 0)
        share(frame, &loop, unit)
        first += each
    set_float_mode(frame.flushes)
    end_pieces(frame, &pieces)
    if frame.records:
        record_loop(&frame.records[frame.position], now() - start, ceil_div(items, grain))


cdef void share(Frame* frame, Loop* loop, size_t unit) noexcept nogil:
    if frame.threads == 1:
        run_range(loop, 0, 0, loop.items)
    elif frame.ctx.lanes < frame.pool_lanes:
        share_between_few(frame, loop, unit)
    else:
        pool.parallel_for(loop.items, loop.grain, run_range, loop)


cdef void share_between_few(Frame* frame, Loop* loop, size_t unit) noexcept nogil:
    loop.grain = max(loop.grain, loop.items // (frame.ctx.lanes * SHARE_CHUNKS) // unit * unit)
    cdef size_t chunks = ceil_div(loop.items, loop.grain), lane
    loop.lanes = min(chunks, <size_t>frame.ctx.lanes)
    loop.shares = <LaneShare*>arena_allocate(frame.arena, loop.lanes * sizeof(LaneShare))
    if loop.shares == NULL:
        run_range(loop, 0, 0, loop.items)
        return
    for lane in range(loop.lanes):
        loop.shares[lane].unclaimed = ((lane + 1) * chunks // loop.lanes) << 32 | lane * chunks // loop.lanes
    pool.parallel_for(loop.lanes, 1, run_shares, loop)
    block_release(loop.shares)
