"""Declares a model's inputs and outputs."""

from ...formats.onnx.model import Port
from ...formats.onnx.tensors import BFLOAT16_BITS, PLAIN_DTYPES
from ...graph.ir import Value
from ...late_imports import importing
from .ranks import undoubted
from .sizes import Tracer


def add_input(e: Tracer, port: Port) -> Value:
    """The port has its dtype and its dims."""
    if port.dtype in PLAIN_DTYPES and not port.containers and port.key_dtype is None:
        return e.graph.input(port.name, port.dtype, port.dims or ())
    with importing():
        from . import rare_ports
    return rare_ports.add_input(e, port)


def add_output(e: Tracer, port: Port, x: Value) -> None:
    if type(x) is Value and port.dtype != BFLOAT16_BITS:
        return e.graph.output(port.name, undoubted(e, x))
    with importing():
        from . import rare_ports
    return rare_ports.add_output(e, port, x)
