"""The shape rule and kernel of ensembles of decision trees."""

cimport cython
from cython cimport floating
from libc.math cimport NAN

import numpy as np

from ..base._kernel cimport *

from ..base.errors import OperandError


cdef enum:
    WALKS = 256  # made in step, so that each one's loads overlap the others'
    FEWEST_ROWS = 8  # for one core
    BLOCK_ROWS = 64  # that go through a tree while it is in the cache
    TOTAL = 0
    LEAST = 1


cdef struct FloatNode:
    float low, high
    uint32_t feature
    uint32_t children[2]


cdef struct DoubleNode:
    double low, high
    uint32_t feature
    uint32_t children[2]


ctypedef fused Node:
    FloatNode
    DoubleNode


cdef struct Job:
    const char* x
    char* y
    const char* nodes
    const char* weights
    const uint32_t* roots
    const uint32_t* offsets
    const uint32_t* targets
    size_t trees, features, width
    int kind


cdef struct Walk:
    uint32_t node, index
    size_t row  # where its features start


cdef inline void descend(const Node* nodes, const floating* x, Walk* walks, size_t count, uint32_t* leaves) noexcept nogil:
    """Takes all the walks down a level at a time. Those that have ended drop out, and no branch depends on which."""
    cdef const Node* node
    cdef floating value
    cdef Walk walk
    cdef size_t i, going
    while count:
        going = 0
        for i in range(count):
            walk = walks[i]
            node = nodes + walk.node
            value = x[walk.row + node.feature]
            walk.node = leaves[walk.index] = node.children[<int>(value >= node.low) & <int>(value <= node.high)]
            walks[going] = walk
            going += nodes[walk.node].children[0] != walk.node  # a leaf is its own child
        count = going


cdef inline void vote(const Job* job, uint32_t leaf, floating* y) noexcept nogil:
    cdef const floating* weights = <const floating*>job.weights
    cdef size_t i
    cdef floating* score
    for i in range(job.offsets[leaf], job.offsets[leaf + 1]):
        score = y + job.targets[i]
        if job.kind == TOTAL:
            score[0] += weights[i]
        elif not (score[0] <= weights[i] if job.kind == LEAST else score[0] >= weights[i]):
            score[0] = weights[i]


