# What a profiled run notes of each step.


cdef void record_loop(Record* record, double seconds, size_t chunks) noexcept nogil:
    record.loops += 1
    record.chunks += chunks
    record.shared_seconds += seconds
    record.chunk_seconds += seconds / chunks


cdef void record_scratch(Record* record, int lanes, size_t size) noexcept nogil:
    record.lanes, record.scratch_bytes = max(record.lanes, lanes), max(record.scratch_bytes, size)


cdef void record_sizes(Record* record, Tensor** x, int count, const Tensor* y, bint moves) noexcept nogil:
    cdef int i, axis
    record.calls += 1
    record.results = elements(y)
    for i in range(min(count, 2)):
        for axis in range(x[i].rank):
            record.dims[i][axis] = x[i].dim[axis]
    if moves:
        record.moved_bytes += byte_size(y)
        for i in range(count):
            record.moved_bytes += byte_size(x[i])


cdef void record_step(Frame* frame, const Step* step, double seconds) noexcept nogil:
    cdef Record* record = &frame.records[frame.position]
    record.seconds += seconds
    if step.action == COMPUTE:
        record_sizes(record, frame.operands, step.input_count, &frame.slots[step.output].tensor, not frame.viewed)
        record_scratch(record, frame.ctx.lanes, frame.scratch_bytes)
