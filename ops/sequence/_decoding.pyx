"""Shape rules and kernels of the ops that choose paths."""

from libc.math cimport INFINITY
from libc.string cimport memmove

from ..base._kernel cimport *
from ._offsets cimport check_offsets

from ..base.errors import OperandError


cdef inline int positions(Tensor* y, int64_t count) noexcept nogil:
    y.dtype, y.rank, y.dim[0] = INT64, 1, count
    return OK


cdef struct Tagging:
    const Simd* simd
    const float* x
    const float* transitions
    const int64_t* offsets
    int64_t* y
    float* best  # [rows, tags]: the score of the best path to each
    size_t tags, scratch_bytes
    char* scratch


cdef inline size_t best_tag(size_t tags, const float* scores, const float* addends, size_t stride) noexcept nogil:
    cdef size_t tag, chosen = 0
    cdef float most = -INFINITY
    for tag in range(tags):
        if scores[tag] + addends[tag * stride] > most:
            chosen, most = tag, scores[tag] + addends[tag * stride]
    return chosen


cdef void tag_sequences(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    """The way forwards keeps only maxima, which vectorises; the way back finds again the one choice that it needs."""
    cdef Tagging* job = <Tagging*>arg
    cdef size_t n = job.tags, i, first, end, row
    cdef const float* between = job.transitions + 2 * n
    cdef float* sums = <float*>(job.scratch + lane * job.scratch_bytes)
    cdef float* best
    cdef const float* arriving
    for i in range(start, stop):
        first, end = job.offsets[i], job.offsets[i + 1]
        if first == end:
            continue
        for row in range(first, end):
            best, arriving = job.best + row * n, job.transitions
            if row > first:
                job.simd.binary(BIN_ADD, n, n, Block(between, n, 1), Block(best - n, 1, 0), sums, n)
                job.simd.reduce(BIN_MAX, -INFINITY, 1, 1, 0, n, n, n, sums, best)
                arriving = best
            job.simd.binary(BIN_ADD, 1, n, Block(arriving, 0, 1), Block(job.x + row * n, 0, 1), best, 0)
        job.y[end - 1] = best_tag(n, job.best + (end - 1) * n, job.transitions + n, 1)
        for row in range(end - 1, first, -1):
            job.y[row - 1] = best_tag(n, job.best + (row - 1) * n, between + job.y[row], n)


cdef class Viterbi(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t tags = x[1].dim[1]
        if (
            x[0].rank != 2 or x[1].rank != 2 or x[0].dtype != x[1].dtype or tags == 0 or differ(x[0].dim[1], tags)
            or (tags > 0 and differ(x[1].dim[0], tags + 2))
        ):
            return mismatch(ctx, "needs scores [rows, tags] and transitions [tags + 2, tags]", x[0], x[1])
        if check_float(ctx, x[0]) != OK or check_offsets(ctx, x[2], x[0].dim[0]) != OK:
            return FAILED
        return positions(y, x[0].dim[0])

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Tagging job
        cdef size_t sequences = x[2].dim[0] - 1
        job.simd, job.x, job.transitions = ctx.simd, <const float*>x[0].data, <const float*>x[1].data
        job.offsets, job.y, job.tags = <const int64_t*>x[2].data, <int64_t*>y.data, x[0].dim[1]
        job.best = <float*>ctx.scratch(ctx, elements(x[0]) * sizeof(float))
        job.scratch_bytes = job.tags * job.tags * sizeof(float)
        job.scratch = lane_scratch(ctx, &job.scratch_bytes)
        cdef size_t cost = (elements(x[0]) // sequences + 1) * (8 + 3 * ceil_div(job.tags, MAX_VLEN))
        if ctx.status == OK:
            ctx.parallel_for(ctx, tag_sequences, &job, sequences, cost, 1)
        return ctx.status


cdef inline float key(float score) noexcept nogil:
    return score if score == score else -INFINITY


cdef struct Ranking:
    # Of candidates, by their flat positions: the higher score, then the later prefix, then the earlier candidate.
    const float* scores
    int64_t columns  # of a prefix
    bint by_prefix  # the earlier prefix comes first, whatever the scores


cdef inline bint precedes(Ranking ranking, int64_t a, int64_t b) noexcept nogil:
    cdef float first = key(ranking.scores[a]), second = key(ranking.scores[b])
    if (ranking.by_prefix or first == second) and a // ranking.columns != b // ranking.columns:
        return (a < b) == ranking.by_prefix
    return first > second or (first == second and a < b)


cdef inline void sink(Ranking ranking, int64_t* heap, int64_t count, int64_t position, int64_t item) noexcept nogil:
    """Puts the item at or below a position, in a heap whose top is the last in the ranking."""
    cdef int64_t child = 2 * position + 1
    while child < count:
        child += child + 1 < count and precedes(ranking, heap[child], heap[child + 1])
        if not precedes(ranking, item, heap[child]):
            break
        heap[position] = heap[child]
        position, child = child, 2 * child + 1
    heap[position] = item


cdef void make_heap(Ranking ranking, int64_t* items, int64_t count) noexcept nogil:
    cdef int64_t position
    for position in range(count // 2 - 1, -1, -1):
        sink(ranking, items, count, position, items[position])


cdef void sort(Ranking ranking, int64_t* items, int64_t count) noexcept nogil:
    cdef int64_t end, item
    make_heap(ranking, items, count)
    for end in range(count - 1, 0, -1):
        item = items[end]
        items[end] = items[0]
        sink(ranking, items, end, 0, item)


cdef class Beam(Kernel):
    cdef int width

    def __init__(self, width):
        if width < 1:
            raise OperandError(f"a beam must have a positive size, got {width}")
        self.width = width


cdef class BeamStep(Beam):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[0].rank != 2 or x[1].rank != 1 or x[1].dtype != BOOL or differ(x[0].dim[0], x[1].dim[0]):
            return mismatch(ctx, "needs one row of scores for each prefix", x[0], x[1])
        if check_offsets(ctx, x[2], x[0].dim[0]) != OK:
            return FAILED
        if at_load(ctx):
            return positions(y, unknown(ctx))
        return positions(y, x[0].dim[0] + 1 + min(<int64_t>elements(x[0]), (x[2].dim[0] - 1) * self.width))

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const int64_t* sources = <const int64_t*>x[2].data
        cdef int64_t prefixes = x[0].dim[0], columns = x[0].dim[1], total = 0, i, prefix
        cdef int64_t* offsets = <int64_t*>y.data
        cdef int64_t* kept = offsets + prefixes + 1
        for i in range(x[2].dim[0] - 1):
            total += self.keep_best(<const float*>x[0].data, x[1].data, columns, sources[i], sources[i + 1], kept + total)
        i = 0
        for prefix in range(prefixes + 1):
            while i < total and kept[i] < prefix * columns:
                i += 1
            offsets[prefix] = i
        y.dim[0] = prefixes + 1 + total
        return OK

    cdef int64_t keep_best(
        self, const float* scores, const char* ended, int64_t columns, int64_t first, int64_t stop, int64_t* kept
    ) noexcept nogil:
        cdef Ranking ranking = Ranking(scores, columns, False)
        cdef int64_t count = 0, prefix, row, at, i
        cdef float least = -INFINITY
        cdef bint alive = False
        for prefix in range(first, stop):
            row = prefix * columns
            for at in range(row, row + (min(columns, 1) if ended[prefix] else columns)):
                if key(scores[at]) < least:
                    continue
                if count == self.width:
                    sink(ranking, kept, count, 0, at)
                else:
                    kept[count] = at
                    count += 1
                    if count < self.width:
                        continue
                    make_heap(ranking, kept, count)
                least = key(scores[kept[0]])
        for i in range(count):
            alive |= not ended[kept[i] // columns]
        sort(Ranking(scores, columns, True), kept, count)
        return count if alive else 0


cdef inline int64_t group_of(const int64_t* offsets, int64_t low, int64_t high, int64_t item) noexcept nogil:
    """The group in [low, high) that holds the item."""
    cdef int64_t middle
    while high - low > 1:
        middle = (low + high) // 2
        if offsets[middle] <= item:
            low = middle
        else:
            high = middle
    return low


cdef class BeamPaths(Beam):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef int64_t steps = read_size(ctx, x[4])
        if x[0].rank != 1 or x[1].rank != 1 or x[1].dtype != BOOL or differ(x[0].dim[0], x[1].dim[0]):
            return mismatch(ctx, "needs one score for each id", x[0], x[1])
        if ctx.status != OK or check_offsets(ctx, x[3], x[0].dim[0]) != OK:
            return FAILED
        if check_offsets(ctx, x[2], x[3].dim[0] - 1) != OK:
            return FAILED
        if at_load(ctx):
            return positions(y, unknown(ctx))
        if steps == 0 or (x[2].dim[0] - 1) % steps:
            return fail(ctx, "needs at least one step, and the same number of sources at each")
        cdef int64_t sources = (x[2].dim[0] - 1) // steps
        return positions(y, sources * self.width + 1 + min(sources * self.width, x[0].dim[0]) * steps)

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const float* scores = <const float*>x[0].data
        cdef const int64_t* sources = <const int64_t*>x[2].data
        cdef const int64_t* prefixes = <const int64_t*>x[3].data
        cdef int64_t steps = (<const int64_t*>x[4].data)[0], each = (x[2].dim[0] - 1) // steps
        cdef int64_t source, last, first, found, i, length, total = 0
        cdef int64_t* offsets = <int64_t*>y.data
        cdef int64_t* paths = offsets + each * self.width + 1
        cdef int64_t* ranked  # a source's last candidates, each where its path's offset will go
        offsets[0] = 0
        for source in range(each):
            ranked, last = offsets + source * self.width + 1, steps
            while True:
                last -= 1
                first = prefixes[sources[last * each + source]]
                found = prefixes[sources[last * each + source + 1]] - first
                if found or last == 0:
                    break
            if found > self.width:
                return fail(ctx, "a source has %lld candidates, for a beam of %d", <long long>found, self.width)
            for i in range(found):
                ranked[i] = first + i
            sort(Ranking(scores, first + found, False), ranked, found)
            for i in range(self.width):
                length = self.trace(x, each, last, ranked[i], paths + total) if i < found else 0
                if length < 0:
                    return fail(ctx, "a step has more prefixes than the step before it has candidates")
                total += length
                ranked[i] = total
        y.dim[0] = each * self.width + 1 + total
        return OK

    cdef int64_t trace(self, Tensor** x, int64_t each, int64_t last, int64_t at, int64_t* path) noexcept nogil:
        """Writes the path that ends with candidate `at`, and gives its length, or -1 if it is broken."""
        cdef const int64_t* sources = <const int64_t*>x[2].data
        cdef const int64_t* prefixes = <const int64_t*>x[3].data
        cdef int64_t step, first, start = last
        path[last] = at
        for step in range(last, 0, -1):
            first = sources[step * each]
            at = group_of(prefixes, first, sources[(step + 1) * each], at) - first + prefixes[sources[(step - 1) * each]]
            if at >= prefixes[first]:
                return -1
            if not x[1].data[at]:
                start -= 1
                path[start] = at
        memmove(path, path + start, (last + 1 - start) * sizeof(int64_t))
        return last + 1 - start


cdef class Ancestors(Kernel):
    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[0].rank != 3 or x[0].dtype != INT64:
            return refuse(ctx, "parents must be int64 [steps, sources, beams]", x[0])
        copy_type(y, x[0])
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef const int64_t* parents = <const int64_t*>x[0].data
        cdef int64_t* out = <int64_t*>y.data
        cdef long long beams = y.dim[2], step = y.dim[1] * beams, total = y.dim[0] * step, i
        for i in range(total - 1, -1, -1):
            out[i] = i % beams if i >= total - step else parents[i + step - i % beams + out[i + step]]
            if not 0 <= out[i] < beams:
                return fail(ctx, "parent %lld is outside [0, %lld)", <long long>out[i], beams)
        return OK
