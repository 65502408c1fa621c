# What a profiled run notes of each step.


cdef void record_loop(Record* record, double seconds, size_t chunks) noexcept nogil:
    record.loops += 1
    record.shared_seconds += seconds
    record.chunk_seconds += seconds / chunks


cdef void record_step(Frame* frame, const Step* step, double seconds) noexcept nogil:
    cdef Record* record = &frame.records[frame.position]
    cdef int i
    record.seconds += seconds
    if step.action != COMPUTE:
        return
    cdef const Tensor* y = &frame.slots[step.output].tensor
    record.outputs += elements(y)
    record.depth = frame.operands[0].dim[frame.operands[0].rank - 1] if frame.operands[0].rank else 1
    if step.input_count > 1 and frame.operands[1].rank > 2:
        record.second, record.third = frame.operands[1].dim[1], frame.operands[1].dim[2]
    if frame.viewed:
        return
    record.moved_bytes += byte_size(y)
    for i in range(step.input_count):
        record.moved_bytes += byte_size(frame.operands[i])
