"""Elementwise ops on quantised tensors. A grid is the one scale and zero point of a whole tensor."""

from collections.abc import Iterator

import numpy as np

from ..base.registry import Case, Folding, always, case, f32, op
from ..base.stacking import Entangled, Joined, Step, each_element, first_elements
from ..tensor.elementwise import BINARY, binary
from ._grids import BinaryBytes, Dequantize, FindGrid, LookUp, Quantize

Grid = tuple[float, int]
BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
EVERY_BYTE = np.arange(256, dtype=np.uint8)


def saturated(steps: np.ndarray, zero: np.ndarray | int) -> np.ndarray:
    """Rounded, ties to even, and moved by the zero point. NaN gives 0."""
    return np.asarray(np.fmin(np.fmax(np.rint(steps) + np.asarray(zero, np.float32), 0), 255), np.uint8)


def u8(*shape: int) -> np.ndarray:
    """Bytes that are seeded by their shape."""
    return np.asarray(np.random.default_rng([2, *shape]).integers(256, size=shape, dtype=np.uint8))


def sample_grid(scale: float, zero: int) -> tuple[np.ndarray, np.ndarray]:
    return np.array(scale, np.float32), np.array(zero, np.uint8)


_LENGTHS = (1, 15, 16, 17, 63, 64, 65, 257, 300_001)


@op(Quantize, native=always, folding=Folding.ARITHMETIC, pure=True, rows=always, quantized=True, stacks=first_elements)
def quantize(x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
    return saturated(x / scale.reshape(()), zero.reshape(()))


@quantize.cases
def _ties_and_extremes() -> Iterator[Case]:
    extremes = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e10, -1e10, 70000, -70000, 1e-40], np.float32)
    for zero in (0, 1, 128, 255):
        yield case(np.concatenate([extremes, np.arange(-300, 300, 0.25, dtype=np.float32)]), *sample_grid(0.5, zero))
    for length in _LENGTHS:
        yield case(f32(length), *sample_grid(0.013, 101))


@op(
    Dequantize, native=always, folding=Folding.ARITHMETIC, pure=True, rows=always, quantized=True, stacks=first_elements
)
def dequantize(x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
    return np.asarray((x.astype(np.float32) - zero.reshape(())) * scale.reshape(()))


@dequantize.cases
def _ragged_lengths() -> Iterator[Case]:
    for length in _LENGTHS:
        yield case(u8(length), *sample_grid(0.013, length % 256))


def _spanned(step: Step) -> Joined:
    raise Entangled("takes one range from all the rows, as dynamic quantisation does")


@op(FindGrid, native=always, pure=True, stacks=_spanned)
def find_grid(x: np.ndarray) -> np.ndarray:
    """The scale and the zero point, both as floats, whose bytes span x and 0."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if low == high else (high - low) / np.float32(255)
    return np.array([scale, saturated(-low / scale, 0)], np.float32)


@find_grid.cases
def _ranges() -> Iterator[Case]:
    for length in (0, *_LENGTHS):
        x = f32(length)
        yield from (case(each) for each in (x, np.abs(x), -np.abs(x), x * 0))
        for odd in (np.nan, np.inf, -np.inf):
            yield case(np.insert(x, length // 3, odd))


@op(LookUp, native=always, folding=Folding.ARITHMETIC, pure=True, rows=always, quantized=True, stacks=first_elements)
def look_up(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Any function of one byte. The table has 256 entries, and a signed byte picks one by its bits."""
    return np.asarray(table[x.view(np.uint8)])


@look_up.cases
def _tables() -> Iterator[Case]:
    for length in _LENGTHS:
        yield case(u8(length), u8(256))
    yield case(np.tile(EVERY_BYTE, 3).view(np.int8), u8(256).view(np.int8))


@op(BinaryBytes, native=always, rows=binary.rows, stacks=each_element)
def binary_bytes(
    a: np.ndarray, b: np.ndarray, *, kind: str, first: Grid, second: Grid, zero: int, floor: float
) -> np.ndarray:
    """The "add" or "mul" of two tensors that broadcast. With their scales, that is in steps of the result.

    So is the floor that it is kept above.
    """
    terms = [(x - np.float32(own_zero)) * np.float32(scale) for x, (scale, own_zero) in ((a, first), (b, second))]
    return saturated(np.maximum(BINARY[kind](*terms), floor), zero)


@binary_bytes.cases
def _saturating() -> Iterator[Case]:
    """The scales are exact in a few bits, so that no order of the operations rounds."""
    shapes = [*[((n,), (1, n)) for n in _LENGTHS], ((2, 9, 9, 70), (2, 1, 1, 70)), ((5, 1), (5, 5000)), ((), ())]
    for index, (one, other) in enumerate(shapes):
        for kind, scale, floor in [("add", 0.75, -np.inf), ("add", 0.5, 0), ("mul", 2**-7, -np.inf)]:
            yield case(
                u8(*one), u8(*other), kind=kind, first=(scale, 120), second=(1.5, 7), zero=index * 20, floor=floor
            )
