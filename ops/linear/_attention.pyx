"""Attention, a few queries of one head at a time, so that the scores never leave the cache."""

from libc.math cimport INFINITY, fabsf, isfinite
from libc.string cimport memset

from ..base._kernel cimport *
from ._masks cimport *

from ..base.errors import OperandError


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address, int writes, int locality)


cdef enum:
    FEW_ROWS = 16  # the most queries that one head of a cache is streamed past
    KEY_RUN = 64  # keys of a cache in one item, few enough to stay in the nearest cache


cdef struct Heads:  # one operand; strides count floats
    const float* data
    size_t batch, row, head


cdef struct Sequence:  # the rows of the operands that one member of the batch uses
    size_t first_query, queries, first_key, keys
    const size_t* positions  # of its rows in the mask, if they are packed; or else null
    bint is_masked  # or else the mask adds nothing to the scores of those rows


cdef struct Job:
    const Simd* simd
    const Multiplier* multiplier
    Heads q, k, v, mask
    Sequence* sequences
    size_t mask_step, heads, group, depth, width, units, y_batch, scratch_bytes
    float scale
    bint clears_nans, fills
    float* y
    char* scratch


cdef inline const float* locate(const Heads* x, size_t batch, size_t head, size_t row) noexcept nogil:
    return x.data + batch * x.batch + head * x.head + row * x.row


cdef float largest(const Job* job, const Heads* x, size_t batch, size_t heads, size_t rows, size_t depth) noexcept nogil:
    """The magnitude of one operand, in all of its heads."""
    cdef bint is_head_major = x.head != depth
    cdef size_t i, count = depth * (rows if is_head_major else heads)
    cdef float size = 0
    for i in range(heads if is_head_major else rows):
        size = magnitude(job.simd, locate(x, batch, 0, 0) + i * (x.head if is_head_major else x.row), count, size)
    return size


cdef void drop_hidden_keys(const Job* job, size_t batch, Sequence* s) noexcept nogil:
    """Those at either end that weigh exactly 0 for every query, and whose values are finite."""
    cdef size_t first = s.keys, stop = 0, key, query
    cdef float least_peak = INFINITY, most_hidden = -INFINITY, peak, floor
    cdef const float* row
    for query in range(s.queries if job.mask.row else 1):
        row = locate(&job.mask, batch, 0, query)
        peak = highest(job.simd, row, s.keys)
        floor, least_peak, key = hidden_below(peak, 0), min(least_peak, peak), 0
        while key < first and row[key] < floor:
            most_hidden, key = max(most_hidden, row[key]), key + 1
        first, key = key, s.keys
        while key > stop and row[key - 1] < floor:
            most_hidden, key = max(most_hidden, row[key - 1]), key - 1
        stop = key
        # Looking through the operands costs about what 4 queries do.
        if (s.keys - (stop - first)) * s.queries < 4 * (s.keys + s.queries):
            return
    cdef size_t shared = job.heads // job.group
    cdef float score = largest(job, &job.q, batch, job.heads, s.queries, job.depth)
    score *= largest(job, &job.k, batch, shared, s.keys, job.depth)
    score = score * job.depth * fabsf(job.scale)  # infinite if the sums could overflow before they are scaled
    if most_hidden < hidden_below(least_peak, score) and isfinite(largest(job, &job.v, batch, shared, s.keys, job.width)):
        s.first_key, s.keys = first, stop - first


cdef bint is_masked(const Job* job, size_t batch, const Sequence* s) noexcept nogil:
    cdef size_t first = s.positions[0] if s.positions else s.first_key, query
    cdef size_t span = s.positions[s.keys - 1] + 1 - first if s.positions else s.keys
    cdef const float* row
    for query in range(s.queries if job.mask.row else 1):
        row = locate(&job.mask, batch, 0, s.positions[query] if s.positions else query)
        if magnitude(job.simd, row + first, span, 0) != 0:
            return True
    return False


cdef void study_masks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """For a mask that all heads share, with an entry for each key."""
    cdef const Job* job = <Job*>arg
    cdef Sequence* s
    cdef size_t batch
    for batch in range(start, stop):
        s = &job.sequences[batch]
        if not s.positions:
            drop_hidden_keys(job, batch, s)
        s.is_masked = s.keys and is_masked(job, batch, s)


