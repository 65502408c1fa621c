"""An entry's file: its arrays, its values as words, the offset of those, and a checksum of all that."""

import os
from collections.abc import Sequence
from io import BufferedRandom
from typing import Any

import numpy as np

from ...ops.base._kernel import InstructionSet
from ._contents import Mapping, checksum, checksum_of_file
from ._words import Reader, Writer
from .values import ALIGNMENT, Dismantler, makers

_OFFSET_BYTES, _CHECKSUM_BYTES = 8, 16


class Contents:
    """Raises Unstorable if one of the values is."""

    def __init__(self, values: Sequence[Any], isa: InstructionSet) -> None:
        writer = Writer(dismantler := Dismantler(isa))
        for value in values:
            writer.write(value)
        self._arrays, self._tail = dismantler.arrays, writer.words + dismantler.size.to_bytes(_OFFSET_BYTES, "little")
        self.size = dismantler.size + len(self._tail) + _CHECKSUM_BYTES

    def write(self, file: BufferedRandom) -> None:
        """There is no fsync: what a power cut spoils, the checksum finds."""
        for array in self._arrays:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.write(bytes(-array.nbytes % ALIGNMENT))
        file.write(self._tail)
        file.flush()
        file.write(checksum_of_file(file.fileno()))
        file.flush()


def open_values(path: str, isa: InstructionSet) -> Reader:
    """Their arrays are read-only views of the file. Raises OSError or ValueError unless it is whole."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        memory = np.frombuffer(Mapping(descriptor), np.uint8)
    finally:
        os.close(descriptor)
    body = memory[:-_CHECKSUM_BYTES]
    if checksum(body) != memory[-_CHECKSUM_BYTES:].tobytes():
        raise ValueError("the entry is damaged")
    start = int.from_bytes(body[-_OFFSET_BYTES:].tobytes(), "little")
    return Reader(body[start:-_OFFSET_BYTES], makers(memory, isa))
