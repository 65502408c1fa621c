"""A graph compiled for a GPU.

A run with new shapes walks the steps in Python: each one's native shape rule, then its kernels, queued on a stream.
What was queued is recorded, and from the second run with those shapes on it is replayed as one CUDA graph.
"""

import threading
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ops.base._kernel import Symbols
from ...ops.base.errors import OperandError
from ...ops.base.registry import Op
from ...ops.cuda.kernel import GpuKernel, Tensor
from ...ops.tensor.movement import size
from ..cpu._executor import RunControl, raise_if_stopped
from ..cpu.model import CpuModel
from ..cpu.plan import describe, last_reads
from ..errors import InputError
from ..graph.ir import Graph, Node, Value
from .device import Device, Memory, open_device, runtime
from .partition import TO_DEVICE, TO_HOST, Partition
from .stream import Recording, Stream

_NO_SYMBOLS = Symbols()  # a run's sizes are all known, so no shape rule names one
_models: "weakref.WeakSet[CudaModel]" = weakref.WeakSet()
_models_lock = threading.Lock()


@dataclass
class Step:
    node: Node
    operands: list[Value | Tensor]  # a Tensor for each constant
    dying: list[Value]
    rule: Any = None
    kernel: GpuKernel | None = None
    on_host: CpuModel | None = None
    input_index: int | None = None  # of the model's input that this step uploads


def _on_host(array: np.ndarray) -> Tensor:
    return Tensor(array.dtype, array.shape, const=array)