cdef inline size_t consecutive(const size_t* positions, size_t count) noexcept nogil:
    """How many of these rising positions come before the first gap."""
    cdef size_t n = count if positions[count - 1] - positions[0] == count - 1 else 1
    while n < count and positions[n] - positions[0] == n:
        n += 1
    return n


cdef void clear_wild_scores(
    size_t rows, size_t keys, float* scores, size_t stride, float scale, Block mask
) noexcept nogil:
    cdef size_t row, key
    for row in range(rows):
        for key in range(keys):
            if mask.data[row * mask.row + key * mask.step] != 0 and not fabsf(scores[row * stride + key] * scale) < 1e30:
                scores[row * stride + key] = 0


cdef void add_mask(
    const Job* job, const Sequence* s, const float* mask, size_t query, size_t rows, float* scores
) noexcept nogil:
    """Scales the scores too. Packed rows take the mask in blocks that have no gaps."""
    cdef size_t row = 0, key, down = rows, across = s.keys, mask_row = query, mask_key = s.first_key
    cdef bint is_wild = job.fills and not magnitude(job.simd, scores, rows * s.keys, 0) * fabsf(job.scale) < 1e30
    cdef float* block
    cdef Block entries
    while row < rows:
        if s.positions and job.mask.row:
            mask_row, down = s.positions[query + row], consecutive(s.positions + query + row, rows - row)
        key = 0
        while key < s.keys:
            if s.positions:
                mask_key, across = s.positions[key], consecutive(s.positions + key, s.keys - key)
            block = scores + row * s.keys + key
            entries = Block(mask + mask_row * job.mask.row + mask_key * job.mask_step, job.mask.row, job.mask_step)
            if is_wild:
                clear_wild_scores(down, across, block, s.keys, job.scale, entries)
            job.simd.multiply_add(down, across, Block(block, s.keys, 1), Block(&job.scale, 0, 0), entries, block, s.keys)
            key += across
        row += down


cdef inline void scale_and_mask(
    const Job* job, const Sequence* s, size_t batch, size_t head, size_t row, size_t rows, float* scores
) noexcept nogil:
    if s.is_masked:
        add_mask(job, s, locate(&job.mask, batch, head, 0), row, rows, scores)
    elif job.scale != 1:
        job.simd.binary(BIN_MUL, rows, s.keys, Block(scores, s.keys, 1), Block(&job.scale, 0, 0), scores, s.keys)


cdef inline void normalise(const Job* job, size_t rows, size_t keys, float* scores) noexcept nogil:
    cdef size_t r
    job.simd.softmax_rows(rows, keys, scores, scores)
    for r in range(rows if job.clears_nans else 0):
        if scores[r * keys] != scores[r * keys]:  # a row is NaN throughout or nowhere
            memset(scores + r * keys, 0, keys * sizeof(float))


cdef inline void fetch(const float* x, size_t rows, size_t stride, size_t count) noexcept nogil:
    cdef size_t row, i
    for row in range(rows):
        for i in range(0, count, 16):  # a cache line
            prefetch(x + row * stride + i, 0, 3)


