"""A CUDA stream with its own workspace and its own recordings. One run has it at a time."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cupy
import numpy as np

from ...ops.cuda.kernel import Tensor
from ...threadpool import blocking
from ..errors import InputError
from .cublas import WORKSPACE_BYTES, Cublas
from .device import Device, Memory, Pool, runtime
from .heap import Heap, aligned

MAX_RECORDINGS = 64  # sets of input shapes that a stream remembers
MAX_ELEMENTS = 2**31 - 1  # kernels index with int
LEAST_CHUNK = 16 << 20
ALWAYS_KEPT = 256 << 20
PATIENCE = 16  # runs that must need under a quarter of a larger workspace before it is given back


@dataclass
class Recording:
    """All that a run asked of the GPU, which a run with the same shapes would ask again."""

    inputs: list[tuple[int, int]] = field(default_factory=list)  # which input goes to which address
    calls: list[Callable[[], Any]] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    pinned: list[Any] = field(default_factory=list)  # the host memory that the calls read
    peak_bytes: int = 0
    graph: Any = None  # the calls as one CUDA graph, once they have been needed twice


class Block:
    """Workspace that is free again when the last tensor in it dies. The stream's order makes that safe at once."""

    __slots__ = ("_stream", "address", "size")

    def __init__(self, stream: "Stream", address: int, size: int) -> None:
        self._stream, self.address, self.size = stream, address, size

    def __del__(self) -> None:
        self._stream.release(self)


def _pinned(array: np.ndarray) -> np.ndarray:
    memory = cupy.cuda.alloc_pinned_memory(max(array.nbytes, 1))
    copy = np.frombuffer(memory, array.dtype, array.size)
    copy[:] = array.ravel()
    return copy


class Stream:
    """The Queue that kernels are given."""

    def __init__(self, device: Device, pool: Pool) -> None:
        self.processors = device.processors
        self.recordings: OrderedDict[object, Recording] = OrderedDict()
        self.recording = Recording()
        self.origin = ""  # of the step that is being queued
        self._device, self._pool = device, pool
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._done = cupy.cuda.Event(block=True, disable_timing=True)  # sleeps, where the default would spin
        self._fault = _pinned(np.zeros(1, np.int32))  # kernels write to it directly
        self._cublas: tuple[Cublas, Memory] | None = None
        self._chunks: list[Memory] = []
        self._heap, self._used, self._small_runs = Heap(), 0, 0
        self._scratch: list[Block] = []

    def allocate(self, tensor: Tensor) -> None:
        if tensor.count > MAX_ELEMENTS:
            raise MemoryError(f"a tensor on the GPU is limited to 2^31 - 1 elements, got {list(tensor.dims)}")
        size = aligned(tensor.count * tensor.dtype.itemsize)
        while (address := self._heap.take(size)) is None:
            # Chunks stay where they are, since recordings hold their addresses. A gap keeps them from merging.
            self._chunks.append(self._pool.allocate(max(size + 1, LEAST_CHUNK, self._workspace_bytes // 4)))
            self._heap.give(self._chunks[-1].address, self._chunks[-1].size - 1)
        tensor.address, tensor.block = address, Block(self, address, size)
        self._used += size
        self.recording.peak_bytes = max(self.recording.peak_bytes, self._used)

    def release(self, block: Block) -> None:
        self._heap.give(block.address, block.size)
        self._used -= block.size

    @property
    def _workspace_bytes(self) -> int:
        return sum(chunk.size for chunk in self._chunks)

    def scratch(self, floats: int) -> int:
        tensor = Tensor(np.dtype(np.float32), (floats,))
        self.allocate(tensor)
        self._scratch.append(tensor.block)
        return tensor.address

    def end_step(self) -> None:
        self._scratch.clear()

    def _call(self, function: Callable[..., Any], *args: Any, **options: Any) -> None:
        self.recording.calls.append(partial(function, *args, **options))
        self.recording.calls[-1]()

    def launch(self, unit: str, name: str, grid: tuple[int, ...], threads: int, *args: Any) -> None:
        self._call(self._device.function(unit, name), grid, (threads,), args, stream=self._stream)

    def gemm(
        self, a: int, b: int, y: int, sizes: tuple[int, int, int], batches: tuple[int, int, int], transpose_b: bool
    ) -> None:
        if not self._cublas:
            workspace = self._pool.allocate(WORKSPACE_BYTES)
            self._cublas = Cublas(self._stream.ptr, workspace.address), workspace
        self._call(self._cublas[0].gemm, a, b, y, sizes, batches, transpose_b)

    def fault(self, message: str) -> tuple[int, np.int32]:
        self.recording.faults.append(f"{self.origin}: {message}")
        return self._fault.ctypes.data, np.int32(len(self.recording.faults))

    def table(self, array: np.ndarray) -> int:
        address = self.scratch(-(-array.nbytes // 4))
        self.record_upload(array, address)
        return address

    def record_upload(self, array: np.ndarray, address: int) -> None:
        """An upload that is part of the recording."""
        self.recording.pinned.append(copy := _pinned(array))
        self._call(
            runtime.memcpyAsync, address, copy.ctypes.data, copy.nbytes, runtime.memcpyHostToDevice, self._stream.ptr
        )

    def upload(self, array: np.ndarray, address: int) -> None:
        runtime.memcpyAsync(address, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice, self._stream.ptr)

    def wait(self) -> None:
        """Sleep until the GPU has caught up, without a core permit."""
        self._done.record(self._stream)
        with blocking():
            self._done.synchronize()

    def check(self) -> None:
        """After wait(): raise what a kernel reported."""
        if code := int(self._fault[0]):
            self._fault[0] = 0
            raise InputError(self.recording.faults[code - 1])

    def download(self, tensor: Tensor) -> np.ndarray:
        """After wait(): a new array. The copy is over when it returns, as always into pageable memory."""
        if tensor.const is not None:
            return tensor.const.copy()
        array = np.empty(tensor.dims, tensor.dtype)
        runtime.memcpyAsync(
            array.ctypes.data, tensor.address, array.nbytes, runtime.memcpyDeviceToHost, self._stream.ptr
        )
        return array

    def remember(self, key: object) -> None:
        self.recordings[key] = self.recording
        if len(self.recordings) > MAX_RECORDINGS:
            self.recordings.popitem(last=False)

    def replay(self, key: object, inputs: list[np.ndarray]) -> None:
        self.recordings.move_to_end(key)
        self.recording = recording = self.recordings[key]
        if recording.calls:
            self._stream.begin_capture()
            try:
                for call in recording.calls:
                    call()
            finally:
                graph = self._stream.end_capture()
            recording.graph, recording.calls = graph, []
        for index, address in recording.inputs:
            self.upload(inputs[index], address)
        if recording.graph:
            recording.graph.launch(self._stream)

    def is_oversized(self) -> bool:
        """Call after each run. True once a huge input's workspace has long gone unused."""
        is_small = self._workspace_bytes > max(4 * self.recording.peak_bytes, ALWAYS_KEPT)
        self._small_runs = self._small_runs + 1 if is_small else 0
        return self._small_runs >= PATIENCE

    def close(self) -> None:
        """Give back the memory now, although a traceback may keep this object alive."""
        self.wait()
        self.recordings.clear()
        self.recording, self._cublas = Recording(), None
        self._scratch.clear()
        self._chunks.clear()
