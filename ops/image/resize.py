"""Image resizing."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..base.registry import Attrs, Case, Operand, always, case, f32, on_float32, op
from ..base.stacking import each_image
from ._resize import Resize

MAPPINGS = ("asymmetric", "half_pixel", "corners")


def sources(length: int, count: int, mode: str, mapping: str, step: float | None) -> np.ndarray:
    """Where each output pixel lies in the input. In float32, so that nearest picks the pixel that exporters do."""
    index, half = np.arange(count, dtype=np.float32), np.float32(0.5)
    if mapping == "corners" or count == 1:
        source = index * (np.float32(length - 1) / np.float32(max(count - 1, 1)))
    else:
        ratio = np.float32(step) if step else np.float32(length) / np.float32(max(count, 1))
        source = index * ratio if mapping == "asymmetric" else (index + half) * ratio - half
    if mode == "nearest":
        source = np.floor(source if mapping == "asymmetric" else source + half)
    return np.clip(source, np.float32(0), np.float32(length - 1))


def moves_words(x: Operand, attrs: Attrs) -> bool:
    """Whether the kernel can move an image of bytes as it does floats, four at a time."""
    return x.dtype == np.uint8 and attrs["mode"] == "nearest" and x.dims[3] > 0 and x.dims[3] % 4 == 0


def _is_native(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return on_float32(operands, attrs) or moves_words(operands[0], attrs)


@op(Resize, native=_is_native, weights=(1, 2), layout="nhwc", rows=always, keeps_scale=True, stacks=each_image)
def resize(
    x: np.ndarray,
    *size: np.ndarray,
    mode: str,
    mapping: str,
    factor: tuple[float, float] | None = None,
    step: tuple[float, float] | None = None,
) -> np.ndarray:
    """Resizes, by mode "nearest" or "linear", to `size` (rows, cols) or else to floor(length * factor).

    Output pixels lie `step` input pixels apart, by default length / count; "corners" ignores it.
    Nearest rounds down under "asymmetric", and half up under the other MAPPINGS. A lone output pixel is the first.
    """
    for axis in (1, 2):
        length = x.shape[axis]
        count = int(np.float32(length) * np.float32(factor[axis - 1])) if factor else size[axis - 1].item()
        source = sources(length, count, mode, mapping, step[axis - 1] if step else None)
        low = source.astype(int)
        if mode == "nearest":
            x = x.take(low, axis)
        else:
            weight = (source - low).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
            x = x.take(low, axis) * (1 - weight) + x.take(low + 1, axis, mode="clip") * weight
    return x


@resize.cases
def _up_and_down() -> Iterator[Case]:
    for mode in ("nearest", "linear"):
        for mapping in MAPPINGS:
            for channels, rows, cols in [(1, 14, 22), (2, 20, 31), (19, 3, 5), (32, 1, 1)]:
                yield case(f32(2, 7, 11, channels), rows, cols, mode=mode, mapping=mapping)
            yield case(f32(1, 5, 7, 3), mode=mode, mapping=mapping, factor=(1.5, 2.5), step=(1 / 1.5, 1 / 2.5))
        yield case(f32(1, 0, 3, 2), mode=mode, mapping="asymmetric", factor=(2.0, 2.0))
        yield case(f32(1, 2, 3, 2), 4, 0, mode=mode, mapping="half_pixel")
        yield case(f32(1, 40, 40, 96), mode=mode, mapping="asymmetric", factor=(2.0, 2.0))
