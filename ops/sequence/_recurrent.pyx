"""Recurrent layers. A lane takes a batch of sequences through all their steps, the live ones in one product a step."""

from libc.math cimport INFINITY, fabsf, tanhf
from libc.string cimport memcpy, memset

from ..base._kernel cimport *
from ._offsets cimport check_offsets, sequence_count

import numpy as np

from ..base.errors import OperandError
from ..tensor.elementwise import Function as PythonFunction


cdef enum:
    RNN, GRU, LSTM
    BATCH = 48  # the most sequences that advance together: whole tiles, whose gates stay in cache
    # Weights of more floats than this come from beyond a core's own cache, so lanes that share out a few sequences would
    # each fetch all of them. They share out the columns instead.
    CACHED_WEIGHTS = 1 << 17
    FEW_SEQUENCES = 6


cdef enum:  # the codes of RARE_FUNCTIONS
    AFFINE = -1
    SCALED_TANH = -2
    SOFTSIGN = -3
    THRESHOLDED_RELU = -4


cdef struct Layer:
    Packed weights
    Epilogue epilogue  # a bias alone


cdef struct Direction:
    Layer gates
    Layer second  # a GRU's candidate, where it is a product of its own, or an LSTM's projection
    const float* peepholes
    Function gate, candidate, output, projected, clip, memory_clip, projection_clip
    bint reverse, update_keeps, coupled, has_second


cdef struct Job:
    Ctx* ctx
    const Simd* simd
    const Direction* directions
    int kind
    size_t size, state, gates  # the widths of one gate, of h, and of all of one direction's gates
    size_t count, batch, batches
    const int64_t* offsets  # or else the input is padded
    const int64_t* lengths  # or else each has `steps`
    size_t steps, x_row, y_row
    const float* x
    const float* first_h
    const float* first_c
    float* y
    float* memory  # c for each row
    float* last_h
    float* last_c
    bint alone  # one lane has all the sequences, so others may help with its products
    char* scratch
    size_t scratch_bytes


cdef struct Batch:
    # The first `live` sequences are still running. Each has a row in each of these.
    size_t live
    const float* x[BATCH]
    float* totals
    float* h
    float* c  # a GRU's r * h
    char* rounded
    bint at_rest  # h is all zeros


cdef struct Product:
    const Layer* matrix
    const float* a
    float* out
    size_t rows, a_row, out_row
    char* scratch  # for rows that are rounded to integers
    size_t scratch_bytes  # for each lane


