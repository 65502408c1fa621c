from libc.stdint cimport int64_t

from ._kernel cimport Ctx, Kernel, Tensor, item_size, volume

cdef enum:
    MAX_ROW_OPERANDS = 8


cdef struct Rows:
    int64_t first, stop


# A kernel that can compute some rows (axis 1) of an NHWC output. They get the bits that they would in a whole run.
cdef class RowKernel(Kernel):
    cdef int64_t row_unit  # if not 0, rows are asked for from a multiple of this, and to a multiple or to the end
    cdef size_t weight_bytes  # read for any number of rows
    cdef bint planar  # the first operand is NCHW, so it is needed whole

    # The first operand's rows that those of the output read, padding included. The other operands line up with y.
    cdef Rows source_rows(self, Tensor** x, const Tensor* y, Rows rows) noexcept nogil
    # As run. Unless the rows are all of y's, the batch is of one image, and only the rows that are read need exist.
    cdef int run_rows(self, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil


cdef inline Tensor sliced(const Tensor* whole, Rows rows) noexcept nogil:
    cdef Tensor part = whole[0]
    if part.data and part.rank == 4 and part.dim[1] != 1:
        part.data += rows.first * volume(whole, 2, 4) * item_size(part.dtype)
        part.dim[1] = rows.stop - rows.first
    return part


# run_rows for any kernel whose operands all line up with y, or are broadcast along its rows.
cdef int run_on_slices(Kernel kernel, Ctx* ctx, Tensor** x, int count, Tensor* y, Rows rows) noexcept nogil
