"""The options of a session and of a run. Slots make a misspelt one an AttributeError, as in ONNX Runtime."""

from enum import IntEnum


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_LOGGING = {"log_severity_level": -1, "log_verbosity_level": 0, "logid": ""}
_SESSION_DEFAULTS = {
    **_LOGGING,
    "enable_cpu_mem_arena": True,
    "enable_mem_pattern": True,
    "enable_mem_reuse": True,
    "enable_profiling": False,
    "execution_mode": ExecutionMode.ORT_SEQUENTIAL,
    "execution_order": ExecutionOrder.DEFAULT,
    "graph_optimization_level": GraphOptimizationLevel.ORT_ENABLE_ALL,
    "inter_op_num_threads": 0,
    "intra_op_num_threads": 0,
    "optimized_model_filepath": "",
    "profile_file_prefix": "onnxruntime_profile_",
    "use_deterministic_compute": False,
    "use_per_session_threads": True,
}
_RUN_DEFAULTS = {**_LOGGING, "only_execute_path_to_fetches": False, "terminate": False}


class _Options:
    __slots__ = ("_entries",)

    def __init__(self, defaults: dict[str, object]) -> None:
        self._entries: dict[str, str] = {}
        for name, default in defaults.items():
            setattr(self, name, default)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"these {type(self).__name__} have no entry {key!r}")
        return self._entries[key]


class SessionOptions(_Options):
    """`intra_op_num_threads` and `graph_optimization_level` act. The manual says why the others need not."""

    __slots__ = tuple(_SESSION_DEFAULTS)
    graph_optimization_level: GraphOptimizationLevel
    intra_op_num_threads: int

    def __init__(self) -> None:
        super().__init__(_SESSION_DEFAULTS)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)


class RunOptions(_Options):
    """Of these, `terminate` acts."""

    __slots__ = tuple(_RUN_DEFAULTS)
    terminate: bool

    def __init__(self) -> None:
        super().__init__(_RUN_DEFAULTS)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)
