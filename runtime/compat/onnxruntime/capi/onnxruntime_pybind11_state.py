"""ONNX Runtime's exceptions. As there, they share no base but Exception."""

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Exception):
    """A run failed inside the graph, or was terminated."""


class InvalidArgument(Exception):
    """An input or an output's name does not fit the model."""


class NoSuchFile(Exception):
    """The model's file does not exist."""


class InvalidProtobuf(Exception):
    """The file is not an ONNX model."""


class InvalidGraph(Exception):
    """The model is inconsistent."""


class NotImplemented(Exception):
    """The model has an op, an attribute, a type or an opset that is not supported."""


class RuntimeException(Exception):
    """Never raised. Clients name it in their handlers."""


class EPFail(Exception):
    """Never raised. Clients name it in their handlers."""


class EngineError(Exception):
    """Never raised. Clients name it in their handlers."""


class ModelLoaded(Exception):
    """Never raised. Clients name it in their handlers."""


class NoModel(Exception):
    """Never raised. Clients name it in their handlers."""


class NotFound(Exception):
    """Never raised. Clients name it in their handlers."""