class CudaModel:
    """The weights are uploaded once, and shared. Each concurrent run takes a stream of its own."""

    def __init__(self, graph: Graph, number: int, fraction: float) -> None:
        self._device = open_device(number)
        self._idle: deque[Stream] = deque()
        self._weights: list[Memory] = []
        partition = Partition(graph)
        self._params, self._is_replayable = partition.region.params, partition.is_replayable
        self._results = [x if x.const is None else _on_host(x.const) for x in partition.region.results]
        self._names: dict[Value, str] = {}
        self.lines: list[str] = []
        with self._device.current():
            self._pool = self._device.pool(fraction)
            uploaded: dict[Value, Tensor] = {}
            self._steps = [
                self._compile(partition, node, dying, uploaded) for node, dying in last_reads(partition.region).items()
            ]
            runtime.streamSynchronize(0)  # the uploads' stream, which the runs' streams don't wait for
        with _models_lock:
            _models.add(self)

    def _upload(self, array: np.ndarray) -> int:
        array = np.ascontiguousarray(array)
        self._weights.append(memory := self._pool.allocate(array.nbytes))
        runtime.memcpy(memory.address, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)
        return memory.address

    def _name(self, value: Value) -> str:
        return self._names.setdefault(value, f"%{len(self._names)}")

    def _compile(self, partition: Partition, node: Node, dying: list[Value], uploaded: dict[Value, Tensor]) -> Step:
        step, label = Step(node, list(node.inputs), dying), "cpu" if node.op is size else "copy"
        if entry := partition.on_device.get(node):
            assert isinstance(node.op, Op)
            step.rule, kernel, label = node.op.rule(**node.attrs), entry.build(**node.attrs), f"{entry.name}/cuda"
            kernel.prepare(node.inputs, self._upload)
            step.kernel = kernel
            for index, x in enumerate(node.inputs):
                if x.const is None:
                    continue
                if index in kernel.absorbed:
                    step.operands[index] = Tensor(x.dtype, x.dims)
                elif index and kernel.takes_sizes:
                    step.operands[index] = _on_host(x.const)
                else:
                    step.operands[index] = uploaded[x] = uploaded.get(x) or Tensor(
                        x.dtype, x.dims, self._upload(x.const)
                    )
        elif node in partition.on_host:
            step.on_host, label = CpuModel(partition.on_host[node]), "cpu"
        elif partition.is_input_copy(node):
            step.input_index = self._params.index(node.inputs[0])
        text = describe(node, self._name) if len(node.outputs) == 1 else node.op.name
        self.lines.append(f"{text}  <{label}>  # {node.origin}")
        return step

    def run(self, inputs: list[np.ndarray], control: RunControl | None = None) -> list[np.ndarray]:
        """`control` and the caller's scope stop the run before it starts, and in its steps on the CPU, which every loop
        is among. What the GPU has begun, it finishes."""
        raise_if_stopped(control)
        with self._device.current():
            try:
                return self._run_on(self._take_stream(), inputs, control)
            except MemoryError:
                # Idle workspaces, this model's or another's, may be all that is in the way.
                _close_idle_streams(self._device)
            return self._run_on(Stream(self._device, self._pool), inputs, control)

    def _take_stream(self) -> Stream:
        try:
            return self._idle.pop()
        except IndexError:
            return Stream(self._device, self._pool)

    def _run_on(self, stream: Stream, inputs: list[np.ndarray], control: RunControl | None) -> list[np.ndarray]:
        key = tuple(array.shape for array in inputs)
        try:
            if key in stream.recordings:
                stream.replay(key, inputs)
            else:
                self._walk(stream, inputs, control)
                if self._is_replayable:
                    stream.remember(key)
            stream.wait()
            stream.check()
            outputs = [stream.download(tensor) for tensor in stream.recording.outputs]
        except BaseException:
            stream.close()  # its state is unknown; the next run makes another
            raise
        if stream.is_oversized():
            stream.close()
        else:
            self._idle.append(stream)
        return outputs

    def _walk(self, stream: Stream, inputs: list[np.ndarray], control: RunControl | None) -> None:
        stream.recording = Recording()
        values = {param: _on_host(array) for param, array in zip(self._params, inputs)}
        for step in self._steps:
            stream.origin = step.node.origin
            operands = [x if isinstance(x, Tensor) else values[x] for x in step.operands]
            try:
                values.update(zip(step.node.outputs, self._queue(stream, step, operands, control)))
            except OperandError as error:
                raise InputError(f"{stream.origin}: {error}") from None
            except MemoryError as error:
                raise MemoryError(f"{stream.origin}: {error}") from None
            stream.end_step()
            for value in step.dying:
                del values[value]
        # Without their blocks, so that the next walk finds the whole workspace free.
        results = (x if isinstance(x, Tensor) else values[x] for x in self._results)
        stream.recording.outputs = [replace(tensor, block=None) for tensor in results]

    def _queue(self, stream: Stream, step: Step, x: list[Tensor], control: RunControl | None) -> list[Tensor]:
        op = step.node.op
        if step.kernel:
            dtype, dims, _ = step.rule.infer(x, _NO_SYMBOLS)
            y = Tensor(dtype, dims)
            if (start := step.kernel.view(x, y)) is not None:
                y.address, y.block = x[0].address + start * dtype.itemsize, x[0].block
            elif y.count:
                stream.allocate(y)
                step.kernel.run(stream, x, y)
            return [y]
        if op is size:
            return [_on_host(np.array([x[0].dims[step.node.attrs["axis"]]], np.int64))]
        if op is TO_HOST:
            if self._is_replayable:  # only results come down, and they all do at the end
                return x
            stream.wait()
            stream.check()
            return [_on_host(stream.download(x[0]))]
        arrays = [operand.const for operand in x if operand.const is not None]
        if step.on_host:
            return [_on_host(array) for array in step.on_host.run(arrays, control)]
        assert op is TO_DEVICE
        stream.allocate(y := Tensor(x[0].dtype, x[0].dims))
        if step.input_index is None:
            stream.record_upload(arrays[0], y.address)
        else:
            stream.upload(arrays[0], y.address)
            stream.recording.inputs.append((step.input_index, y.address))
        return [y]


def _close_idle_streams(device: Device) -> None:
    with _models_lock:
        models = [model for model in _models if model._device is device]
    for model in models:
        with suppress(IndexError):
            while True:
                model._idle.pop().close()
