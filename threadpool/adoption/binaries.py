"""Shared libraries that the process has loaded: opening them, and reading their private symbols."""

import ctypes
import mmap
import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

SECTION, SYMBOL = struct.Struct("<4xI16xQQI"), struct.Struct("<IB3xQQ")  # the fields of 64-bit ELF that are needed
SYMBOL_TABLE, VARIABLE = 2, 1


class Variable(NamedTuple):
    name: str
    offset: int
    size: int


def reopen(path: str) -> ctypes.CDLL | None:
    """Waits if another thread is loading the library, and then keeps it loaded for good. None if it has gone."""
    try:
        return ctypes.CDLL(path, os.RTLD_NOLOAD)
    except OSError:
        return None


def address_of(library: ctypes.CDLL, name: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def variables(path: str) -> Iterator[Variable]:
    """From the file's symbol table, so static ones too. A file that is stripped, or has gone, gives none."""
    try:
        with open(path, "rb") as file:
            image = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except OSError:
        return
    with image:
        start, step, count = struct.unpack_from("<Q10xHH", image, 40)
        sections = [SECTION.unpack_from(image, start + step * index) for index in range(count)]
        for kind, table, length, strings in sections:
            if kind != SYMBOL_TABLE:
                continue
            for name, info, offset, size in SYMBOL.iter_unpack(image[table : table + length]):
                if info & 15 == VARIABLE:
                    name += sections[strings][1]
                    yield Variable(image[name : image.find(b"\0", name)].decode(), offset, size)
