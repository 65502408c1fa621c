"""Sequences and optionals as a model's inputs and outputs, in the arrays that graph/forms.py describes."""

from collections.abc import Sequence

import numpy as np

from ...formats.onnx.model import Port
from ...graph.forms import Form
from ...graph.ir import PART, Graph, Value
from ..arrays import Heap, TensorArray
from .containers import Container, closed, opened
from .ranks import undoubted
from .sizes import Tracer


def container_input(graph: Graph, port: Port, dtype: np.dtype, dims: tuple[int, ...]) -> Value:
    is_list, is_optional = "sequence" in port.containers, "optional" in port.containers
    graph.input_forms[port.name] = Form(dtype, _shape(dims), is_list, is_optional)
    first = graph.input(port.name, dtype, [-1] if is_list else dims)
    table = graph.input(PART, np.int64, [-1, Heap.table_width(dims)]) if is_list else None
    is_empty = graph.input(PART, bool, []) if is_optional else None
    return closed(TensorArray((Heap(first, table, dims),)) if table else first, is_empty)


def container_output(e: Tracer, port: Port, result: Container) -> None:
    (content,), (is_empty,) = opened(e, [result])
    dtype, dims = port.dtype or np.dtype(np.float32), port.dims or ()  # for one that never holds a tensor
    if isinstance(content, Value):
        dtype, dims, arrays = content.dtype, content.dims, [undoubted(e, content)]
    elif content or "sequence" in port.containers:
        heap = content.heaps[0] if content and content.heaps else Heap.blank(e, dtype, dims)
        dtype, dims, arrays = heap.data.dtype, heap.dims, [heap.data, heap.table]
    else:
        arrays = [e.graph.constant([], dtype)]
    e.graph.output_forms[port.name] = Form(dtype, _shape(dims), len(arrays) > 1, is_empty is not None)
    for index, x in enumerate([*arrays, is_empty] if is_empty else arrays):
        e.graph.output(PART if index else port.name, x)


def _shape(dims: Sequence[int]) -> tuple[int | None, ...]:
    return tuple(dim if dim >= 0 else None for dim in dims)
