"""Writes Python's plain values as a stream of 64-bit words, and reads them back.

A value starts with a word that holds its tag and a number. Whatever is not plain is written as a kind and some plain
parts, and the reader's caller has a function for each kind. So the stream itself can name nothing to call.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cdef enum:
    TAG_BITS = 4

cdef enum:  # with what the number is
    SINGLETON  # its place in SINGLETONS
    INTEGER  # the value
    FLOAT  # nothing; the next word has the bits
    AGAIN  # which of the values with the later tags it repeats, in the order that they ended
    TEXT, BYTES, LARGE_INTEGER  # the bytes that follow, before they are padded to a word
    TUPLE, LIST, DICT  # the items that follow
    MADE  # the parts that follow the kind

cdef tuple SINGLETONS = (None, False, True)


@cython.final
cdef class Writer:
    cdef readonly bytearray words
    cdef object take_apart
    cdef dict numbers  # by a text, or by any other value's id
    cdef list written  # kept, or their ids could be reused

    def __init__(self, take_apart):
        """`take_apart(value)` gives the kind, and then the parts, of a value that is not plain."""
        self.words, self.take_apart, self.numbers, self.written = bytearray(), take_apart, {}, []

    cdef int start(self, int tag, int64_t number) except -1:
        cdef int64_t word = number * (1 << TAG_BITS) + tag
        self.words.extend((<char*>&word)[:8])
        return 0

    cdef int write_bytes(self, int tag, bytes data) except -1:
        self.start(tag, len(data))
        self.words.extend(data + bytes(-len(data) & 7))
        return 0

    def write(self, value):
        cdef double real
        kind = type(value)
        if value is None or kind is bool:
            self.start(SINGLETON, 0 if value is None else 1 + value)
        elif kind is int and value.bit_length() < 63 - TAG_BITS:
            self.start(INTEGER, value)
        elif kind is float:
            real = value
            self.start(FLOAT, 0)
            self.words.extend((<char*>&real)[:8])
        elif (key := value if kind is str else id(value)) in self.numbers:
            self.start(AGAIN, self.numbers[key])
        else:
            self.write_new(value, kind)
            self.numbers[key] = len(self.written)
            self.written.append(value)

    cdef int write_new(self, value, kind) except -1:
        if kind is str:
            return self.write_bytes(TEXT, value.encode(errors="surrogatepass"))
        if kind is bytes:
            return self.write_bytes(BYTES, value)
        if kind is int:
            return self.write_bytes(LARGE_INTEGER, b"%x" % value)
        if kind is tuple or kind is list:
            self.start(TUPLE if kind is tuple else LIST, len(value))
            items = value
        elif kind is dict:
            self.start(DICT, len(value))
            items = [part for item in value.items() for part in item]
        else:
            items = self.take_apart(value)
            self.start(MADE, len(items) - 1)
        for item in items:
            self.write(item)
        return 0


@cython.final
cdef class Reader:
    cdef const unsigned char[::1] words
    cdef Py_ssize_t position
    cdef dict makers
    cdef list seen

    def __init__(self, words, dict makers):
        """`makers[kind](*parts)` gives a value that is not plain."""
        self.words, self.makers, self.seen = words, makers, []

    cdef const char* take(self, int64_t size) except NULL:
        if not 0 <= size <= self.words.shape[0] - self.position:
            raise ValueError("the words are cut short")
        cdef const char* start = <const char*>&self.words[0] + self.position
        self.position += (size + 7) & ~7
        return start

    cdef list items(self, int64_t count, int depth):
        return [self.value(depth + 1) for _ in range(count)]

    def read(self):
        """The next value. Raises ValueError, LookupError or TypeError if the words hold none."""
        return self.value(0)

    cdef object value(self, int depth):
        cdef int64_t number
        cdef double real
        memcpy(&number, self.take(8), 8)
        cdef int tag = number & ((1 << TAG_BITS) - 1)
        number >>= TAG_BITS
        if tag == INTEGER:
            return number
        if tag == AGAIN:
            return self.seen[number]
        if tag == SINGLETON:
            return SINGLETONS[number]
        if tag == FLOAT:
            memcpy(&real, self.take(8), 8)
            return real
        if depth > 100:
            raise ValueError("the values nest too deeply")
        if tag == TEXT:
            made = PyUnicode_DecodeUTF8(self.take(number), number, "surrogatepass")
        elif tag == BYTES:
            made = <bytes>self.take(number)[:number]
        elif tag == LARGE_INTEGER:
            made = int(<bytes>self.take(number)[:number], 16)
        elif tag == TUPLE:
            made = tuple(self.items(number, depth))
        elif tag == LIST:
            made = self.items(number, depth)
        elif tag == DICT:
            parts = self.items(2 * number, depth)
            made = dict(zip(parts[::2], parts[1::2]))
        else:
            maker = self.makers[self.value(depth + 1)]
            made = maker(*self.items(number, depth))
        self.seen.append(made)
        return made
