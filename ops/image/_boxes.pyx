"""Shape rules and kernels of box decoding and non-maximum suppression."""

from libc.math cimport INFINITY, expf
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from ..base._kernel cimport *

from ..base.errors import OperandError
from ..tensor.elementwise import FUNCTIONS


cdef extern from "image/detection.h" nogil:
    ctypedef struct Box:
        float left, top, right, bottom, area

    ctypedef struct FourBoxes:
        float left[4]
        float top[4]
        float right[4]
        float bottom[4]
        float area[4]
        float worst[4]

    size_t count_above(const float*, size_t, float)
    bint any_of_16_above(const float*, float)
    bint overlaps(const Box*, const FourBoxes*, float, float*)
    int __builtin_clzll(unsigned long long)


cdef extern from "image/box_index.h" nogil:
    enum:
        BOXES_PER_BOUNDS

    ctypedef struct FourBounds:
        pass

    ctypedef struct BoxIndex:
        FourBoxes* boxes
        FourBounds* bounds
        size_t count

    ctypedef struct Search:
        const Box* box
        float extra, harmless
        int (*visit)(Search*, const FourBoxes*, size_t) noexcept nogil
        void* findings

    void add_box(BoxIndex*, const Box*, float, float)
    size_t boxes_in_runs(size_t)
    bint search_runs(const BoxIndex*, Search)
    bint collides_with_any(const BoxIndex*, const Box*, float, float)


cdef enum:
    DECODE_BLOCK = 128


cdef struct DecodeJob:
    const Simd* simd
    Tensor** x
    float* y
    Function exp
    float extra, max_growth


cdef inline const float* row_start(const Tensor* t, size_t row, size_t col, size_t* step) noexcept nogil:
    """Of an operand [rows or 1, cols or 1, 4]."""
    step[0] = 0 if t.dim[1] == 1 else 4
    return <const float*>t.data + (0 if t.dim[0] == 1 else row * t.dim[1] * 4) + col * step[0]


