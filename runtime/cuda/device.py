"""One GPU: its compiled kernels, and the pools that its memory comes from."""

import threading
import weakref
from collections import deque
from functools import cache
from typing import Any

import cupy

from ...ops.cuda.source import OPTIONS, source_text
from .heap import Heap, aligned

runtime = cupy.cuda.runtime


def count_devices() -> int:
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise ValueError(f"a CUDA device was asked for, but none can be used: {error}") from None


class Device:
    def __init__(self, number: int) -> None:
        self.number = number
        properties = runtime.getDeviceProperties(number)
        self.processors, self.total_bytes = properties["multiProcessorCount"], properties["totalGlobalMem"]
        self._functions: dict[tuple[str, str], Any] = {}
        self._pools: weakref.WeakValueDictionary[float, Pool] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def current(self) -> Any:
        """A context in which this thread's CUDA calls go to this device."""
        return cupy.cuda.Device(self.number)

    def function(self, unit: str, name: str) -> Any:
        """Compiled on first use; CuPy keeps the binary on disk for the next process."""
        if (unit, name) not in self._functions:
            with self._lock:
                if (unit, name) not in self._functions:
                    module = cupy.RawModule(code=source_text(unit), options=OPTIONS, name_expressions=[name])
                    self._functions[unit, name] = module.get_function(name).kernel
        return self._functions[unit, name]

    def pool(self, fraction: float) -> "Pool":
        """Predictors that ask for the same fraction share it."""
        with self._lock:
            pool = self._pools[fraction] = self._pools.get(fraction) or Pool(self, fraction)
            return pool


@cache
def open_device(number: int) -> Device:
    count = count_devices()
    if number >= count:
        raise ValueError(f"there is no device cuda:{number}; this machine has {count}, numbered from 0")
    return Device(number)


class Memory:
    """Device memory that goes back to where it came from with the last reference to this object."""

    def __init__(self, address: int, size: int, owner: Any = None) -> None:
        self.address, self.size, self._owner = address, size, owner


class Pool:
    """A fraction of the device, reserved at once; or, for a fraction of 0, whatever is asked for when it is."""

    def __init__(self, device: Device, fraction: float) -> None:
        self._device, self._fraction = device, fraction
        self._reserved = self._from_driver(aligned(int(fraction * device.total_bytes))) if fraction else None
        self._heap, self._lock = Heap(), threading.Lock()
        # Finalizers run at any moment, even under the lock, so they only queue what they give back.
        self._returned = deque([(self._reserved.address, self._reserved.size)] if self._reserved else [])

    def _from_driver(self, size: int) -> Memory:
        try:
            owner = cupy.cuda.Memory(size)
        except runtime.CUDARuntimeError as error:
            if "cudaErrorMemoryAllocation" not in str(error):
                raise
            free = runtime.memGetInfo()[0]
            raise MemoryError(f"cuda:{self._device.number} has {free:,} bytes free, and {size:,} are needed") from None
        return Memory(owner.ptr, size, owner)

    def allocate(self, size: int) -> Memory:
        size = aligned(size)
        if not self._reserved:
            return self._from_driver(size)
        with self._lock:
            while self._returned:
                self._heap.give(*self._returned.popleft())
            address = self._heap.take(size)
        if address is None:
            raise MemoryError(
                f"{size:,} more bytes don't fit the pool of {self._reserved.size:,} on cuda:{self._device.number}; "
                f"raise fraction_of_gpu_memory from {self._fraction:g}, or use 0 to grow on demand"
            )
        memory = Memory(address, size, self)
        weakref.finalize(memory, self._returned.append, (address, size))
        return memory
