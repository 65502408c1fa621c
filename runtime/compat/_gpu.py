"""Whether a shell that is asked for a GPU gets one."""

import warnings

from ..late_imports import importing

_warned: set[str] = set()


def count_gpus() -> int:
    try:
        with importing():
            from ..cuda.device import count_devices
        return count_devices()
    except (ImportError, ValueError):  # no CuPy, or no driver
        return 0


def gpu_or_warning() -> bool:
    """For use_gpu, which Paddle's CPU build also answers with a message and the CPU."""
    if count_gpus():
        return True
    warn_once("use_gpu needs CuPy, which the extra [cuda] installs, and a CUDA device: running on the CPU")
    return False


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, RuntimeWarning, stacklevel=3)
