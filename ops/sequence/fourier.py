"""The Fourier transform of a signal's frames."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..base.registry import Attrs, Case, Dims, Operand, case, f32, op
from ._fourier import Fourier

_WORK_PER_RESULT = 512  # multiply-adds: about what half the spectrum of a long frame of prime length costs


def _is_native(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return operands[0].dtype in (np.float32, np.float64)


def _multiply_adds(x: Dims, frames: Dims, attrs: Attrs, results: int) -> int:
    return results * _WORK_PER_RESULT


@op(Fourier, native=_is_native, pure=True, multiply_adds=_multiply_adds)
def fourier(
    x: np.ndarray,
    frames: np.ndarray,
    length: np.ndarray,
    step: np.ndarray,
    window: np.ndarray | None = None,
    *,
    inverse: bool,
    onesided: bool,
) -> np.ndarray:
    """[signals, samples, parts] to [signals, frames, bins, parts]. The parts are real and, if two, imaginary.

    Frame i is `length` samples from i * step on, times the window; samples past the end are 0. A `onesided` spectrum
    is the first length // 2 + 1 bins. The inverse takes the others to mirror those, and so gives only real parts.
    """
    samples = np.pad(x.astype(np.float64), [(0, 0), (0, 1), (0, 2 - x.shape[2])])
    places = np.arange(frames.item())[:, None] * step.item() + np.arange(length.item())
    framed = (samples[..., 0] + 1j * samples[..., 1])[:, np.minimum(places, x.shape[1])]
    if window is not None:
        framed = framed * window
    if inverse and onesided:
        return np.fft.irfft(framed, length.item())[..., None].astype(x.dtype)
    y = np.fft.ifft(framed) if inverse else np.fft.fft(framed)
    y = y[..., : length.item() // 2 + 1] if onesided else y
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


@fourier.cases
def _every_radix_and_primes() -> Iterator[Case]:
    for length in (1, 2, 3, 8, 17, 20, 34, 7 * 11 * 13, 1024, 4099):
        for inverse in (False, True):
            for onesided in (False, True):
                yield case(f32(3, length, 1 + (inverse == onesided)), 1, length, 1, inverse=inverse, onesided=onesided)
    yield case(f32(1, 48000, 1), 298, 400, 160, f32(400), inverse=False, onesided=True)
    yield case(f32(2, 9, 2).astype(np.float64), 4, 6, 5, inverse=False, onesided=False)
    yield case(f32(2, 0, 1), 1, 4, 1, inverse=False, onesided=True)
