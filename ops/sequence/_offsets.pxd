# Checks offsets that cut rows into sequences. They may come from any tensor, so each kernel that uses them checks.

from ..base._kernel cimport *


cdef inline int check_offsets(Ctx* ctx, const Tensor* offsets, int64_t rows) noexcept nogil:
    """That they rise from 0 to `rows`, or to any number if that is negative. At load, only their type."""
    cdef const int64_t* at = <const int64_t*>offsets.data
    cdef int64_t i, count = offsets.dim[0]
    if offsets.dtype != INT64 or offsets.rank != 1:
        return refuse(ctx, "LoD must be a vector of int64 offsets", offsets)
    if at_load(ctx):
        return OK
    if count == 0:
        return fail(ctx, "needs sequences, but its input has no LoD")
    if at[0] != 0:
        return fail(ctx, "LoD must start at 0, got %lld", <long long>at[0])
    for i in range(1, count):
        if at[i] < at[i - 1]:
            return fail(ctx, "LoD must not fall, got %lld after %lld", <long long>at[i], <long long>at[i - 1])
    if differ(at[count - 1], rows):
        return fail(ctx, "LoD ends at %lld, but there are %lld rows", <long long>at[count - 1], <long long>rows)
    return OK


cdef inline int64_t sequence_count(Ctx* ctx, const Tensor* offsets) noexcept nogil:
    return quotient(ctx, offsets.dim[0], -1, 1)


cdef inline int check_sequences(Ctx* ctx, const Tensor* x, const Tensor* offsets) noexcept nogil:
    return check_offsets(ctx, offsets, x.dim[0]) if x.rank else refuse(ctx, "needs a tensor with rows", x)
