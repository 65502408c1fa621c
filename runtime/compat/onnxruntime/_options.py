"""The options of a session and of a run."""

from enum import IntEnum
from typing import TYPE_CHECKING

from ...cpu._executor import RunControl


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


class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str]

    def __init__(self) -> None:
        vars(self)["_entries"] = {}

    if not TYPE_CHECKING:  # or any misspelt option would pass

        def __setattr__(self, name: str, value: object) -> None:
            getattr(self, name)  # a misspelt option is an AttributeError, as in ONNX Runtime
            super().__setattr__(name, value)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"these {type(self).__name__} have no entry {key!r}")
        return self._entries[key]


class SessionOptions(_Options):
    """`intra_op_num_threads` and `graph_optimization_level` act. The manual says why the others need not."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)


class RunOptions(_Options):
    """Of these, `terminate` acts."""

    only_execute_path_to_fetches: bool = False
    _control: RunControl

    def __init__(self) -> None:
        super().__init__()
        vars(self)["_control"] = RunControl()

    @property
    def terminate(self) -> bool:
        """While it is set, every run that has these options raises Fail, even one that is under way."""
        return bool(self._control.cancelled)

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._control.cancelled = value

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)
