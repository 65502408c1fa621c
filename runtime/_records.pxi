# What a profiled run notes of each step.


cdef void record_loop(Record* record, double seconds, size_t chunks) noexcept nogil:
    record.loops += 1
    record.shared_seconds += seconds
    record.chunk_seconds += seconds / chunks


cdef void record_sizes(Record* record, Tensor** x, int count, const Tensor* y, bint moves) noexcept nogil:
    cdef int i
    record.outputs += elements(y)
    record.depth = x[0].dim[x[0].rank - 1] if x[0].rank else 1
    if count > 1 and x[1].rank > 2:
        record.second, record.third = x[1].dim[1], x[1].dim[2]
    if moves:
        record.moved_bytes += byte_size(y)
        for i in range(count):
            record.moved_bytes += byte_size(x[i])


cdef void record_step(Frame* frame, const Step* step, double seconds) noexcept nogil:
    cdef Record* record = &frame.records[frame.position]
    record.seconds += seconds
    if step.action == COMPUTE:
        record_sizes(record, frame.operands, step.input_count, &frame.slots[step.output].tensor, not frame.viewed)
