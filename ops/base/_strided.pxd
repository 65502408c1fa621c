# Walks a contiguous output in two-dimensional blocks, beside up to three operands with strides of their own.

from libc.stddef cimport ptrdiff_t

from ._kernel cimport MAX_RANK, Ctx, Tensor, ceil_div, item_size, volume

cdef enum:
    BLOCK_ELEMENTS = 4096  # 16 KB of floats


cdef struct Piece:
    size_t rows, cols, y_row
    char* y
    char* x[3]
    ptrdiff_t row[3]  # strides, in elements
    ptrdiff_t step[3]


ctypedef void (*PieceFn)(const Walk* walk, const Piece* piece) noexcept nogil


cdef struct Walk:
    Ctx* ctx
    PieceFn visit
    int kind  # for visit's own use
    Tensor** x
    Tensor* y
    int operands, rank
    size_t dim[MAX_RANK + 2]
    ptrdiff_t stride[3][MAX_RANK + 2]
    ptrdiff_t origin  # of the first operand
    size_t block_rows, block_cols


cdef inline size_t row_bytes(const Tensor* x, int axis) noexcept nogil:
    return volume(x, axis, x.rank) * item_size(x.dtype)


cdef inline void start_walk(Walk* walk, Ctx* ctx, Tensor** x, int operands, Tensor* y) noexcept nogil:
    """Begin with two axes of size 1, so that there is always a block."""
    cdef int k
    walk.ctx, walk.x, walk.y, walk.operands, walk.rank, walk.origin = ctx, x, y, operands, 2, 0
    walk.dim[0] = walk.dim[1] = 1
    for k in range(3):
        walk.stride[k][0] = walk.stride[k][1] = 0


cdef inline void add_axis(Walk* walk, size_t size, const ptrdiff_t* strides) noexcept nogil:
    """Append an inner axis, merged into the last one if every operand allows."""
    cdef int k, last = walk.rank - 1
    cdef bint merges = True
    if size == 1:
        return
    for k in range(walk.operands):
        merges &= walk.dim[last] == 1 or walk.stride[k][last] == strides[k] * <ptrdiff_t>size
    if not merges:
        last += 1
        walk.rank += 1
        walk.dim[last] = 1
    walk.dim[last] *= size
    for k in range(walk.operands):
        walk.stride[k][last] = strides[k]


cdef inline void broadcast_walk(Walk* walk, Ctx* ctx, Tensor** x, int operands, Tensor* y) noexcept nogil:
    cdef ptrdiff_t strides[MAX_RANK][3]
    cdef ptrdiff_t stride
    cdef int k, axis, own
    start_walk(walk, ctx, x, operands, y)
    for k in range(operands):
        stride = 1
        for axis in reversed(range(y.rank)):
            own = axis - y.rank + x[k].rank
            strides[axis][k] = stride if own >= 0 and x[k].dim[own] != 1 else 0
            stride *= x[k].dim[own] if own >= 0 else 1
    for axis in range(y.rank):
        add_axis(walk, y.dim[axis], strides[axis])


cdef inline void walk_blocks(void* job, int lane, size_t start, size_t stop) noexcept nogil:
    cdef const Walk* walk = <Walk*>job
    cdef int last = walk.rank - 1, k, axis
    cdef size_t rows = walk.dim[last - 1], cols = walk.dim[last], item, row, col, outer, rest
    cdef size_t across = ceil_div(cols, walk.block_cols), down = ceil_div(rows, walk.block_rows)
    cdef ptrdiff_t offset
    cdef Piece piece
    piece.y_row = cols
    for item in range(start, stop):
        col, row = item % across * walk.block_cols, item // across % down * walk.block_rows
        outer = item // across // down
        piece.rows, piece.cols = min(walk.block_rows, rows - row), min(walk.block_cols, cols - col)
        piece.y = walk.y.data + ((outer * rows + row) * cols + col) * item_size(walk.y.dtype)
        for k in range(walk.operands):
            piece.row[k], piece.step[k] = walk.stride[k][last - 1], walk.stride[k][last]
            offset = (walk.origin if k == 0 else 0) + <ptrdiff_t>row * piece.row[k] + <ptrdiff_t>col * piece.step[k]
            rest = outer
            for axis in reversed(range(1, last - 1)):
                offset += <ptrdiff_t>(rest % walk.dim[axis]) * walk.stride[k][axis]
                rest //= walk.dim[axis]
            piece.x[k] = walk.x[k].data + offset * <ptrdiff_t>item_size(walk.x[k].dtype)
        walk.visit(walk, &piece)


cdef inline int run_walk(Walk* walk, PieceFn visit, int kind) noexcept nogil:
    cdef int last = walk.rank - 1, axis
    cdef size_t rows = walk.dim[last - 1], cols = walk.dim[last]
    # A transposing block is at least a cache line tall.
    cdef size_t least_rows = 1 if -1 <= walk.stride[0][last] <= 1 else min(rows, 16)
    walk.visit, walk.kind = visit, kind
    walk.block_cols = min(cols, BLOCK_ELEMENTS // least_rows)
    walk.block_rows = min(rows, BLOCK_ELEMENTS // walk.block_cols)
    cdef size_t items = ceil_div(cols, walk.block_cols) * ceil_div(rows, walk.block_rows)
    for axis in range(last - 1):
        items *= walk.dim[axis]
    walk.ctx.parallel_for(walk.ctx, walk_blocks, walk, items, 20 + walk.block_rows * (walk.block_cols // 8 + 2), 1)
    return walk.ctx.status
