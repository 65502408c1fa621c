"""InferenceSession, over one Predictor."""

import copy
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ....threadpool import Async, scope
from ...choices import DEFAULT_PASSES
from ...compile import Options
from ...errors import InputError, ModelError
from ...formats.files import opened
from ...formats.identify import HEAD, foreign_format, is_onnx
from ...forms.containers import ContainerForm
from ...forms.labels import DictForm
from ...graph._plain_feeds import plain_arrays
from ...graph.feeds import bind, item_spec, missing_inputs
from ...graph.ports import TensorSpec, require_plain
from ...predictor import Predictor
from ._binding import IOBinding
from ._descriptions import ModelMetadata, NodeArg, model_metadata, node_arg
from ._options import GraphOptimizationLevel, RunOptions, SessionOptions
from ._providers import Providers, chosen_providers, device_of
from ._values import OrtValue
from .capi import onnxruntime_pybind11_state as errors

_UNSUPPORTED = re.compile(r"unsupported|not supported|that is supported")
_UNPARSED = re.compile(r"does not parse as an ONNX model|a program is limited to")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_NO_CPU = "session.disable_cpu_ep_fallback"


class InferenceSession:
    """A loaded ONNX model. Any number of threads may run it at once, on the process's one pool."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected a model's path or its bytes, got {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is {sess_options!r}; expected SessionOptions")
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        self._model_path = None if isinstance(self._source, bytes) else str(self._source)  # Optimum reads it
        self._options = copy.deepcopy(sess_options or SessionOptions())
        _require_onnx(self._source)
        self._load(chosen_providers(providers, provider_options), None)

    def _load(self, providers: dict[str, dict[str, str]], loaded: Predictor | None) -> None:
        entries = self._options._entries
        if entries.get(_NO_CPU) == "1" and device_of(providers) == "cpu":
            raise errors.Fail(f"the model would run on the CPU, which the entry {_NO_CPU} forbids")
        plain = self._options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
        threads = max(0, operator.index(self._options.intra_op_num_threads))
        passes, folder = () if plain else DEFAULT_PASSES, entries.get(_DATA_FOLDER)
        options = Options(device_of(providers), threads=threads, passes=passes)
        try:
            if loaded:
                self._predictor = loaded._loaded_again(replace(options, data_folder=loaded._recipe.options.data_folder))
            else:
                options = replace(options, data_folder=os.path.abspath(folder) if folder else None)
                self._predictor = Predictor._with_options(self._source, None, options)
        except ModelError as error:
            cause = str(error).removeprefix(f"{self._source}: ") if isinstance(self._source, Path) else str(error)
            if _UNPARSED.search(cause):
                raise errors.InvalidProtobuf(str(error)) from error
            raise (errors.NotImplemented if _UNSUPPORTED.search(cause) else errors.InvalidGraph)(str(error)) from error
        self._providers, self._inputs = providers, self._predictor._inputs
        self._output_names = [spec.name for spec in self._predictor.outputs]  # a file may list one twice
        self._positions = {name: position for position, name in enumerate(self._output_names)}
        self._labelled = [spec for spec in self._predictor.outputs if spec.dtype == object]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(node_arg, self._inputs))

    def get_outputs(self) -> list[NodeArg]:
        declared = self._predictor._about["output_dims"]
        return [node_arg(spec, declared[spec.name]) for spec in self._predictor.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(node_arg, self._predictor.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(self._predictor._about, self._predictor.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._providers)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        """Loads the model again, if these providers need that. Raises InvalidGraph if its files have changed."""
        self._load(chosen_providers(providers, provider_options), self._predictor)

    def disable_fallback(self) -> None:
        """Has no effect: a provider's failure is always raised."""

    def enable_fallback(self) -> None:
        """Has no effect: a provider's failure is always raised."""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[np.ndarray]:
        """The named outputs, or with no names all of them."""
        return self._run(self._wanted(output_names), self._bound(input_feed), run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        self._require_numbers(output_names)
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def _require_numbers(self, names: Sequence[str] | None) -> None:
        if self._labelled:
            require_plain([s for s in self._labelled if not names or s.name in names], "an OrtValue", RuntimeError)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Fills the bound outputs. As in ONNX Runtime, whatever goes wrong in the run is a RuntimeError."""
        if iobinding._session is not self:
            raise ValueError("the IOBinding was made for another session")
        if not iobinding._outputs:
            raise RuntimeError(f"no output is bound; the model has {list(self._positions)}")
        self._require_numbers(list(iobinding._outputs))
        try:
            wanted, buffers = self._wanted(list(iobinding._outputs)), iobinding._buffers(self._output_names)
            results = self._run(wanted, self._bound(iobinding._inputs), run_options, buffers)
        except (ValueError, errors.InvalidArgument, errors.Fail) as error:
            raise RuntimeError(str(error)) from error
        iobinding._fill(results)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[np.ndarray], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on the pool, which then calls `callback(outputs, user_data, error)`. The error is "" if all is well."""
        wanted, arrays = self._wanted(output_names), self._bound(input_feed, copy=True)

        def finished(future: Any) -> None:
            error = CancelledError("the run was cancelled") if future.cancelled() else future.exception()
            callback([] if error else future.result(), user_data, (str(error) or repr(error)) if error else "")

        Async(self._run, wanted, arrays, run_options).add_done_callback(finished)

    def _run(
        self,
        wanted: list[int],
        arrays: list[np.ndarray],
        run_options: RunOptions | None,
        buffers: list[np.ndarray | None] | None = None,
    ) -> list[np.ndarray]:
        _check_not_terminated(run_options)
        predictor, control = self._predictor, None if run_options is None else run_options._control
        try:
            outputs = predictor._run_into(arrays, control, buffers) if buffers else predictor._run(arrays, control)
        except (InputError, CancelledError) as error:
            _check_not_terminated(run_options)
            if isinstance(error, CancelledError) and (own := scope.current()) is not None and own.cancelled:
                raise
            raise errors.Fail(str(error) or "the run was cancelled") from error
        _check_not_terminated(run_options)
        return [outputs[position] for position in wanted] if wanted else outputs

    def _wanted(self, names: Sequence[str] | None) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names is {names!r}; expected a list of names, or None")
        try:
            return [self._positions[name] for name in names or ()]
        except KeyError as error:
            raise errors.InvalidArgument(f"unknown output {error}; the model has {list(self._positions)}") from None

    def _bound(self, feed: Mapping[str, Any], copy: bool = False) -> list[np.ndarray]:
        if type(feed) is dict and (plain := plain_arrays(self._inputs, feed, copy)) is not None:
            return plain
        if not isinstance(feed, Mapping):
            raise TypeError(f"input_feed is a {type(feed).__name__}; expected a dict of inputs by name")
        if missing := missing_inputs(self._inputs, feed):
            raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(feed)}")
        try:
            given = {name: value for name, value in feed.items() if value is not None}
            if weights := self._inputs.overridable:
                given |= {name: _typed(weights[name], value) for name, value in given.items() if name in weights}
            given |= {spec.name: _typed(spec, feed.get(spec.name)) for spec in self._inputs}
            return bind(self._inputs, given, copy)
        except InputError as error:
            raise errors.InvalidArgument(str(error)) from error


