# Tells which nodes give equal results. Part of _rewriter.pyx.

cdef enum:
    MOST_COMPARED = 8  # elements. A larger constant equals only itself


@cython.final
@cython.no_gc  # nothing that it holds leads back to it
cdef class Signature:
    cdef object op, operands
    cdef dict attrs
    cdef Py_hash_t hashed

    def __hash__(self):
        return self.hashed

    def __eq__(self, Signature other):
        return self.op is other.op and self.operands == other.operands and self.attrs == other.attrs


cdef Signature signature_of(op, list inputs, dict attrs):
    """Equal for nodes that are known to give equal results; None for an op that is not pure."""
    if not isinstance(op, Op) or not (op is size or op.pure):
        return None
    cdef Signature signature = Signature.__new__(Signature)
    if op is size:
        signature.op, signature.operands, signature.attrs = op, inputs[0].dims[attrs["axis"]], {}
    else:
        signature.op, signature.operands, signature.attrs = op, tuple([compared(x) for x in inputs]), attrs
    cdef size_t hashed = <size_t>hash(op) ^ <size_t>hash(signature.operands)
    for item in signature.attrs.items():  # in any order
        hashed += <size_t>hash(item)
    signature.hashed = hashed >> 1
    return signature


cdef inline object compared(x):
    array = x.const
    return x if array is None or array.size > MOST_COMPARED else (x.dtype, x.dims, array.tobytes())