cdef void score_block(const Job* job, const Node* nodes, const floating* x, floating* y, size_t count) noexcept nogil:
    """Takes the pairs of a tree and a row in order: many rows share a tree, and a lone row walks several trees.

    Either way a row's votes come in the trees' order, which makes its bits independent of the rows beside it.
    """
    cdef Walk walks[WALKS]
    cdef uint32_t leaves[WALKS]
    cdef size_t first = 0, trees, tree, row, i
    for i in range(count * job.width):
        y[i] = 0 if job.kind == TOTAL else NAN
    while first < job.trees:
        trees = min(WALKS // count, job.trees - first)
        for tree in range(trees):
            for row in range(count):
                walks[tree * count + row] = Walk(job.roots[first + tree], tree * count + row, row * job.features)
        descend(nodes, x, &walks[0], trees * count, &leaves[0])
        for tree in range(trees):
            for row in range(count):
                vote(job, leaves[tree * count + row], y + row * job.width)
        first += trees
    if job.kind != TOTAL:
        for i in range(count * job.width):
            if y[i] != y[i]:
                y[i] = 0


cdef inline void score_rows(const Job* job, const Node* nodes, floating* y, size_t start, size_t stop) noexcept nogil:
    cdef const floating* x = <const floating*>job.x
    while start < stop:
        score_block(job, nodes, x + start * job.features, y + start * job.width, min(stop - start, <size_t>BLOCK_ROWS))
        start += BLOCK_ROWS


cdef void score_floats(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    score_rows(job, <const FloatNode*>job.nodes, <float*>job.y, start, stop)


cdef void score_doubles(void* arg, int lane, size_t start, size_t stop) noexcept nogil:
    cdef Job* job = <Job*>arg
    score_rows(job, <const DoubleNode*>job.nodes, <double*>job.y, start, stop)


cdef object indices(array, tuple shape, int64_t limit, str name):
    if array.shape != shape:
        raise OperandError(f"the trees' {name} must have shape {shape}, got {array.shape}")
    if array.size and not 0 <= array.min() <= array.max() < limit:
        raise OperandError(f"the trees' {name} must be from 0 to {limit - 1}, got {array.min()} to {array.max()}")
    return np.ascontiguousarray(array, np.uint32)


@cython.boundscheck(False)
cdef object depths_of(const uint32_t[:, ::1] children):
    """The most steps from each node to a leaf. A node is taken once all its parents are, so one in a cycle never is."""
    cdef uint32_t count = children.shape[0], node, child, taken = 0, found = 0
    cdef int side
    depths = np.zeros(count, np.uint32)
    cdef uint32_t[::1] parents = depths.copy(), order = depths.copy(), depth = depths
    for node in range(count):
        if children[node, 0] != node or children[node, 1] != node:
            parents[children[node, 0]] += 1
            parents[children[node, 1]] += 1
    for node in range(count):
        if not parents[node]:
            order[found] = node
            found += 1
    while taken < found:
        node = order[taken]
        taken += 1
        for side in range(2):
            child = children[node, side]
            if child != node:
                parents[child] -= 1
                if not parents[child]:
                    order[found] = child
                    found += 1
    if found < count:
        raise OperandError("a tree has a cycle")
    while found:
        found -= 1
        node = order[found]
        if children[node, 0] != node:
            depth[node] = 1 + max(depth[children[node, 0]], depth[children[node, 1]])
    return depths


cdef class ForestScores(Kernel):
    cdef Job job
    cdef tuple arrays  # that the job points into
    cdef int dtype
    cdef int64_t least_features
    cdef readonly size_t row_cost  # at most, in vector operations

    def __init__(self, forest, kind):
        count, votes, dtype = forest.features.size, forest.weights.size, forest.weights.dtype
        if not 0 <= forest.width <= MAX_DIM or max(count, votes) > MAX_DIM:
            raise OperandError("the trees' targets, nodes and votes must each number from 0 to 2^31 - 1")
        if dtype not in (np.float32, np.float64) or forest.bounds.dtype != dtype:
            raise OperandError("the trees' bounds and weights must be both float32 or both float64")
        if forest.bounds.shape != (count, 2) or forest.weights.ndim != 1:
            raise OperandError("the trees need two bounds for each node, and a list of weights")
        children = indices(forest.children, (count, 2), count, "children")
        roots = indices(forest.roots, (forest.roots.size,), count, "roots")
        offsets = indices(forest.offsets, (count + 1,), votes + 1, "offsets")
        targets = indices(forest.targets, (votes,), forest.width, "targets")
        nodes = np.empty(count, np.dtype([("bounds", dtype, 2), ("feature", "u4"), ("children", "u4", 2)], align=True))
        nodes["feature"] = indices(forest.features, (count,), MAX_DIM, "features")
        nodes["bounds"], nodes["children"] = forest.bounds, children
        most_votes = int(np.diff(forest.offsets).max(initial=0))
        self.row_cost = 4 * int(depths_of(children)[roots].sum()) + len(roots) * (4 + most_votes) + forest.width
        self.least_features = int(nodes["feature"].max()) + 1 if count else 0
        self.dtype = FLOAT32 if dtype == np.float32 else FLOAT64
        nodes, weights = nodes.view(np.uint8), np.ascontiguousarray(forest.weights)
        self.arrays = nodes, weights, roots, offsets, targets
        self.job.nodes, self.job.weights = array_data(nodes), array_data(weights)
        self.job.roots, self.job.offsets = <uint32_t*>array_data(roots), <uint32_t*>array_data(offsets)
        self.job.targets = <uint32_t*>array_data(targets)
        self.job.trees, self.job.width, self.job.kind = len(roots), forest.width, choose(("sum", "min", "max"), kind)

    cdef int shape(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        if x[0].rank != 2 or x[0].dtype != self.dtype:
            return refuse(ctx, "needs rows of features, of the trees' dtype", x[0])
        if 0 <= x[0].dim[1] < self.least_features:
            return fail(
                ctx, "the trees read %lld features, but a row has %lld",
                <long long>self.least_features, <long long>x[0].dim[1],
            )
        copy_type(y, x[0])
        y.dim[1] = self.job.width
        return OK

    cdef int run(self, Ctx* ctx, Tensor** x, int count, Tensor* y) noexcept nogil:
        cdef Job job = self.job
        cdef RangeFn score = score_floats
        if self.dtype == FLOAT64:
            score = score_doubles
        job.x, job.y, job.features = x[0].data, y.data, x[0].dim[1]
        ctx.parallel_for(ctx, score, &job, y.dim[0], self.row_cost, FEWEST_ROWS)
        return OK