def _require_onnx(source: Path | bytes) -> None:
    """Or else Predictor would go on to search a folder, or to try Paddle's formats."""
    label = source if isinstance(source, Path) else "the model in memory"
    try:
        with opened(source) as file:
            head = file.read(HEAD)
    except ModelError as error:
        raise (errors.InvalidProtobuf if os.path.exists(source) else errors.NoSuchFile)(f"{label}: {error}") from None
    if not is_onnx(head):
        kind = errors.InvalidProtobuf if head else errors.InvalidArgument
        raise kind(f"{label}: {foreign_format(head) or 'is not ONNX'}")


def _typed(spec: TensorSpec, value: Any) -> Any:
    """An array or an OrtValue must have the input's dtype, and a list is given it. A scalar may be a vector of one."""
    if form := spec._form:
        if isinstance(form, DictForm):
            return value
        if isinstance(form, ContainerForm):
            each = item_spec(spec, form)
            if form.is_list:
                return [_typed(each, x) for x in value] if isinstance(value, list) else value
            return None if value is None else _typed(each, value)
        if spec.dtype == object and isinstance(value, np.ndarray | list):
            value = _as_strings(value)
    if value is None:
        if spec._is_read:
            raise errors.Fail(f"input {spec.name!r} is None, but the model reads it")
        return np.full([size or 0 for size in spec.shape], "" if spec.dtype == object else 0, spec.dtype)
    if not isinstance(value, np.ndarray | np.generic):
        if isinstance(value, OrtValue):
            return _typed(spec, value.numpy())
        try:
            return np.asarray(value, spec.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise RuntimeError(f"input {spec.name!r}: expected an array or lists of {spec.dtype}; {error}") from None
    if value.dtype != spec.dtype:
        raise InputError(f"input {spec.name!r}: expected {spec.dtype}, got {value.dtype}")
    is_scalar = not spec.shape and spec.has_rank and value.shape == (1,)
    return np.asarray(value).reshape(()) if is_scalar else np.asarray(value)


def _as_strings(value: Any) -> np.ndarray:
    """Any object counts as its `str`, such as the NaN that marks a missing value in a column of text."""
    array = np.asarray(value, object if isinstance(value, list) else None)
    if array.dtype.kind not in "OSU":
        return array
    items = (np.char.decode(array) if array.dtype.kind == "S" else array).ravel().tolist()
    return np.array(list(map(str, items)), object).reshape(array.shape)


def _check_not_terminated(run_options: RunOptions | None) -> None:
    if run_options is not None and run_options.terminate:
        raise errors.Fail("the run was stopped, because its RunOptions have terminate set")
