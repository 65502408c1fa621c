# Runs a chain of steps on large images a band of rows at a time, so that what passes between them stays in the cache.
#
# Each lane has a few rows of every image inside the chain, and keeps those that its next band reads again. Where a
# lane starts, it computes rows that its neighbour computes too, so a chain is used only where that is little work.

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    pthread_t pthread_self()

cdef enum:
    MAX_STAGES = 12
    LARGE_PERCENT = 50  # of all the lanes' caches: an image that is not worth writing out whole
    BAND_PERCENT = 75  # of one cache: the most that a band's rows and weights take
    LANE_PERCENT = 400  # of one cache: the most that a lane's rows take, since a band is fitted only in the middle
    CHUNKS = 16  # for each lane
    WASTE_PERCENT = 6  # the most work that may be done twice


cdef struct Stage:
    const Step* step
    Tensor* y
    Tensor* x[MAX_ROW_OPERANDS]
    int maker[MAX_ROW_OPERANDS]  # the stage whose output each operand is, or -1
    int64_t unit, capacity  # in rows
    size_t row_bytes, weight_bytes
    size_t offset  # of its rows in a lane's memory


cdef struct Chain:
    Frame* frame
    Stage stages[MAX_STAGES]
    int count
    int cores  # that it is expected to get
    pthread_t caller  # the run's own thread
    int64_t height  # of a band of the last stage
    char* memory
    size_t lane_bytes, scratch_offset


cdef struct Lane:  # at the start of the lane's memory
    Ctx ctx
    const Chain* chain
    int64_t image
    Rows held[MAX_STAGES]
    size_t scratch_used
    double work
    double seconds[MAX_STAGES]


cdef inline size_t whole_lines(size_t size) noexcept nogil:
    return ceil_div(size, 128) * 128


cdef inline Lane* lane_of(const Chain* chain, int index) noexcept nogil:
    return <Lane*>(chain.memory + index * chain.lane_bytes)


cdef bint add_stage(Chain* chain, const Step* step) noexcept nogil:
    """Works out the step's shape ahead of its turn. A failure is left for it to report then."""
    cdef Stage* stage = &chain.stages[chain.count]
    cdef Ctx* ctx = &chain.frame.ctx
    cdef int i, earlier
    cdef bint windowed = step.banding == WINDOWED
    stage.step, stage.y = step, &chain.frame.slots[step.output].tensor
    for i in range(step.input_count):
        stage.x[i], stage.maker[i] = &slot_of(chain.frame, step.inputs[i]).tensor, -1
        for earlier in range(chain.count):
            if step.inputs[i] == chain.stages[earlier].step.output:
                stage.maker[i] = earlier
    if (<Kernel>step.kernel).shape(ctx, stage.x, step.input_count, stage.y) != OK or check_limits(ctx, stage.y) != OK:
        ctx.status = OK
        return False
    if not elements(stage.y) or stage.y.dim[0] != chain.stages[0].y.dim[0]:
        return False
    if windowed and (<RowKernel>step.kernel).planar and stage.maker[0] >= 0:
        return False
    for i in range(windowed, step.input_count):
        if stage.maker[i] >= 0 and stage.x[i].dim[1] != stage.y.dim[1]:
            return False
    stage.unit = max((<RowKernel>step.kernel).row_unit, 1) if windowed else 1
    stage.weight_bytes = (<RowKernel>step.kernel).weight_bytes if windowed else 0
    stage.row_bytes = volume(stage.y, 2, 4) * item_size(stage.y.dtype)
    chain.count += 1
    return True


cdef void find_rows(const Chain* chain, Rows band, const Rows* held, Rows* needed, Rows* missing) noexcept nogil:
    """For each stage, the rows that the band needs, and the end of those that is not `held`, if given."""
    cdef const Stage* stage
    cdef Rows rows
    cdef int s, i, maker
    for s in range(chain.count):
        needed[s] = Rows(MAX_DIM, 0)
    needed[chain.count - 1] = band
    for s in reversed(range(chain.count)):
        stage = &chain.stages[s]
        if needed[s].first >= needed[s].stop:
            needed[s] = missing[s] = Rows(0, 0)
            continue
        if stage.unit > 1:
            needed[s].first -= needed[s].first % stage.unit
            needed[s].stop = min(<int64_t>ceil_div(needed[s].stop, stage.unit) * stage.unit, stage.y.dim[1])
        missing[s] = needed[s]
        if held and held[s].first <= needed[s].first < held[s].stop:
            missing[s].first = min(held[s].stop, needed[s].stop)
        for i in range(stage.step.input_count if missing[s].first < missing[s].stop else 0):
            maker, rows = stage.maker[i], missing[s]
            if maker >= 0 and i == 0 and stage.step.banding == WINDOWED:
                rows = (<RowKernel>stage.step.kernel).source_rows(<Tensor**>stage.x, stage.y, rows)
                rows = Rows(max(rows.first, 0), min(rows.stop, stage.x[0].dim[1]))
            if maker >= 0 and rows.first < rows.stop:
                needed[maker] = Rows(min(needed[maker].first, rows.first), max(needed[maker].stop, rows.stop))


