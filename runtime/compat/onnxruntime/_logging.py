"""ONNX Runtime's switches for its logs and telemetry, which clients call on their way to a session."""


def disable_telemetry_events() -> None:
    """Has no effect: nothing is ever reported."""


def enable_telemetry_events() -> None:
    """Has no effect: nothing is ever reported."""


def set_default_logger_severity(level: int, /) -> None:
    """Has no effect: nothing is logged."""


def set_default_logger_verbosity(level: int, /) -> None:
    """Has no effect: nothing is logged."""