cdef void decode_range(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const DecodeJob* job = <DecodeJob*>arg
    cdef size_t cols = job.x[0].dim[1], count, prior_step, variance_step, i, axis
    cdef float growth[2 * DECODE_BLOCK]
    cdef float side, centre, reach, log, half = 0.5, extra = job.extra
    cdef const float *deltas
    cdef const float *priors
    cdef const float *variances
    cdef float* y
    while start < stop:
        count = min(stop - start, cols - start % cols, <size_t>DECODE_BLOCK)
        deltas, y = <const float*>job.x[0].data + 4 * start, job.y + 4 * start
        priors = row_start(job.x[1], start // cols, start % cols, &prior_step)
        variances = row_start(job.x[2], start // cols, start % cols, &variance_step)
        for i in range(count):
            for axis in range(2):
                log = variances[i * variance_step + 2 + axis] * deltas[4 * i + 2 + axis]
                growth[2 * i + axis] = job.max_growth if log > job.max_growth else log
        job.simd.unary(job.exp, 2 * count, growth, growth)
        for i in range(count):
            for axis in range(2):
                side = priors[2 + axis] - priors[axis] + extra
                centre = variances[axis] * deltas[axis] * side + (priors[axis] + side * half)
                reach = growth[2 * i + axis] * side * half
                y[axis], y[2 + axis] = centre - reach, centre + reach - extra
            deltas, priors, variances, y = deltas + 4, priors + prior_step, variances + variance_step, y + 4
        start += count


cdef class DecodeBoxes(Kernel):
    cdef DecodeJob settings

    def __init__(self, inclusive=False, max_growth=INFINITY):
        self.settings.exp = Function(list(FUNCTIONS).index("exp"), 0, 0)
        self.settings.extra, self.settings.max_growth = inclusive, max_growth

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int i, axis
        for i in range(3):
            if x[i].rank != 3 or differ(x[i].dim[2], 4) or x[i].dtype != x[0].dtype:
                return mismatch(ctx, "boxes must have rank 3, four coordinates and one dtype", x[0], x[i])
            for axis in range(2):
                if x[i].dim[axis] != 1 and differ(x[i].dim[axis], x[0].dim[axis]):
                    return mismatch(ctx, "the boxes don't match their priors", x[0], x[i])
        copy_type(y, x[0])
        y.dim[2] = 4
        return check_float(ctx, y)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef DecodeJob job = self.settings
        job.simd, job.x, job.y = ctx.simd, x, <float*>y.data
        ctx.parallel_for(ctx, decode_range, &job, volume(y, 0, 2), 16, DECODE_BLOCK)
        return OK


# A candidate is one 64-bit key: its score, turned so that the best is the least, above class * rows + box.
#
# Classes don't affect each other, so an image's candidates may be taken in one order of score. Work then stops as soon
# as the image has its fill, and most candidates are never sorted or compared.

cdef union Bits:
    float number
    uint32_t bits


cdef inline uint64_t make_key(float score, uint32_t position) noexcept nogil:
    cdef Bits value
    value.number = score + <float>0  # -0 ties with 0
    return <uint64_t>(value.bits if value.bits >> 31 else value.bits ^ 0x7fffffffU) << 32 | position


cdef inline float score_of(uint64_t key) noexcept nogil:
    cdef Bits value
    value.bits = key >> 32
    if not value.bits >> 31:
        value.bits ^= 0x7fffffffU
    return value.number


cdef size_t sort_front(uint64_t* keys, uint64_t* spare, size_t count, size_t wanted) noexcept nogil:
    """Brings at least the `wanted` least of some distinct keys to the front, in order. Returns how many it did.

    A radix sort from the top, so that no input makes it slow.
    """
    cdef size_t i, j, done = 0
    cdef uint64_t key, least = <uint64_t>-1, most = 0
    cdef uint32_t ends[257]
    if count <= 24:
        for i in range(1, count):
            key, j = keys[i], i
            while j and keys[j - 1] > key:
                keys[j] = keys[j - 1]
                j -= 1
            keys[j] = key
        return count
    for i in range(count):
        least, most = min(least, keys[i]), max(most, keys[i])
    if least == most:
        return count
    cdef int shift = max(56 - __builtin_clzll(most - least), 0)
    memset(ends, 0, sizeof(ends))
    memcpy(spare, keys, count * sizeof(uint64_t))
    for i in range(count):
        ends[((keys[i] - least) >> shift) + 1] += 1
    for i in range(256):
        ends[i + 1] += ends[i]
    for i in range(count):
        j = (spare[i] - least) >> shift
        keys[ends[j]] = spare[i]
        ends[j] += 1
    for i in range(256):
        if done >= wanted:
            break
        if ends[i] > done:
            done += sort_front(keys + done, spare, ends[i] - done, wanted - done)
    return done


cdef enum:
    BY_CLASS, BY_SCORE, BY_BOX

cdef enum:
    NO_DECAY, LINEAR, GAUSSIAN


cdef struct Rules:
    float min_score, max_overlap, shrink, extra, sigma, min_decayed
    int64_t ignored_class
    size_t candidates, per_class, per_image
    int decay, order
    bint classes_last, degenerate


cdef struct Class:
    BoxIndex rivals  # the boxes that later ones are compared with
    size_t found, seen, kept
    float max_overlap
    bint decays_afar  # a rival's worst overlap is above 1


cdef struct Task:
    # An image, or one class of it.
    size_t image, first_class, classes, rows
    size_t first_box  # what the result calls its first row
    const float* scores
    const float* boxes
    size_t count  # of keys: first the candidates, and in the end the results
    uint64_t* keys
    uint64_t* spare
    Class* states
    FourBoxes* room
    FourBounds* bounds


cdef struct Job:
    const Rules* rules
    Task* tasks
    size_t row_floats, class_floats  # from one box to the next


cdef void count_candidates(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef Task* task
    cdef size_t i
    for i in range(start, stop):
        task = &job.tasks[i]
        task.count = count_above(task.scores, task.rows * task.classes, job.rules.min_score)


cdef void find_candidates(const Rules* rules, Task* task) noexcept nogil:
    cdef size_t total = task.rows * task.classes, count = 0, first = 0, i
    cdef uint32_t label, box, rows = task.rows, classes = task.classes
    while first < total:
        if first + 16 > total or any_of_16_above(task.scores + first, rules.min_score):
            if rules.classes_last:
                box, label = <uint32_t>first // classes, <uint32_t>first % classes
            else:
                label, box = <uint32_t>first // rows, <uint32_t>first % rows
            for i in range(first, min(first + 16, total)):
                # Another thread may be writing to the caller's array, so the earlier count is not taken on trust.
                if task.scores[i] > rules.min_score and count < task.count:
                    if <int64_t>(task.first_class + label) != rules.ignored_class:
                        task.keys[count] = make_key(task.scores[i], label * rows + box)
                        task.states[label].found += 1
                        count += 1
                label, box = label + rules.classes_last, box + (not rules.classes_last)
                if label == classes:
                    label, box = 0, box + 1
                elif box == rows:
                    label, box = label + 1, 0
        first += 16
    task.count = count


cdef struct Decay:
    const Rules* rules
    bint afar
    float worst, least


cdef inline int visit_better_boxes(Search* search, const FourBoxes* boxes, size_t count) noexcept nogil:
    cdef Decay* found = <Decay*>search.findings
    cdef float ratios[4]
    cdef float worst = found.worst, least = found.least, one = 1, ratio, theirs, term
    cdef size_t block, i
    for block in range(ceil_div(count, 4)):
        if not overlaps(search.box, &boxes[block], search.extra, ratios):
            if not found.afar:
                continue
            memset(ratios, 0, sizeof(ratios))
        for i in range(4):
            ratio, theirs = ratios[i], boxes[block].worst[i]
            if found.rules.decay == GAUSSIAN:
                term = (theirs * theirs - ratio * ratio) * found.rules.sigma
            else:
                term = (one - ratio) / (one - theirs)
            worst, least = ratio if ratio > worst else worst, term if term < least else least
    found.worst, found.least = worst, least
    return False


cdef float decay(const Rules* rules, Class* state, const Box* box) noexcept nogil:
    """The factor by which the better boxes of its class lower a box's score."""
    cdef Decay found = Decay(rules, state.decays_afar, 0, 0 if rules.decay == GAUSSIAN else 1)
    cdef Search search = Search(box, rules.extra, 0, visit_better_boxes, &found)
    cdef size_t tail = boxes_in_runs(state.rivals.count)
    visit_better_boxes(&search, state.rivals.boxes + tail // 4, state.rivals.count - tail)
    if tail:
        search_runs(&state.rivals, search)
    # A copy of a better box changes nothing, and saturated heads make thousands.
    if found.worst != 1 or not box.area > 0:
        add_box(&state.rivals, box, found.worst, rules.extra)
        state.decays_afar |= found.worst > 1 and rules.decay == LINEAR
    return expf(found.least) if rules.decay == GAUSSIAN else found.least


cdef inline bint survives(const Job* job, const Task* task, uint64_t* key) noexcept nogil:
    """Judges the best candidate that is left, and may lower its score."""
    cdef const Rules* rules = job.rules
    cdef uint32_t label = <uint32_t>key[0] // <uint32_t>task.rows, row = <uint32_t>key[0] % <uint32_t>task.rows
    cdef Class* state = &task.states[label]
    cdef float score
    if state.seen == rules.candidates or state.kept == rules.per_class:
        return False
    state.seen += 1
    cdef const float* corners = task.boxes + row * job.row_floats + label * job.class_floats
    cdef Box box = Box(corners[0], corners[1], corners[2], corners[3], 0)
    if not (box.right < box.left or box.bottom < box.top):
        box.area = (box.right - box.left + rules.extra) * (box.bottom - box.top + rules.extra)
    if rules.decay != NO_DECAY:
        score = score_of(key[0]) * decay(rules, state, &box)
        if not score > rules.min_decayed:
            return False
        key[0] = make_key(score, <uint32_t>key[0])
    elif rules.degenerate or box.area > 0:
        if collides_with_any(&state.rivals, &box, rules.extra, state.max_overlap):
            return False
        add_box(&state.rivals, &box, 0, rules.extra)
        if rules.shrink < 1 and state.max_overlap > 0.5:
            state.max_overlap *= rules.shrink
    state.kept += 1
    return True


cdef bint is_settled(const Rules* rules, const uint64_t* kept, size_t count, uint64_t last) noexcept nogil:
    """Whether enough decayed scores are above that of the last candidate, which no later one can then exceed."""
    cdef size_t better = 0, i
    if rules.min_score < 0:  # decay raises a negative score
        return False
    for i in range(count):
        better += kept[i] <= last
    return better >= rules.per_image


cdef void choose_survivors(const Job* job, Task* task) noexcept nogil:
    """Leaves them at the front of the keys, best first."""
    cdef const Rules* rules = job.rules
    cdef size_t visited = 0, ordered = 0, kept = 0, next_check = rules.per_image
    cdef uint64_t key
    while visited < task.count and (kept < rules.per_image or rules.decay != NO_DECAY):
        if visited == ordered:
            ordered += sort_front(
                task.keys + visited, task.spare, task.count - visited, 4 * max(visited, rules.per_image)
            )
        key = task.keys[visited]
        if rules.decay != NO_DECAY and visited >= next_check:
            if is_settled(rules, task.keys, kept, key):
                break
            next_check += next_check // 4 + 1
        visited += 1
        if survives(job, task, &key):
            task.keys[kept] = key
            kept += 1
    if rules.decay != NO_DECAY:
        sort_front(task.keys, task.spare, kept, rules.per_image)
    task.count = min(kept, rules.per_image)


cdef inline void swap_halves(Task* task) noexcept nogil:
    cdef size_t i
    for i in range(task.count):
        task.keys[i] = task.keys[i] << 32 | task.keys[i] >> 32


cdef void group_by_class(Task* task) noexcept nogil:
    cdef size_t i
    for i in range(task.count):
        task.spare[i] = <uint64_t>(<uint32_t>task.keys[i] // task.rows) << 32 | i
    sort_front(task.spare, task.spare + task.count, task.count, task.count)
    for i in range(task.count):
        task.spare[i] = task.keys[<uint32_t>task.spare[i]]
    task.keys = task.spare


cdef void run_tasks(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Job* job = <Job*>arg
    cdef Task* task
    cdef Class* state
    cdef size_t i, label, most
    for i in range(start, stop):
        task = &job.tasks[i]
        if not task.count:
            continue
        memset(task.states, 0, task.classes * sizeof(Class))
        find_candidates(job.rules, task)
        for label in range(task.classes):
            state = &task.states[label]
            state.rivals, state.max_overlap = BoxIndex(task.room, task.bounds, 0), job.rules.max_overlap
            most = min(state.found, job.rules.candidates)
            task.room += ceil_div(most, 4)
            task.bounds += most // BOXES_PER_BOUNDS
        choose_survivors(job, task)
        if job.rules.order == BY_BOX:
            swap_halves(task)
            sort_front(task.keys, task.spare, task.count, task.count)
            swap_halves(task)
        elif job.rules.order == BY_CLASS and task.classes > 1:
            group_by_class(task)


cdef size_t read_limit(limit) except? 0:
    if limit is not None and limit < 0:
        raise OperandError(f"a limit on boxes must not be negative, got {limit}")
    return MAX_DIM if limit is None else min(limit, MAX_DIM)


cdef class Suppress(Kernel):
    cdef Rules rules

    def __init__(self, rules, classes_last=False):
        cdef Rules* own = &self.rules
        own.min_score, own.max_overlap, own.shrink = rules.min_score, rules.max_overlap, rules.shrink
        own.extra, own.degenerate, own.classes_last = rules.inclusive, rules.degenerate, classes_last
        own.ignored_class = -1 if rules.ignored_class is None else rules.ignored_class
        own.candidates, own.per_class = read_limit(rules.candidates), read_limit(rules.per_class)
        own.per_image = read_limit(rules.per_image)
        own.decay = choose(("none", "linear", "gaussian"), rules.decay)
        own.sigma, own.min_decayed = rules.sigma, rules.min_decayed
        own.order = choose(("class", "score", "box"), rules.order)
        if own.decay == GAUSSIAN and not own.sigma >= 0:
            raise OperandError(f"a Gaussian decay must not be negative, got {rules.sigma}")

    cdef int check_offsets(self, Ctx* ctx, const Tensor* offsets, const Tensor* scores) noexcept nogil:
        cdef const int64_t* at = <int64_t*>offsets.data
        cdef int64_t i
        if offsets.dtype != INT64 or offsets.rank != 1 or not self.rules.classes_last or differ(scores.dim[0], 1):
            return mismatch(ctx, "offsets must be int64, and divide scores [1, boxes, classes]", offsets, scores)
        if at_load(ctx):
            return OK
        for i in range(1, offsets.dim[0]):
            if at[i] < at[i - 1]:
                return fail(ctx, "an image has a negative number of boxes")
        if offsets.dim[0] == 0 or at[0] != 0 or at[offsets.dim[0] - 1] != scores.dim[1]:
            return fail(ctx, "the images' numbers of boxes don't add up to the %lld boxes", <long long>scores.dim[1])
        return OK

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const Tensor* boxes = x[0]
        cdef const Tensor* scores = x[1]
        cdef int64_t rows = scores.dim[2 - self.rules.classes_last], classes = scores.dim[1 + self.rules.classes_last]
        if scores.rank != 3 or not 3 <= boxes.rank <= 4 or differ(boxes.dim[boxes.rank - 1], 4):
            return mismatch(ctx, "needs boxes of four coordinates, and scores of rank 3", boxes, scores)
        if differ(boxes.dim[0], scores.dim[0]) or differ(boxes.dim[1], rows):
            return mismatch(ctx, "the boxes don't match their scores", boxes, scores)
        if boxes.rank == 4 and differ(boxes.dim[2], classes):
            return mismatch(ctx, "the boxes don't match their scores", boxes, scores)
        if boxes.dtype != FLOAT32 or scores.dtype != FLOAT32:
            return fail(ctx, "boxes and scores must be float32")
        if count == 3 and self.check_offsets(ctx, x[2], scores) != OK:
            return FAILED
        if count == 4 and (x[2].rank != 1 or differ(x[2].dim[0], 0) or x[3].dtype != FLOAT32 or x[3].rank != 0):
            return mismatch(ctx, "the largest overlap must be a float32 scalar, after empty offsets", x[3], x[2])
        y.dtype, y.rank, y.symbol, y.dim[1] = FLOAT64, 2, 0, 4
        if at_load(ctx):
            y.dim[0] = unknown(ctx)
            return OK
        if rows * classes > MAX_DIM:
            return refuse(ctx, "an image is limited to 2^31 - 1 scores", scores)
        cdef size_t images = x[2].dim[0] - 1 if count == 3 else scores.dim[0]
        cdef size_t each = classes * min(<size_t>rows, self.rules.candidates, self.rules.per_class)
        y.dim[0] = min(images * min(each, self.rules.per_image), elements(scores))
        return OK

    cdef Task* make_tasks(self, Ctx* ctx, Tensor** x, int count, const Job* job, size_t* total) noexcept nogil:
        cdef size_t rows = x[0].dim[1], classes = x[1].dim[1 + self.rules.classes_last], i, first_row
        cdef size_t images = x[2].dim[0] - 1 if count == 3 else x[1].dim[0]
        cdef const int64_t* offsets = <int64_t*>x[2].data if count == 3 else NULL
        cdef bint apart = self.rules.per_image == MAX_DIM and self.rules.order != BY_SCORE
        cdef size_t parts = classes if apart and not self.rules.classes_last else 1
        cdef Task* tasks = <Task*>ctx.scratch(ctx, images * parts * sizeof(Task))
        cdef Task* task
        total[0] = images * parts if tasks else 0
        for i in range(total[0]):
            task = &tasks[i]
            task.image, task.first_class, task.classes = i // parts, i % parts, classes // parts
            task.first_box = offsets[i] if offsets else 0
            task.rows = offsets[i + 1] - offsets[i] if offsets else rows
            first_row = task.first_box if offsets else task.image * rows
            task.scores = <float*>x[1].data + first_row * classes + task.first_class * rows
            task.boxes = <float*>x[0].data + first_row * job.row_floats + task.first_class * job.class_floats
        return tasks

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Rules rules = self.rules
        if count == 4:
            rules.max_overlap = (<const float*>x[3].data)[0]
        cdef Job job = Job(&rules, NULL, volume(x[0], 2, x[0].rank), 4 if x[0].rank == 4 else 0)
        cdef size_t tasks = 0, candidates = 0, i, k
        cdef Task* task
        job.tasks = self.make_tasks(ctx, x, count, &job, &tasks)
        if ctx.status != OK:
            return ctx.status
        cdef size_t classes = job.tasks[0].classes, scan_cost = elements(x[1]) // tasks // 4 + 1
        ctx.parallel_for(ctx, count_candidates, &job, tasks, scan_cost, 1)
        if ctx.status != OK:
            return ctx.status
        for i in range(tasks):
            candidates += job.tasks[i].count
        cdef uint64_t* keys = <uint64_t*>ctx.scratch(ctx, (3 * candidates + 1) * sizeof(uint64_t))
        cdef Class* states = <Class*>ctx.scratch(ctx, tasks * classes * sizeof(Class))
        cdef FourBoxes* room = <FourBoxes*>ctx.scratch(ctx, (candidates // 4 + tasks * classes) * sizeof(FourBoxes))
        cdef FourBounds* bounds = <FourBounds*>ctx.scratch(ctx, (candidates // BOXES_PER_BOUNDS + 1) * sizeof(FourBounds))
        if ctx.status != OK:
            return ctx.status
        for i in range(tasks):
            task = &job.tasks[i]
            task.keys, task.spare, task.states, task.room = keys, keys + task.count, states + i * classes, room
            keys, room = keys + 3 * task.count, room + task.count // 4 + classes
            task.bounds = bounds
            bounds += task.count // BOXES_PER_BOUNDS
        ctx.parallel_for(ctx, run_tasks, &job, tasks, scan_cost + 50 * candidates // tasks, 1)
        if ctx.status != OK:
            return ctx.status
        cdef double* out = <double*>y.data
        y.dim[0] = 0
        for i in range(tasks):
            task = &job.tasks[i]
            y.dim[0] += task.count
            for k in range(task.count):
                out[0], out[1] = task.image, task.first_class + <uint32_t>task.keys[k] // task.rows
                out[2], out[3] = task.first_box + <uint32_t>task.keys[k] % task.rows, score_of(task.keys[k])
                out += 4
        return OK
