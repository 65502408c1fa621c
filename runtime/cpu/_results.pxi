# The memory of a run's results: from malloc or recycled, for numpy to own; or a buffer that the caller has lent.


cdef void* numpy_malloc(void* context, size_t size) noexcept nogil:
    return recycled_allocate(size)


cdef void* numpy_calloc(void* context, size_t count, size_t size) noexcept nogil:
    cdef void* block = recycled_allocate(count * size)  # numpy has checked the product
    return memset(block, 0, count * size) if block else NULL


cdef void* numpy_realloc(void* context, void* block, size_t size) noexcept nogil:
    return recycled_resize(block, size)


cdef void numpy_free(void* context, void* block, size_t size) noexcept nogil:
    recycled_free(block)


cdef object malloc_handler = new_malloc_handler()
cdef object recycling_handler = new_recycling_handler(numpy_malloc, numpy_calloc, numpy_realloc, numpy_free)


cdef inline bint is_lent(const Result* result) noexcept nogil:
    return result.data != NULL and result.buffer != NULL and result.data == result.buffer.data


cdef char* allocate_result(Frame* frame, Result* result, const Tensor* t, bint grows) noexcept nogil:
    cdef size_t size = byte_size(t)
    result.is_recycled = grows
    if result.buffer and not shapes_differ(result.buffer, t):
        result.data = result.buffer.data
    elif grows:
        result.data = <char*>recycled_reuse(size)
    # Where the system overcommits, malloc grants any size, and the process is killed as it fills it.
    if result.data == NULL and arena_could_hold(frame.arena, size):
        result.data = <char*>(recycled_allocate(size) if grows else malloc(max(size, 1)))
    return result.data


cdef void free_result(Result* result) noexcept nogil:
    if not is_lent(result):
        if result.is_recycled:
            recycled_free(result.data)
        else:
            free(result.data)
    result.data = NULL


cdef object hand_over(Result* result, const Tensor* t, buffer):
    if is_lent(result):  # a kernel may have found fewer rows than its rule allowed for
        return as_array(t, result.data).copy() if shapes_differ(result.buffer, t) else buffer
    array = as_array(t, result.data)
    adopt_data(array, recycling_handler if result.is_recycled else malloc_handler)
    result.data = NULL
    return array


cdef inline bint overlap(const Tensor* a, size_t a_size, const Tensor* b, size_t b_size) noexcept nogil:
    return <size_t>a.data < <size_t>b.data + b_size and <size_t>b.data < <size_t>a.data + a_size


cdef Tensor* borrow(Frame* frame, list buffers, int input_count, const int* overwritable) except NULL:
    """Lets each result use its buffer, where that cannot change what the run reads or gives.

    So a buffer must overlap no other, and no input, unless it is just the input that `overwritable` names for it.
    The caller frees what is returned.
    """
    cdef int count = len(buffers), i, k
    cdef Tensor* lent = <Tensor*>allocate(1, count * sizeof(Tensor) + (count + input_count) * sizeof(size_t))
    cdef size_t* sizes = <size_t*>(lent + count)  # of the buffers, and then of the inputs
    cdef const Tensor* other
    cdef cnp.ndarray array
    try:
        for i in range(count):
            if buffers[i] is not None:
                array = <cnp.ndarray?>buffers[i]
                if not cnp.PyArray_IS_C_CONTIGUOUS(array):
                    raise ValueError("a buffer is not contiguous")
                lent[i].data, sizes[i] = <char*>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)
                if sizes[i] and cnp.PyArray_ISCARRAY(array) and array.ndim <= MAX_RANK and array.dtype in DTYPES:
                    describe_operand(&lent[i], array.dtype, (<object>array).shape)
                    lent[i].data, frame.results[i].buffer = <char*>cnp.PyArray_DATA(array), &lent[i]
    except BaseException:
        PyMem_Free(lent)
        raise
    for k in range(input_count):
        sizes[count + k] = byte_size(&frame.slots[k].tensor)
    for i in range(count):
        for k in range(count + input_count if frame.results[i].buffer else 0):
            other = &lent[k] if k < count else &frame.slots[k - count].tensor
            if k == i or not overlap(&lent[i], sizes[i], other, sizes[k]):
                continue
            if k < count or k - count != overwritable[i] or other.data != lent[i].data or sizes[k] != sizes[i]:
                frame.results[i].buffer = NULL
    return lent
