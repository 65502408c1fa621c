"""Steps over the fields of a protobuf message in a file, to tell where the large ones lie. It decodes none."""

from libc.stdint cimport uint64_t

cdef enum:
    VARINT = 0  # wire types
    SIZED = 2
    LONGEST_HEAD = 15  # bytes of a tag and a number
    WINDOW = 4096  # bytes that are read at a time


cdef Py_ssize_t read_varint(bytes data, Py_ssize_t at, Py_ssize_t most, uint64_t* number) except -2:
    """Where it ends; or -1 if it is cut short, or has more than `most` bytes."""
    cdef Py_ssize_t index
    cdef unsigned char byte
    number[0] = 0
    for index in range(min(most, len(data) - at)):
        byte = data[at + index]
        number[0] |= <uint64_t>(byte & 127) << 7 * index
        if byte < 128:
            return at + index + 1
    return -1


def large_fields(file, Py_ssize_t start, Py_ssize_t stop, uint64_t least, Py_ssize_t most):
    """How many fields were seen, up to `most` or the first irregular one; and those of over `least` bytes.

    Each of them is its number, where its tag ends, and where its contents start and stop.
    """
    cdef Py_ssize_t seen = 0, at = start, base = start, after_tag, after_head
    cdef uint64_t tag, length = 0
    cdef bytes window = b""
    found = []
    while at < stop and seen < most:
        if at + LONGEST_HEAD > base + len(window):
            base = file.seek(at)
            window = file.read(WINDOW)
        after_tag = read_varint(window, at - base, 5, &tag)
        after_head = -1 if after_tag < 0 else read_varint(window, after_tag, 10 if tag & 7 == VARINT else 5, &length)
        length *= tag & 7 == SIZED
        if after_head < 0 or tag & 7 not in (VARINT, SIZED) or base + after_head + <Py_ssize_t>length > stop:
            break
        seen, at = seen + 1, base + after_head + length
        if length > least:
            found.append((tag >> 3, base + after_tag, base + after_head, at))
    return seen, found
