"""Recognises the usual call, whose arrays are already as the executor takes them. feeds.py sees to every other."""

cimport numpy as cnp

from ..memory.limit import NEGLIGIBLE_BYTES

cnp.import_array()


def plain_arrays(specs, feeds, bint copy):
    """What `bind` would return, or None."""
    if type(feeds) is dict and len(<dict>feeds) == len(specs):
        arrays = [(<dict>feeds).get(spec[0]) for spec in specs]
    elif type(feeds) is list or type(feeds) is tuple:
        arrays = list(feeds)
    else:
        arrays = [feeds]
    if len(arrays) != len(specs):
        return None
    cdef Py_ssize_t index = 0
    for spec in specs:
        if not (cnp.PyArray_CheckExact(array := arrays[index]) and fits(<cnp.ndarray>array, spec)):
            return None
        if copy:
            if cnp.PyArray_NBYTES(<cnp.ndarray>array) > NEGLIGIBLE_BYTES:
                return None
            arrays[index] = cnp.PyArray_NewCopy(<cnp.ndarray>array, cnp.NPY_CORDER)
        index += 1
    return arrays


cdef bint fits(cnp.ndarray array, spec) except -1:
    _, dtype, shape = <tuple>spec
    if array.descr is not dtype and array.descr != dtype:  # an unpickled array has a dtype of its own
        return False
    if not cnp.PyArray_ISCARRAY_RO(array) or cnp.PyArray_NDIM(array) != len(shape):
        return False
    cdef int axis = 0
    for size in shape:
        if size is not None and <Py_ssize_t>size != cnp.PyArray_DIM(array, axis):
            return False
        axis += 1
    return not (spec._form or spec.lod_level)
