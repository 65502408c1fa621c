"""Leaves an ONNX file's large tensors where they lie, so that each is read once, straight into its own array.

The protobuf library cannot tell where a field is, and would copy every weight twice. So it gets the file with a short
token in place of each large tensor's data. Whatever is irregular stays as it is, for the library to judge.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase

from ...memory.limit import require_memory
from ..read_ahead import ReadAhead
from ._fields import large_fields

TOKEN_BYTES = 16
_LARGE = 16 << 10  # bytes
_SMALL_FILE = 1 << 20  # whose copies cost less than this search
_MOST_FIELDS, _MOST_DEPTH = 200_000, 12  # that are searched, which bounds the time
_DATA = "data"
# By message and field's number, what lies on the way to a tensor's raw data.
_INSIDE = {
    ("Model", 7): "Graph",
    ("Graph", 1): "Node",
    ("Graph", 5): "Tensor",
    ("Node", 5): "Attr",
    ("Attr", 5): "Tensor",
    ("Attr", 6): "Graph",
    ("Tensor", 9): _DATA,
}


class Hollow:
    def __init__(self, size: int, rest: bytes, tensors: ReadAhead) -> None:
        """Of a file of that size. `rest` parses as the file does, but for the tokens, which name the tensors."""
        self.size, self.rest, self.tensors = size, rest, tensors


@contextmanager
def hollowed(file: BufferedIOBase, size: int) -> Iterator[Hollow]:
    """The tensors are whole once the block has ended."""
    search = _Search(file)
    rest = search.read(size)
    # All at once, since the tensors' memory looks free until it is filled. The rest is parsed, and its tensors copied.
    require_memory(size + len(rest), "reading the weights")
    with ReadAhead(file, search.spans) as tensors:
        yield Hollow(size, rest, tensors)


def without_tensors(file: BufferedIOBase, size: int) -> bytes:
    """For a reader that needs only the rest."""
    return _Search(file).read(size)


class _Search:
    def __init__(self, file: BufferedIOBase) -> None:
        self.file, self._fields_left = file, _MOST_FIELDS
        self.spans: dict[bytes, tuple[int, int]] = {}  # by its token, the offset and length of what was left out

    def read(self, size: int) -> bytes:
        return self._message("Model", 0, size, 0) if size > _SMALL_FILE else self._read(0, size)

    def _read(self, start: int, stop: int) -> bytes:
        self.file.seek(start)
        return self.file.read(stop - start)

    def _message(self, kind: str, start: int, stop: int, depth: int) -> bytes:
        if kind == _DATA:
            self.spans[token := os.urandom(TOKEN_BYTES)] = start, stop - start  # which no file can hold by design
            return token
        most = self._fields_left if depth < _MOST_DEPTH else 0
        seen, large = large_fields(self.file, start, stop, _LARGE, most)
        self._fields_left -= seen
        parts = []
        for number, after_tag, first, end in large:
            if inner := _INSIDE.get((kind, number)):
                body = self._message(inner, first, end, depth + 1)
                parts += [self._read(start, after_tag), _as_varint(len(body)), body]
                start = end
        if not parts:
            return self._read(start, stop)
        parts.append(self._read(start, stop))
        require_memory(sum(map(len, parts)), "reading the program")
        return b"".join(parts)


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)