cdef void multiply_panels(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Product* p = <Product*>arg
    cdef Packed panels = some_panels(&p.matrix.weights, start, stop)
    cdef Epilogue epilogue = p.matrix.epilogue
    epilogue.bias += start * panels.width
    cdef const float* starts[BATCH]
    cdef size_t row
    for row in range(p.rows):
        starts[row] = p.a + row * p.a_row
    cdef Multiplication product = Multiplication(
        &starts[0], p.rows, 1, &panels, &epilogue, NULL, p.out + start * panels.width, p.out_row, NULL, 0,
        p.scratch + lane * p.scratch_bytes,
    )
    panels.multiplier.multiply(&product, 0, panels.panels)


cdef inline void multiply(
    Job* job, Batch* b, const Layer* matrix, const float* a, size_t a_row, float* out, size_t out_row, bint zeros
) noexcept nogil:
    """`zeros` says that a is all zeros, as before a first step that has no initial state."""
    cdef Product product = Product(matrix, a, out, b.live, a_row, out_row, b.rounded, job.scratch_bytes)
    cdef size_t row, cost = (b.live + 1) * matrix.weights.depth * ceil_div(matrix.weights.width, MAX_VLEN)
    if zeros:
        for row in range(b.live):
            memcpy(out + row * out_row, matrix.epilogue.bias, matrix.weights.cols * sizeof(float))
    elif job.alone and matrix.weights.bytes // sizeof(float) > CACHED_WEIGHTS:
        product.scratch = job.scratch
        job.ctx.parallel_for(job.ctx, multiply_panels, &product, matrix.weights.panels, cost, 1)
    else:
        multiply_panels(&product, 0, 0, matrix.weights.panels)


cdef inline void combine(const Simd* simd, int kind, size_t n, const float* a, const float* b, float* y) noexcept nogil:
    simd.binary(kind, 1, n, Block(a, 0, 1), Block(b, 0, 1), y, 0)


cdef inline void multiply_add(
    const Simd* simd, size_t n, const float* a, const float* b, const float* addend, float* y
) noexcept nogil:
    simd.multiply_add(1, n, Block(a, 0, 1), Block(b, 0, 1), Block(addend, 0, 1), y, 0)


cdef inline void bound(const Simd* simd, Function clip, size_t n, float* y) noexcept nogil:
    if clip.b < INFINITY:
        simd.unary(clip, n, y, y)


cdef void apply_rare(Function f, size_t n, const float* x, float* y) noexcept nogil:
    cdef size_t i
    for i in range(n):
        if f.kind == AFFINE:
            y[i] = f.a * x[i] + f.b
        elif f.kind == SCALED_TANH:
            y[i] = f.a * tanhf(f.b * x[i])
        elif f.kind == SOFTSIGN:
            y[i] = x[i] / (1 + fabsf(x[i]))
        else:
            y[i] = x[i] if x[i] > f.a else 0


cdef inline void apply(const Simd* simd, Function function, size_t n, const float* x, float* y) noexcept nogil:
    if function.kind < 0:
        apply_rare(function, n, x, y)
    else:
        simd.unary(function, n, x, y)


cdef inline void activate(const Simd* simd, const Direction* d, Function function, size_t n, float* y) noexcept nogil:
    bound(simd, d.clip, n, y)
    apply(simd, function, n, y, y)


cdef void step_rnn(Job* job, const Direction* d, Batch* b) noexcept nogil:
    cdef size_t n = job.size, i
    for i in range(b.live):
        combine(job.simd, BIN_ADD, n, b.totals + i * n, b.x[i], b.h + i * n)
    activate(job.simd, d, d.candidate, b.live * n, b.h)


cdef void step_gru(Job* job, const Direction* d, Batch* b) noexcept nogil:
    cdef const Simd* simd = job.simd
    cdef size_t n = job.size, i
    cdef float *z
    cdef float *new
    cdef float *h
    for i in range(b.live):
        z = b.totals + i * job.gates
        combine(simd, BIN_ADD, 2 * n, z, b.x[i], z)
        activate(simd, d, d.gate, 2 * n, z)
        if d.has_second:
            combine(simd, BIN_MUL, n, z + n, b.h + i * n, b.c + i * n)
    if d.has_second:
        multiply(job, b, &d.second, b.c, n, b.totals + 2 * n, job.gates, b.at_rest)
    for i in range(b.live):
        z, h = b.totals + i * job.gates, b.h + i * n
        new = z + 2 * n
        if d.has_second:
            combine(simd, BIN_ADD, n, new, b.x[i] + 2 * n, new)
        else:
            multiply_add(simd, n, new, z + n, b.x[i] + 2 * n, new)
        activate(simd, d, d.candidate, n, new)
        if d.update_keeps:
            combine(simd, BIN_SUB, n, h, new, h)
            multiply_add(simd, n, h, z, new, h)
        else:
            combine(simd, BIN_SUB, n, new, h, new)
            multiply_add(simd, n, new, z, h, h)


cdef void step_lstm(Job* job, const Direction* d, Batch* b) noexcept nogil:
    cdef const Simd* simd = job.simd
    cdef size_t n = job.size, i
    cdef float *new
    cdef float *c
    cdef float *out
    for i in range(b.live):
        new, c = b.totals + i * job.gates, b.c + i * n
        out = new + 3 * n
        combine(simd, BIN_ADD, 4 * n, new, b.x[i], new)
        if d.peepholes:
            simd.multiply_add(2, n, Block(d.peepholes, n, 1), Block(c, 0, 1), Block(new + n, n, 1), new + n, n)
        activate(simd, d, d.candidate, n, new)
        activate(simd, d, d.gate, 2 * n if d.peepholes else 3 * n, new + n)
        if d.coupled:
            combine(simd, BIN_SUB, n, new, c, new)
        else:
            combine(simd, BIN_MUL, n, c, new + 2 * n, c)
        multiply_add(simd, n, new, new + n, c, c)
        bound(simd, d.memory_clip, n, c)
        if d.peepholes:
            multiply_add(simd, n, d.peepholes + 2 * n, c, out, out)
            activate(simd, d, d.gate, n, out)
        apply(simd, d.output, n, c, new)
        combine(simd, BIN_MUL, n, new, out, new if d.has_second else b.h + i * n)
    if d.has_second:
        multiply(job, b, &d.second, b.totals, job.gates, b.h, job.state, False)
        apply(simd, d.projected, b.live * job.state, b.h, b.h)
        bound(simd, d.projection_clip, b.live * job.state, b.h)


cdef inline size_t length_of(const Job* job, size_t sequence) noexcept nogil:
    if job.offsets:
        return job.offsets[sequence + 1] - job.offsets[sequence]
    return job.lengths[sequence] if job.lengths else job.steps


cdef inline void start_state(float* state, const float* given, size_t row, size_t width) noexcept nogil:
    if given:
        memcpy(state, given + row * width, width * sizeof(float))
    else:
        memset(state, 0, width * sizeof(float))


cdef void run_batch(Job* job, size_t direction, size_t first, size_t count, char* room) noexcept nogil:
    cdef const Direction* d = &job.directions[direction]
    cdef size_t order[BATCH]
    cdef size_t rows[BATCH]
    cdef size_t i, at, t = 0, position, column = direction * job.state
    cdef Batch b
    cdef float* scratch = <float*>(room + count * d.gates.weights.row_scratch)
    b.rounded = room
    b.totals, b.h, b.c = scratch, scratch + count * job.gates, scratch + count * (job.gates + job.state)
    for i in range(count):  # longest first, so that the live sequences are always the first few
        at = i
        while at and length_of(job, order[at - 1]) < length_of(job, first + i):
            order[at] = order[at - 1]
            at -= 1
        order[at] = first + i
    for i in range(count):
        start_state(b.h + i * job.state, job.first_h, direction * job.count + order[i], job.state)
        start_state(b.c + i * job.size, job.first_c, direction * job.count + order[i], job.size)
    b.live, b.at_rest = count, job.first_h == NULL
    while True:
        while b.live and length_of(job, order[b.live - 1]) <= t:
            b.live -= 1
        if not b.live:
            break
        for i in range(b.live):
            position = length_of(job, order[i]) - 1 - t if d.reverse else t
            rows[i] = job.offsets[order[i]] + position if job.offsets else position * job.count + order[i]
            b.x[i] = job.x + rows[i] * job.x_row + direction * job.gates
        multiply(job, &b, &d.gates, b.h, job.state, b.totals, job.gates, b.at_rest)
        if job.kind == GRU:
            step_gru(job, d, &b)
        elif job.kind == LSTM:
            step_lstm(job, d, &b)
        else:
            step_rnn(job, d, &b)
        for i in range(b.live):
            memcpy(job.y + rows[i] * job.y_row + column, b.h + i * job.state, job.state * sizeof(float))
            if job.memory:
                memcpy(job.memory + rows[i] * job.y_row + column, b.c + i * job.size, job.size * sizeof(float))
        t += 1
        b.at_rest = False
    for i in range(count):
        if job.last_h:
            memcpy(job.last_h + order[i] * job.y_row + column, b.h + i * job.state, job.state * sizeof(float))
        if job.last_c:
            memcpy(job.last_c + order[i] * job.y_row + column, b.c + i * job.size, job.size * sizeof(float))


cdef void run_batches(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """Items are ordered (direction, batch). A lane that gets several batches joins them, up to BATCH sequences."""
    cdef Job* job = <Job*>arg
    cdef size_t taken, first
    while start < stop:
        first = start % job.batches * job.batch
        taken = min(stop - start, job.batches - start % job.batches, BATCH // job.batch)
        run_batch(
            job, start // job.batches, first, min(taken * job.batch, job.count - first),
            job.scratch + lane * job.scratch_bytes,
        )
        start += taken


cdef inline size_t packed_size(const Layer* layer) noexcept nogil:
    """Of its weights and then its bias, in whole vectors."""
    return layer.weights.bytes + (ceil_div(layer.weights.cols, MAX_VLEN) + 1) * MAX_VLEN * sizeof(float)


cdef char* pack_columns(Layer* layer, const float* w, size_t w_row, const float* bias, char* room) noexcept nogil:
    """Returns the room that is left."""
    pack(&layer.weights, w, w_row, 1, room)
    layer.epilogue.bias = <float*>memcpy(room + layer.weights.bytes, bias, layer.weights.cols * sizeof(float))
    return room + packed_size(layer)


cdef Function native(function) except *:
    return Function(function.code, function.a, function.b)


cdef Function clamp(limit) except *:
    return native(PythonFunction("clamp", -limit, limit))


cdef class Recur(Kernel):
    cdef tuple cells
    cdef list arrays  # own the memory that the directions point to
    cdef Direction directions[2]
    cdef int kind
    cdef int64_t direction_count, gate_count
    cdef int64_t size, state  # as a projection fixes them, or else -1
    cdef bint has_peepholes
    cdef bint packs_in_run  # since that computes the weights or the bias

    def __init__(self, cells):
        if len(cells) not in (1, 2) or cells[0].kind != cells[-1].kind:
            raise OperandError("a recurrent layer has one or two directions, of one kind")
        self.cells, self.arrays, self.direction_count = tuple(cells), [], len(cells)
        self.kind = choose(("rnn", "gru", "lstm"), cells[0].kind)
        self.gate_count = (1, 3, 4)[self.kind]
        self.size, self.state, self.has_peepholes = -1, -1, cells[0].peepholes
        for cell in cells:
            if cell.peepholes != (self.has_peepholes and self.kind == LSTM):
                raise OperandError("only an LSTM can have peepholes, and then in each direction")
            if cell.scales is not None and (self.kind != LSTM or cell.projection):
                raise OperandError("only an LSTM with no projection can have integer weights")
            if cell.projection:
                if len(cells) > 1 or self.kind != LSTM:
                    raise OperandError("only an LSTM of one direction can have a projection")
                self.size, self.state = cell.projection.matrix.shape

    cdef float* allocate(self, size_t count) except NULL:
        self.arrays.append(aligned_floats(count + MAX_VLEN))
        return <float*>array_data(self.arrays[-1])

    cdef const float* keep(self, values) except NULL:
        cdef float* kept = self.allocate(values.size)
        self.arrays[-1][: values.size] = values.ravel()
        return kept

    cdef int pack_layer(self, Layer* matrix, weights, bias, InstructionSet isa, store, scales=None) except -1:
        def pack(w):
            if scales is None:
                return PackedMatrices(w[np.newaxis], "float32", isa)
            fits_bytes = -128 <= w.min() and w.max() <= 127
            return PackedMatrices(w[np.newaxis], "int8" if fits_bytes else "int16", isa, np.array(scales, np.float32))

        form = "recurrent", isa.name, isa.features, None if scales is None else scales.tobytes()
        cdef PackedMatrices packed = store.get(weights, form, pack)
        self.arrays.append(packed)
        matrix.weights, matrix.epilogue.bias = packed.first, self.keep(bias)
        return 0

    def prepare(self, operands, InstructionSet isa, store):
        cdef Direction* d
        _, state, gates = operands[1].dims
        self.packs_in_run = operands[1].const is None or operands[2].const is None
        for index, cell in enumerate(self.cells):
            d = &self.directions[<int>index]
            d.gate, d.candidate, d.output = native(cell.gate), native(cell.candidate), native(cell.output)
            d.clip, d.memory_clip = clamp(cell.clip), clamp(cell.memory_clip)
            d.reverse, d.update_keeps, d.coupled = cell.reverse, cell.update_keeps, cell.coupled
            first = 2 * state if self.kind == GRU and not cell.linear_before_reset else gates
            d.has_second = first < gates or cell.projection is not None
            if cell.projection:
                self.pack_layer(&d.second, cell.projection.matrix, np.zeros(state), isa, store)
                d.projected, d.projection_clip = native(cell.projection.function), clamp(cell.projection.clip)
            if self.packs_in_run:
                d.gates.weights = isa.multiplier("float32", first).plan(state, first)
                if first < gates:
                    d.second.weights = isa.multiplier("float32", state).plan(state, state)
                continue
            w, bias = operands[1].const[index], operands[2].const[index]
            self.pack_layer(&d.gates, w[:, :first], bias[:first], isa, store, cell.scales)
            if first < gates:
                self.pack_layer(&d.second, w[:, first:], bias[first:], isa, store)
            if self.has_peepholes:
                d.peepholes = self.keep(bias[gates:])
        self.absorbed = () if self.packs_in_run else (1, 2)

    cdef const Direction* pack_in_run(self, Ctx* ctx, const Tensor* w, const Tensor* biases) noexcept nogil:
        """This run's own directions, in the step's scratch."""
        cdef Direction* own = <Direction*>ctx.scratch(ctx, 2 * sizeof(Direction))
        cdef size_t gates = w.dim[2], first
        cdef const float* matrix
        cdef const float* bias
        cdef char* room
        cdef int i
        for i in range(self.direction_count if own else 0):
            own[i] = self.directions[i]
            matrix, bias = <float*>w.data + i * volume(w, 1, 3), <float*>biases.data + i * biases.dim[1]
            first = own[i].gates.weights.cols
            room = <char*>ctx.scratch(ctx, packed_size(&own[i].gates) + packed_size(&own[i].second) * (first < gates))
            if room == NULL:
                return NULL
            room = pack_columns(&own[i].gates, matrix, gates, bias, room)
            if first < gates:
                pack_columns(&own[i].second, matrix + first, gates, bias + first, room)
            own[i].peepholes = bias + gates if self.has_peepholes else NULL
        return own

    cdef int check_layer(self, Ctx* ctx, Tensor** x, int count, int rank, int64_t sequences) noexcept nogil:
        cdef Tensor* w = x[1]
        cdef int64_t directions = self.direction_count, size = w.dim[2] // self.gate_count
        cdef Tensor* state
        cdef int i
        if check_float(ctx, x[0]) != OK:
            return FAILED
        for i in range(1, count):
            if i != 3 and x[i].dtype != x[0].dtype:
                return fail(ctx, "the input, the weights and the initial states have different dtypes")
        if (
            w.rank != 3 or w.dim[0] != directions or size < 1 or w.dim[2] != size * self.gate_count
            or w.dim[1] != (size if self.state < 0 else self.state) or differ(size, self.size)
        ):
            return refuse(ctx, "the recurrent weights must be [directions, state, gates], all fixed", w)
        cdef int64_t biases = w.dim[2] + 3 * size * self.has_peepholes
        if x[2].rank != 2 or differ(x[2].dim[0], directions) or differ(x[2].dim[1], biases):
            return mismatch(ctx, "the bias doesn't fit the recurrent weights", x[2], w)
        if x[0].rank != rank or differ(x[0].dim[rank - 1], directions * w.dim[2]):
            return mismatch(ctx, "the input doesn't fit the recurrent weights", x[0], w)
        for i in range(4, count):
            state = x[i]
            if (  # with one direction, that axis may be left out
                not (state.rank == 3 and not differ(state.dim[0], directions) or state.rank == 2 and directions == 1)
                or differ(state.dim[state.rank - 2], sequences)
                or differ(state.dim[state.rank - 1], w.dim[1] if i == 4 else size)
            ):
                return refuse(ctx, "an initial state must have a row, of the layer's size, for each sequence", state)
        return OK

    cdef Job start_job(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job
        memset(&job, 0, sizeof(job))
        job.ctx, job.simd, job.directions, job.kind = ctx, ctx.simd, self.directions, self.kind
        if self.packs_in_run:
            job.directions = self.pack_in_run(ctx, x[1], x[2])
        job.state, job.gates, job.size = x[1].dim[1], x[1].dim[2], x[1].dim[2] // self.gate_count
        job.x, job.x_row = <const float*>x[0].data, x[0].dim[x[0].rank - 1]
        job.y, job.y_row = <float*>y.data, y.dim[y.rank - 1]
        job.first_h = <const float*>x[4].data if count > 4 else NULL
        job.first_c = <const float*>x[5].data if count > 5 else NULL
        return job

    cdef int advance(self, Ctx* ctx, Job* job, size_t rows) noexcept nogil:
        cdef size_t weights = job.state * job.gates
        if job.directions == NULL:
            return ctx.status
        job.batch = ceil_div(job.count, max(ctx.lanes // self.direction_count, 1))
        job.batch = min(max(job.batch, <size_t>(FEW_SEQUENCES if weights > CACHED_WEIGHTS else 1)), <size_t>BATCH)
        job.batches = ceil_div(job.count, job.batch)
        job.alone = job.batches * self.direction_count == 1
        cdef size_t rounded = max(self.directions[0].gates.weights.row_scratch, self.directions[1].gates.weights.row_scratch)
        job.scratch_bytes = min(job.count, <size_t>BATCH) * (rounded + (job.gates + job.state + job.size) * sizeof(float))
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cdef size_t cost = (rows // job.batches + 1) * (job.state + 32) * ceil_div(job.gates, MAX_VLEN)
        if job.scratch:
            ctx.parallel_for(ctx, run_batches, job, job.batches * self.direction_count, cost, 1)
        return ctx.status


cdef class RecurPacked(Recur):
    cdef bint with_memory

    def __init__(self, cells, with_memory=False):
        super().__init__(cells)
        if with_memory and self.kind != LSTM:
            raise OperandError("only an LSTM has a memory")
        self.with_memory = with_memory

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if check_offsets(ctx, x[3], x[0].dim[0]) != OK:
            return FAILED
        if self.check_layer(ctx, x, count, 2, sequence_count(ctx, x[3])) != OK:
            return FAILED
        copy_type(y, x[0])
        y.dim[1] = self.direction_count * x[1].dim[1]
        if self.with_memory:
            y.rank, y.dim[0], y.dim[1], y.dim[2] = 3, 2, y.dim[0], max(y.dim[1], x[1].dim[2] // 4)
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = self.start_job(ctx, x, count, y)
        job.offsets, job.count = <const int64_t*>x[3].data, x[3].dim[0] - 1
        if self.with_memory:
            job.memory = job.y + volume(y, 1, 3)
            if job.state != job.size:
                memset(y.data, 0, elements(y) * sizeof(float))
        return self.advance(ctx, &job, x[0].dim[0])


cdef class RecurPadded(Recur):
    def __init__(self, cells):
        super().__init__(cells)
        if self.state >= 0:
            raise OperandError("a padded layer cannot have a projection")

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef long long length, steps = x[0].dim[0]
        cdef size_t i
        if self.check_layer(ctx, x, count, 3, x[0].dim[1]) != OK:
            return FAILED
        if x[3].dtype != INT64 or x[3].rank != 1 or (x[3].dim[0] != 0 and differ(x[3].dim[0], x[0].dim[1])):
            return mismatch(ctx, "there must be one int64 length for each sequence", x[3], x[0])
        for i in range(0 if at_load(ctx) else elements(x[3])):
            length = (<const int64_t*>x[3].data)[i]
            if not 0 <= length <= steps:
                return fail(ctx, "a sequence's length must be from 0 to the %lld steps, got %lld", steps, length)
        copy_type(y, x[0])
        y.dim[0], y.dim[2] = quotient(ctx, steps, 1 + (self.kind == LSTM), 1), self.direction_count * x[1].dim[1]
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = self.start_job(ctx, x, count, y)
        cdef size_t t, n
        job.steps, job.count = x[0].dim[0], x[0].dim[1]
        job.last_h = job.y + job.steps * volume(y, 1, 3)
        job.last_c = job.last_h + volume(y, 1, 3) if self.kind == LSTM else NULL
        if x[3].dim[0]:
            job.lengths = <const int64_t*>x[3].data
            for n in range(job.count):
                for t in range(<size_t>job.lengths[n], job.steps):
                    memset(job.y + (t * job.count + n) * job.y_row, 0, job.y_row * sizeof(float))
        return self.advance(ctx, &job, job.steps * job.count)