cdef Rows band_at(const Chain* chain, int64_t first, int64_t height) noexcept nogil:
    return Rows(first, min(first + height, chain.stages[chain.count - 1].y.dim[1]))


cdef inline double row_cost(const Stage* stage) noexcept nogil:
    """In vector operations."""
    return <double>stage.y.dim[2] * (stage.weight_bytes // sizeof(float) + 8 * stage.y.dim[3]) / MAX_VLEN


cdef double chain_cost(const Chain* chain) noexcept nogil:
    cdef double cost = 0
    cdef int s
    for s in range(chain.count):
        cost += row_cost(&chain.stages[s]) * volume(chain.stages[s].y, 0, 2)
    return cost


cdef bint fit_band(Chain* chain, size_t cache) noexcept nogil:
    """Finds the tallest band that fits the cache beside the weights. False if none does, or too much would be wasted."""
    cdef const Stage* last = &chain.stages[chain.count - 1]
    cdef const Stage* stage
    cdef Rows[MAX_STAGES] needed, missing
    cdef Rows band
    cdef int64_t height = last.unit, rows, total = last.y.dim[1]
    cdef size_t size
    cdef double wasted = 0
    cdef int s
    chain.height = 0
    while height <= total:
        band, size = band_at(chain, (total - height) // 2 // last.unit * last.unit, height), 0
        find_rows(chain, band, NULL, needed, missing)
        for s in range(chain.count):
            stage, rows = &chain.stages[s], needed[s].stop - needed[s].first
            size += stage.weight_bytes + rows * stage.row_bytes
            if not chain.height:
                wasted += row_cost(stage) * max(rows - <double>height * stage.y.dim[1] / total, 0)
        if size > cache * BAND_PERCENT // 100:
            break
        chain.height, height = height, 2 * height
    return chain.height > 0 and 100 * 2 * (chain.cores - 1) * wasted <= WASTE_PERCENT * chain_cost(chain)


cdef bint find_chain(Chain* chain, const Step* steps, int available, size_t cache) noexcept nogil:
    """Of the chains that begin here and leave one output, takes that whose output is least beside what it saves."""
    cdef unsigned int alive = 0
    cdef double saved = 0, ratio, best_ratio = INFINITY
    cdef const Step* step
    cdef int s, i, best = 0
    cdef int64_t best_height = 0
    chain.count = 0
    while chain.count < min(available, MAX_STAGES) and steps[chain.count].banding:
        step = &steps[chain.count]
        if not add_stage(chain, step):
            break
        for i in range(step.dying_count):
            for s in range(chain.count):
                if step.dying[i] == steps[s].output:
                    alive &= ~(1u << s)
        if not alive and saved:
            ratio = byte_size(chain.stages[chain.count - 1].y) / saved
            if ratio < best_ratio and fit_band(chain, cache):
                best, best_ratio, best_height = chain.count, ratio, chain.height
        alive |= 1u << (chain.count - 1)
        if not overflows_cache(chain.stages[chain.count - 1].y, cache, chain.cores):
            if alive == 1u << (chain.count - 1):
                break
        else:
            saved += byte_size(chain.stages[chain.count - 1].y)
    chain.count, chain.height = best, best_height
    return best > 0


cdef inline bint overflows_cache(const Tensor* t, size_t cache, int cores) noexcept nogil:
    return byte_size(t) * 100 > cache * cores * LARGE_PERCENT


cdef bint lay_out_lanes(Chain* chain, size_t cache) noexcept nogil:
    """Makes room for a band that starts anywhere. False if some band needs far more than the middle one."""
    cdef const Stage* last = &chain.stages[chain.count - 1]
    cdef Rows[MAX_STAGES] needed, missing
    # A thin image has millions of rows, so one band that is a little taller stands for several starts.
    cdef int64_t first = 0, stride = max(chain.height // last.unit // 16, 1) * last.unit
    cdef int s
    for s in range(chain.count):
        chain.stages[s].capacity = 0
    while first < last.y.dim[1]:
        if check_stop_and_signals(chain.frame) != OK:
            return False
        find_rows(chain, band_at(chain, first, chain.height + stride - last.unit), NULL, needed, missing)
        for s in range(chain.count):
            chain.stages[s].capacity = max(chain.stages[s].capacity, needed[s].stop - needed[s].first)
        first += stride
    chain.scratch_offset = whole_lines(sizeof(Lane))
    for s in range(chain.count - 1):
        chain.stages[s].offset = chain.scratch_offset
        chain.scratch_offset += whole_lines(chain.stages[s].capacity * chain.stages[s].row_bytes)
    chain.lane_bytes = chain.scratch_offset + chain.frame.ctx.simd.cache_bytes() // 2
    return chain.scratch_offset - whole_lines(sizeof(Lane)) <= cache * LANE_PERCENT // 100


cdef void* scratch_in_lane(Ctx* ctx, size_t size) noexcept nogil:
    cdef Lane* lane = <Lane*>ctx
    if size > lane.chain.lane_bytes - lane.scratch_used:
        out_of_memory(ctx, size)
        return NULL
    lane.scratch_used += whole_lines(size)
    return <char*>lane + lane.scratch_used - whole_lines(size)


cdef void loop_in_lane(Ctx* ctx, RangeFn body, void* job, size_t items, size_t cost, size_t unit) noexcept nogil:
    (<Lane*>ctx).work += items * cost
    body(job, 0, 0, items)


cdef Tensor image_in_lane(const Lane* lane, const Tensor* whole, int maker) noexcept nogil:
    """One image of the batch. If a stage makes it, its data points to where row 0 would be."""
    cdef Tensor image = whole[0]
    cdef const Stage* stage
    if maker >= 0:
        stage = &lane.chain.stages[maker]
        image.data, image.dim[0] = <char*>lane + stage.offset - lane.held[maker].first * stage.row_bytes, 1
    elif image.data and image.rank == 4 and image.dim[0] > 1:
        image.data += lane.image * volume(whole, 1, 4) * item_size(image.dtype)
        image.dim[0] = 1
    return image


cdef void make_room(Lane* lane, int s, Rows needed, Rows missing) noexcept nogil:
    cdef const Stage* stage = &lane.chain.stages[s]
    cdef char* rows = <char*>lane + stage.offset
    cdef Rows* held = &lane.held[s]
    if missing.first == needed.first or needed.stop - held.first > stage.capacity:
        memmove(rows, rows + (needed.first - held.first) * stage.row_bytes, (missing.first - needed.first) * stage.row_bytes)
        held.first = needed.first
    held.stop = needed.stop


cdef void run_band(Lane* lane, Rows band) noexcept nogil:
    cdef const Chain* chain = lane.chain
    cdef const Stage* stage
    cdef Rows[MAX_STAGES] needed, missing
    cdef Tensor[MAX_ROW_OPERANDS] images
    cdef Tensor* x[MAX_ROW_OPERANDS]
    cdef Tensor y
    cdef double start = 0
    cdef int s, i
    find_rows(chain, band, lane.held, needed, missing)
    for s in range(chain.count):
        stage = &chain.stages[s]
        if missing[s].first == missing[s].stop or lane.ctx.status != OK:
            continue
        if chain.frame.records:
            start = now()
        if s < chain.count - 1:
            make_room(lane, s, needed[s], missing[s])
        for i in range(stage.step.input_count):
            images[i], x[i] = image_in_lane(lane, stage.x[i], stage.maker[i]), &images[i]
        y, lane.scratch_used = image_in_lane(lane, stage.y, s if s < chain.count - 1 else -1), chain.scratch_offset
        set_float_mode(stage.step.flushes)
        if stage.step.banding == WINDOWED:
            (<RowKernel>stage.step.kernel).run_rows(&lane.ctx, x, stage.step.input_count, &y, missing[s])
        else:
            run_on_slices(<Kernel>stage.step.kernel, &lane.ctx, x, stage.step.input_count, &y, missing[s])
        if chain.frame.records:
            lane.seconds[s] += now() - start


cdef void run_bands(void* arg, int index, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (image, unit of the last stage's rows)."""
    cdef const Chain* chain = <Chain*>arg
    cdef const Stage* last = &chain.stages[chain.count - 1]
    cdef Lane* lane = lane_of(chain, index)
    cdef size_t units = ceil_div(last.y.dim[1], last.unit), taken
    while start < stop and lane.ctx.status == OK and check_stop(&lane.ctx, chain.frame) == OK:
        if lane.image != start // units:
            lane.image = start // units
            memset(lane.held, 0, sizeof(lane.held))
        taken = min(stop - start, units - start % units, <size_t>(chain.height // last.unit))
        run_band(lane, band_at(chain, start % units * last.unit, taken * last.unit))
        start += taken
        if pthread_self() == chain.caller:  # a chain may outlast a time slice
            restore_float_mode(chain.frame.float_mode)
            pool.checkpoint()


cdef bint run_chain(Chain* chain) noexcept nogil:
    """Fills the last stage's output. False if a kernel wanted more scratch than a lane has, or the run was stopped."""
    cdef Frame* frame = chain.frame
    cdef const Stage* last = &chain.stages[chain.count - 1]
    cdef Lane* lane
    cdef int index
    for index in range(frame.ctx.lanes):
        lane = lane_of(chain, index)
        memset(lane, 0, sizeof(Lane))
        lane.chain, lane.ctx.simd, lane.ctx.lanes = chain, frame.ctx.simd, 1
        lane.ctx.scratch, lane.ctx.parallel_for = scratch_in_lane, loop_in_lane
    cdef size_t items = last.y.dim[0] * ceil_div(last.y.dim[1], last.unit)
    cdef size_t grain = max(min(<size_t>(chain.height // last.unit), items // (CHUNKS * frame.ctx.lanes)), 1)
    cdef double work = frame.work
    frame.flushes, frame.float_mode = False, set_float_mode(False)
    parallel_for(&frame.ctx, run_bands, chain, items, max(<size_t>(chain_cost(chain) / items), SHARED_COST), grain)
    restore_float_mode(frame.float_mode)
    frame.work = work
    cdef bint done = frame.ctx.status == OK
    for index in range(frame.ctx.lanes):
        frame.work += lane_of(chain, index).work
        done &= lane_of(chain, index).ctx.status == OK
    return done


cdef void record_chain(const Chain* chain, double seconds, Record before) noexcept nogil:
    """Shares the chain's time, and its loop's, between its steps. `before` is what the first had until now."""
    cdef Record* records = &chain.frame.records[chain.frame.position]
    cdef double shared = records.shared_seconds - before.shared_seconds
    cdef double chunk = records.chunk_seconds - before.chunk_seconds
    records.shared_seconds, records.chunk_seconds = before.shared_seconds, before.chunk_seconds
    record_scratch(records, chain.frame.ctx.lanes, chain.lane_bytes * chain.frame.ctx.lanes)
    cdef double total = 1e-12, share
    cdef double[MAX_STAGES] spent
    cdef int s, index
    for s in range(chain.count):
        spent[s] = 0
        for index in range(chain.frame.ctx.lanes):
            spent[s] += lane_of(chain, index).seconds[s]
        total += spent[s]
    for s in range(chain.count):
        share = spent[s] / total
        records[s].shared_seconds += shared * share
        records[s].chunk_seconds += chunk * share
        records[s].seconds += seconds * share
        records[s].band_rows = chain.height
        record_sizes(&records[s], <Tensor**>chain.stages[s].x, chain.stages[s].step.input_count, chain.stages[s].y, True)


cdef int run_in_bands(Frame* frame, const Step* steps, int available, size_t cache) noexcept nogil:
    """Runs the chain that begins with steps[0], and returns its length; or 0, with nothing changed but for a stop."""
    cdef Chain chain
    cdef double start = now() if frame.records else 0
    cdef Record before
    memset(&before, 0, sizeof(before))
    if frame.records:
        before = frame.records[frame.position]
    chain.frame, chain.cores, chain.caller = frame, expected_lanes(frame), pthread_self()
    if not overflows_cache(&frame.slots[steps.output].tensor, cache, chain.cores):
        return 0
    if not find_chain(&chain, steps, available, cache) or not lay_out_lanes(&chain, cache):
        return 0
    cdef const Step* last = &steps[chain.count - 1]
    chain.memory = <char*>arena_allocate(frame.arena, chain.lane_bytes * frame.ctx.lanes)
    if chain.memory == NULL:
        return 0
    cdef bint done = allocate_output(frame, last) and run_chain(&chain)
    if not done:
        discard_output(frame, last)
        check_stop_and_signals(frame)
    elif frame.records:
        record_chain(&chain, now() - start, before)
    block_release(chain.memory)
    return chain.count if done else 0
