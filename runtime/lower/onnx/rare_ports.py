"""The inputs and outputs of types that no graph has, as the plain arrays that runtime/forms/ converts to and from."""

from collections.abc import Sequence

import numpy as np

from ...errors import ModelError
from ...formats.onnx.model import Port
from ...formats.onnx.tensors import BFLOAT16_BITS
from ...forms.containers import ContainerForm
from ...forms.labels import DictForm, ScoresForm, StringsForm
from ...forms.numbers import Bfloat16Form, UnsignedForm
from ...graph.ir import PART, Graph, Value
from ..arrays import Heap, TensorArray
from ..quantized import expanded
from . import unsigned
from .bfloat16 import Bfloats
from .containers import closed, opened
from .held import Container
from .ranks import doubt_of, undoubted
from .sizes import Tracer
from .strings import Entries, Scores, Strings


def add_input(e: Tracer, port: Port) -> Value:
    graph, name, dtype, dims = e.graph, port.name, port.dtype, port.dims
    assert dtype is not None and dims is not None
    if port.containers:
        return _container_input(graph, port, dtype, dims)
    if port.key_dtype is not None:
        graph.input_forms[name] = DictForm(port.key_dtype, dtype)
        keys = graph.input(name, np.int64, [-1])
        keys = Strings(name, keys) if port.key_dtype.kind == "O" else keys
        return Entries(name, keys, graph.input(PART, dtype, [-1]))
    if dtype.kind == "O":
        graph.input_forms[name] = StringsForm()
        return Strings(name, graph.input(name, np.int64, dims))
    if dtype == BFLOAT16_BITS:
        graph.input_forms[name] = Bfloat16Form(name)
        return Bfloats(name, graph.input(name, np.float32, dims), True)
    graph.input_forms[name] = form = UnsignedForm(dtype)
    return unsigned.wrapped(e, name, dtype, graph.input(name, form.signed, dims))


def add_output(e: Tracer, port: Port, x: Value) -> None:
    name, forms = port.name, e.graph.output_forms
    if isinstance(x, Container):
        return _container_output(e, port, x)
    if isinstance(x, Strings | Scores):
        forms[name], array = ScoresForm(x.keys) if isinstance(x, Scores) else StringsForm(), x.held
    elif isinstance(x, Bfloats):
        forms[name], array = Bfloat16Form(name), x.held
    elif numbers := unsigned.as_unsigned(e, x):
        forms[name] = form = UnsignedForm(numbers.dtype)
        array = e.cast(numbers.held, form.signed)
    else:
        if x.dtype == np.float32 and port.dtype == BFLOAT16_BITS:  # a branch, a loop or a sequence has widened it
            forms[name] = Bfloat16Form(name)
        return e.graph.output(name, undoubted(e, expanded(e, x)))
    if doubt_of(e, x):
        raise ModelError(f"{e.graph.origin}: {forms[name].holds} whose rank a run decides is not supported")
    e.graph.output(name, array)


def _container_input(graph: Graph, port: Port, dtype: np.dtype, dims: tuple[int, ...]) -> Value:
    is_list, is_optional = "sequence" in port.containers, "optional" in port.containers
    graph.input_forms[port.name] = ContainerForm(dtype, _shape(dims), is_list, is_optional)
    first = graph.input(port.name, dtype, [-1] if is_list else dims)
    table = graph.input(PART, np.int64, [-1, Heap.table_width(dims)]) if is_list else None
    is_empty = graph.input(PART, bool, []) if is_optional else None
    return closed(TensorArray((Heap(first, table, dims),)) if table else first, is_empty)


def _container_output(e: Tracer, port: Port, result: Container) -> None:
    (content,), (is_empty,) = opened(e, [result])
    # For one that never holds a tensor.
    dtype, dims = port.dtype if port.dtype is not None and port.containers else np.dtype(np.float32), port.dims or ()
    if isinstance(content, Value):
        dtype, dims, arrays = content.dtype, content.dims, [undoubted(e, content)]
    elif content or "sequence" in port.containers:
        heap = content.heaps[0] if content and content.heaps else Heap.blank(e, dtype, dims)
        dtype, dims, arrays = heap.data.dtype, heap.dims, [heap.data, heap.table]
    else:
        arrays = [e.graph.constant([], dtype)]
    e.graph.output_forms[port.name] = ContainerForm(dtype, _shape(dims), len(arrays) > 1, is_empty is not None)
    for index, x in enumerate([*arrays, is_empty] if is_empty else arrays):
        e.graph.output(PART if index else port.name, x)


def _shape(dims: Sequence[int]) -> tuple[int | None, ...]:
    return tuple(dim if dim >= 0 else None for dim in dims)