cdef void attend(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (batch, head, unit of queries), so that a range packs each of its heads once."""
    cdef const Job* job = <Job*>arg
    cdef const Sequence* s
    cdef Packed keys, values
    cdef char* room = job.scratch + lane * job.scratch_bytes
    cdef float* scores = NULL
    cdef size_t pitch = job.heads * job.width, item, batch, head, shared = 0, row, rows, ahead, keys_ahead
    for item in range(start, stop):
        batch, head, row = item // job.units // job.heads, item // job.units % job.heads, item % job.units * CONV_UNIT
        s = &job.sequences[batch]
        if row >= s.queries:
            continue
        rows = min(<size_t>CONV_UNIT, s.queries - row)
        if item == start or row == 0:
            keys, values = job.multiplier.plan(job.depth, s.keys), job.multiplier.plan(s.keys, job.width)
            shared = head // job.group
            pack(&keys, locate(&job.k, batch, shared, s.first_key), 1, job.k.row, room)
            pack(&values, locate(&job.v, batch, shared, s.first_key), job.v.row, 1, room + keys.bytes)
            scores = <float*>(room + keys.bytes + values.bytes)
        # Another core wrote half of the operands. Fetching the next head's early saves a tenth, on two Zen 5 cores.
        ahead = rows if head + 1 < job.heads else 0
        keys_ahead = min(row + ahead, max(s.keys, row)) - row
        fetch(locate(&job.k, batch, shared + 1, s.first_key + row), keys_ahead, job.k.row, job.depth)
        gemm(&keys, NULL, rows, locate(&job.q, batch, head, s.first_query + row), job.q.row, scores, s.keys)
        scale_and_mask(job, s, batch, head, row, rows, scores)
        fetch(locate(&job.v, batch, shared + 1, s.first_key + row), keys_ahead, job.v.row, job.width)
        normalise(job, rows, s.keys, scores)
        fetch(locate(&job.q, batch, head + 1, s.first_query + row), ahead, job.q.row, job.depth)
        gemm(
            &values, NULL, rows, scores, s.keys,
            job.y + batch * job.y_batch + (s.first_query + row) * pitch + head * job.width, pitch,
        )


# A few queries of a cache. Packing a whole head would cost more than the products, and there may be fewer heads
# than lanes. So the products' items are (batch, shared head, run of keys), and each run is read once, for its group.


cdef struct Stream:
    const Job* job
    size_t rows, keys, runs  # the queries of a group; the most keys in a sequence, and their runs
    float* scores  # rows * keys for each shared head
    float* sums  # [item, row, width]


cdef void score_runs(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Stream* stream = <Stream*>arg
    cdef const Job* job = stream.job
    cdef const Sequence* s
    cdef size_t heads = job.heads // job.group, item, batch, shared, key
    for item in range(start, stop):
        batch, shared, key = item // stream.runs // heads, item // stream.runs % heads, item % stream.runs * KEY_RUN
        s = &job.sequences[batch]
        if key < s.keys:
            job.simd.dot_rows(
                stream.rows, min(<size_t>KEY_RUN, s.keys - key), job.depth,
                locate(&job.q, batch, shared * job.group, 0), job.q.head if s.queries == 1 else job.q.row,
                locate(&job.k, batch, shared, s.first_key + key), job.k.row,
                stream.scores + item // stream.runs * stream.rows * stream.keys + key, s.keys,
            )


cdef void weigh_heads(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Stream* stream = <Stream*>arg
    cdef const Job* job = stream.job
    cdef const Sequence* s
    cdef float* scores
    cdef size_t item
    for item in range(start, stop):
        s = &job.sequences[item // job.heads]
        scores = stream.scores + item // job.group * stream.rows * stream.keys + item % job.group * s.queries * s.keys
        scale_and_mask(job, s, item // job.heads, item % job.heads, 0, s.queries, scores)
        normalise(job, s.queries, s.keys, scores)


cdef void sum_runs(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Stream* stream = <Stream*>arg
    cdef const Job* job = stream.job
    cdef const Sequence* s
    cdef const float* source
    cdef size_t heads = job.heads // job.group, item, batch, shared, key
    cdef Packed values
    for item in range(start, stop):
        batch, shared, key = item // stream.runs // heads, item // stream.runs % heads, item % stream.runs * KEY_RUN
        s = &job.sequences[batch]
        if key < s.keys:
            values = job.multiplier.plan(min(<size_t>KEY_RUN, s.keys - key), job.width)
            source = locate(&job.v, batch, shared, s.first_key + key)
            if values.width == job.v.row == job.width:  # the rows are one panel as they lie
                values.data = <const char*>source
            else:
                pack(&values, source, job.v.row, 1, job.scratch + lane * job.scratch_bytes)
            gemm(
                &values, NULL, stream.rows, stream.scores + item // stream.runs * stream.rows * stream.keys + key,
                s.keys, stream.sums + item * stream.rows * job.width, job.width,
            )


cdef void add_runs(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Stream* stream = <Stream*>arg
    cdef const Job* job = stream.job
    cdef const Sequence* s
    cdef const float* sums
    cdef size_t pitch = stream.rows * job.width, item, batch, query
    for item in range(start, stop):
        batch = item // job.heads
        s = &job.sequences[batch]
        sums = stream.sums + item // job.group * stream.runs * pitch + item % job.group * s.queries * job.width
        for query in range(s.queries):
            job.simd.reduce(
                BIN_ADD, 0, 1, ceil_div(s.keys, KEY_RUN), pitch, 1, job.width, job.width, sums + query * job.width,
                job.y + batch * job.y_batch + (query * job.heads + item % job.heads) * job.width,
            )


cdef int stream_cache(Ctx* ctx, Job* job, size_t batch, size_t queries, size_t keys) noexcept nogil:
    cdef Stream stream = Stream(job, job.group * queries, keys, ceil_div(keys, KEY_RUN), NULL, NULL)
    cdef size_t heads = batch * job.heads, items = heads // job.group * stream.runs
    cdef size_t cost = (stream.rows + 4) * KEY_RUN * (job.depth + job.width) // MAX_VLEN
    job.scratch_bytes = job.multiplier.plan(KEY_RUN, job.width).bytes
    job.scratch = lane_scratch(ctx, &job.scratch_bytes)
    stream.scores = <float*>ctx.scratch(ctx, heads * queries * (keys + stream.runs * job.width) * sizeof(float))
    if ctx.status == OK:
        stream.sums = stream.scores + heads * queries * keys
        ctx.parallel_for(ctx, score_runs, &stream, items, cost, 1)
        ctx.parallel_for(ctx, weigh_heads, &stream, heads, 2 * queries * keys, 1)
        ctx.parallel_for(ctx, sum_runs, &stream, items, cost, 1)
        ctx.parallel_for(ctx, add_runs, &stream, heads, queries * stream.runs * ceil_div(job.width, MAX_VLEN), 1)
    return ctx.status


cdef void find_packed(const Tensor* live, Sequence* sequences, size_t* positions) noexcept nogil:
    cdef size_t length = live.dim[1], count = 0, batch, first, i
    for batch in range(<size_t>live.dim[0]):
        first = count
        for i in range(length):
            if live.data[batch * length + i]:
                positions[count] = i
                count += 1
        sequences[batch] = Sequence(first, count - first, first, count - first, positions + first, True)


cdef class Attention(Kernel):
    cdef float scale
    cdef bint clears_nans, fills, spare_keys
    cdef int64_t heads, group
    cdef int64_t firsts[3]
    cdef int along[3]  # each operand's axis of length; that of its heads is the other of 1 and 2

    def __init__(
        self, scale, heads, firsts=(0, 0, 0), head_major=(False, False, False), clears_nans=False, fills=False, group=1,
        spare_keys=False,
    ):
        if not 1 <= heads <= MAX_DIM or not 0 <= min(firsts) <= max(firsts) <= MAX_DIM:
            raise OperandError(f"attention cannot have {heads} heads from {firsts}")
        if group < 1 or heads % group:
            raise OperandError(f"{heads} heads cannot share keys in groups of {group}")
        self.group, self.spare_keys = group, spare_keys
        self.scale, self.heads, self.firsts, self.clears_nans = scale, heads, firsts, clears_nans
        self.fills, self.along = fills, [2 if major else 1 for major in head_major]

    cdef inline int64_t length(self, Tensor** x, int i) noexcept nogil:
        return x[i].dim[self.along[i]]

    cdef Heads heads_of(self, Tensor** x, int i) noexcept nogil:
        cdef size_t batch = 0 if x[i].dim[0] == 1 else volume(x[i], 1, 4)
        cdef size_t row = volume(x[i], self.along[i] + 1, 4), head = volume(x[i], 4 - self.along[i], 4)
        return Heads(<const float*>x[i].data + self.firsts[i] * head, batch, row, head)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int i
        cdef int64_t batch, rows, heads
        copy_type(y, x[0])
        for i in range(min(count, 4)):
            if x[i].dtype != y.dtype or x[i].rank > 4:
                return mismatch(ctx, "attention's operands must have one dtype, and a rank of at most 4", x[0], x[i])
            heads = self.heads // self.group if i else self.heads
            if i < 3 and (x[i].rank != 4 or 0 <= x[i].dim[3 - self.along[i]] < self.firsts[i] + heads or x[i].dim[3] == 0):
                return refuse(ctx, "attention needs [batch, length, heads, depth]", x[i])
            batch = x[i].dim[0] if i < 3 else mask_dim(x[i], 0) if count == 4 else 1
            if differ(batch, y.dim[0]) and batch != 1 and y.dim[0] != 1:
                return mismatch(ctx, "the batches don't broadcast", x[0], x[i])
            y.dim[0] = broadcast(ctx, y.dim[0], batch)
        if differ(x[0].dim[3], x[1].dim[3]) or differ(self.length(x, 1), self.length(x, 2)):
            return mismatch(ctx, "the keys don't fit the queries or the values", x[0], x[1])
        cdef int64_t[4] scores = [y.dim[0], self.heads, self.length(x, 0), self.length(x, 1)]
        if self.spare_keys:
            if count != 4 or 0 <= scores[3] < mask_dim(x[3], 3):
                return refuse(ctx, "expected a mask, and a key for each of its columns", x[1])
            scores[3] = mask_dim(x[3], 3)
        if count == 5:
            if x[4].dtype != BOOL or x[4].rank != 2:
                return refuse(ctx, "expected a bool for each row", x[4])
            rows = scores[2] if at_load(ctx) else count_live(x[4])
            if differ(y.dim[0], 1) or differ(scores[2], rows) or differ(scores[3], rows):
                return mismatch(ctx, "the packed rows don't fit their flags", x[0], x[4])
            scores[0], scores[2], scores[3] = x[4].dim[0], x[4].dim[1], x[4].dim[1]
        for i in range(4 if count > 3 else 0):
            if mask_dim(x[3], i) != 1 and differ(mask_dim(x[3], i), scores[i]):
                return mismatch(ctx, "the mask doesn't fit the keys", x[3], x[1])
        y.dim[1], y.dim[2], y.dim[3] = self.length(x, 0), self.heads, x[2].dim[3]
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef bint is_packed = count == 5
        cdef size_t batch = x[4].dim[0] if is_packed else y.dim[0], queries = y.dim[1], cost, i
        cdef size_t keys = mask_dim(x[3], 3) if self.spare_keys else self.length(x, 1)
        if keys == 0:
            memset(y.data, 0, elements(y) * sizeof(float))
            return OK
        cdef Job job
        job.simd, job.multiplier = ctx.simd, float_multiplier(ctx)
        job.scale, job.clears_nans, job.fills = self.scale, self.clears_nans, self.fills
        job.heads, job.group, job.depth, job.width = self.heads, self.group, x[0].dim[3], y.dim[3]
        job.q, job.k, job.v = self.heads_of(x, 0), self.heads_of(x, 1), self.heads_of(x, 2)
        job.y, job.y_batch = <float*>y.data, 0 if is_packed else volume(y, 1, 4)
        job.sequences = <Sequence*>ctx.scratch(ctx, batch * sizeof(Sequence) + is_packed * keys * sizeof(size_t))
        if job.sequences == NULL:
            return ctx.status
        if is_packed:
            find_packed(x[4], job.sequences, <size_t*>(job.sequences + batch))
            queries = 0
            for i in range(batch):
                keys = queries = max(queries, job.sequences[i].queries)
        else:
            for i in range(batch):
                job.sequences[i] = Sequence(0, queries, 0, keys, NULL, count > 3)
        if count > 3:
            job.mask = Heads(<const float*>x[3].data, mask_stride(x[3], 0), mask_stride(x[3], 2), mask_stride(x[3], 1))
            job.mask_step = mask_stride(x[3], 3)
            if job.mask_step and not job.mask.head:
                cost = 8 + queries * (keys + job.heads * job.depth) // MAX_VLEN
                ctx.parallel_for(ctx, study_masks, &job, batch, cost, 1)
        cdef bint is_cache = not is_packed and self.along[1] == self.along[2] == 2 and keys >= MAX_VLEN
        cdef bint is_even = job.group == 1 or queries == 1 or self.along[0] == 2  # a group's queries lie one stride apart
        if is_cache and is_even and job.group * queries <= FEW_ROWS:
            return stream_cache(ctx, &job, batch, queries, keys)
        cdef size_t packed = job.multiplier.plan(job.depth, keys).bytes + job.multiplier.plan(keys, job.width).bytes
        job.units, job.scratch_bytes = ceil_div(queries, CONV_UNIT), packed + CONV_UNIT * keys * sizeof(float)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cost = (min(queries, CONV_UNIT) + 4) * (packed // sizeof(float) + 32 * keys) // MAX_VLEN
        cdef size_t all_heads = batch * job.heads, together = job.units if all_heads >= 4 * <size_t>ctx.lanes else 1
        if job.scratch and ctx.status == OK:
            ctx.parallel_for(ctx, attend, &job, all_heads * job.units, cost, together)
        return ctx.status
