"""IOBinding: the values that a session's runs read, and the buffers that they fill."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ._descriptions import NodeArg
from ._values import ElementType, OrtValue, require_cpu, value_at


class _Session(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...


class IOBinding:
    """For `run_with_iobinding`, by one thread at a time. Each run reads the inputs' memory afresh."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._input_names = [each.name for each in session.get_inputs() + session.get_overridable_initializers()]
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None until a run makes the buffer

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type, f"input {name!r}")
        self.bind_ortvalue_input(name, value_at(buffer_ptr, element_type, shape, f"input {name!r}"))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"unknown input {name!r}; the model takes {self._input_names}")
        self._inputs[name] = _checked(ortvalue, f"input {name!r}")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, the next run makes a buffer, which later runs fill again."""
        require_cpu(device_type, f"output {name!r}")
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"output {name!r}: a buffer_ptr needs an element_type and a shape")
        else:
            self._outputs[name] = value_at(buffer_ptr, element_type, shape, f"output {name!r}")

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if not _checked(ortvalue, f"output {name!r}").numpy().flags.writeable:
            raise RuntimeError(f"output {name!r}: its buffer is read-only")
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        if unmade := [name for name, value in self._outputs.items() if value is None]:
            raise RuntimeError(f"the outputs {unmade} have no value until run_with_iobinding has run")
        return [value for value in self._outputs.values() if value is not None]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: binding starts no copy."""

    def synchronize_outputs(self) -> None:
        """Has no effect: the outputs are complete when a run returns."""

    def _buffers(self, names: Iterable[str]) -> list[NDArray[Any] | None]:
        return [value._array if (value := self._outputs.get(name)) else None for name in names]

    def _fill(self, results: list[NDArray[Any]]) -> None:
        """Takes one for each bound output, and copies those that the run could not write in place."""
        outputs = [
            ((name, value), result)
            for (name, value), result in zip(self._outputs.items(), results)
            if value is None or value._array is not result
        ]
        for (name, value), result in outputs:
            if value is not None and (value._array.dtype, value._array.shape) != (result.dtype, result.shape):
                raise RuntimeError(
                    f"output {name!r} is {result.dtype} {list(result.shape)}, but its buffer is "
                    f"{value._array.dtype} {value.shape()}: bind it again"
                )
        for (name, value), result in outputs:
            if value is None:
                self._outputs[name] = OrtValue(result)
            else:
                np.copyto(value._array, result)


def _checked(value: OrtValue, subject: str) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise TypeError(f"{subject}: expected an OrtValue, got {type(value).__name__}")
    return value
