"""A Paddle program as the eager PyTorch calls that its network's forward() would make, one for each layer.

Attributes and weights are bound once, so a run costs no more Python than an nn.Module's. It knows only the ops and
attribute values of the raced models; the race checks its answers.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from oarlock.runtime.formats.files import find_program, find_weights
from oarlock.runtime.formats.paddle.program_desc import OpDesc, parse_program
from oarlock.runtime.formats.paddle.weights import parse_weights

Layer = tuple[Callable[..., Any], list[str]]  # a function, and the input slots that give its arguments


def _elementwise(function: Callable[..., Any], axis: int) -> Callable[..., Any]:
    def run(x: Any, y: Any) -> Any:
        return function(x, y.view(-1, *[1] * (x.ndim - axis - 1)) if 0 <= axis < x.ndim - 1 and y.ndim == 1 else y)

    return run


def _convolution(op: OpDesc) -> Layer:
    a = op.attrs
    padding = "same" if a.get("padding_algorithm") == "SAME" else a["paddings"]
    function = F.conv_transpose2d if op.type == "conv2d_transpose" else F.conv2d
    options = {"stride": a["strides"], "padding": padding, "dilation": a["dilations"], "groups": a["groups"]}
    return (lambda x, w: function(x, w, **options)), ["Input", "Filter"]


def _pool(a: dict[str, Any]) -> Callable[..., Any]:
    if a["global_pooling"] or a["adaptive"]:
        return lambda x: F.adaptive_avg_pool2d(x, 1 if a["global_pooling"] else a["ksize"])
    function = F.max_pool2d if a["pooling_type"] == "max" else F.avg_pool2d
    return lambda x: function(x, a["ksize"], a["strides"], a["paddings"])


def _resize(a: dict[str, Any]) -> Callable[..., Any]:
    if a["interp_method"] == "nearest":
        return lambda x: F.interpolate(x, scale_factor=tuple(a["scale"]))
    fixed = a["out_h"], a["out_w"]
    return lambda x, *size: F.interpolate(x, size[0] if size else fixed, None, "bilinear", a["align_corners"])


def _slice(a: dict[str, Any]) -> Callable[..., Any]:
    (axis,), (start,), (end,) = a["axes"], a["starts"], a["ends"]
    index = start if a.get("decrease_axis") else slice(start, end)
    return lambda x: x[slice(start, end)] if isinstance(x, tuple) else x[(slice(None),) * axis + (index,)]


def _reshape(x: Any, *sizes: tuple[int]) -> Any:
    return x.reshape([size or x.shape[axis] for axis, (size,) in enumerate(sizes)])


def _layer(op: OpDesc) -> Layer:
    a = op.attrs
    if "conv2d" in op.type:
        return _convolution(op)
    if "interp" in op.type:
        return _resize(a), ["X", "OutSize"]
    if op.type == "slice":
        return _slice(a), ["Input"]
    if op.type.startswith("elementwise_"):
        return _elementwise(getattr(torch, op.type.removeprefix("elementwise_")), a["axis"]), ["X", "Y"]
    kept = 1 - a.get("dropout_prob", 0) if a.get("dropout_implementation") == "downgrade_in_infer" else 1
    layers: dict[str, Layer] = {
        "batch_norm": (lambda *x: F.batch_norm(*x, eps=a["epsilon"]), ["X", "Mean", "Variance", "Scale", "Bias"]),
        "layer_norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b, a["epsilon"]), ["X", "Scale", "Bias"]),
        "matmul_v2": (torch.matmul, ["X", "Y"]),
        "reshape2": (_reshape, ["X", "ShapeTensor"]),
        "shape": (lambda x: tuple(x.shape), ["Input"]),
        "fill_constant": (lambda: (int(a["value"]),), []),
    }
    of_x: dict[str, Callable[..., Any]] = {
        "relu": F.relu,
        "hard_swish": F.hardswish,
        "hard_sigmoid": lambda x: F.hardsigmoid(x if abs(a["slope"] - 1 / 6) < 1e-6 else x * (6 * a["slope"])),
        "sigmoid": torch.sigmoid,
        "swish": F.silu,
        "softmax": lambda x: F.softmax(x, a["axis"]),
        "concat": lambda *x: torch.cat(x, a["axis"]),
        "transpose2": lambda x: x.permute(a["axis"]),
        "squeeze2": lambda x: x.squeeze(a["axes"]),
        "flatten_contiguous_range": lambda x: x.flatten(a["start_axis"], a["stop_axis"]),
        "scale": lambda x: x if a["scale"] == 1 else x * a["scale"],
        "dropout": lambda x: x if kept == 1 else x * kept,
        "assign": lambda x: x,
        "fetch": lambda x: x,
    }
    return layers.get(op.type) or (_pool(a) if op.type == "pool2d" else of_x[op.type], ["X"])


class EagerNetwork:
    def __init__(self, folder: Path, device: str, channels_last: bool, search: bool) -> None:
        """With `search`, cuDNN times its algorithms for each new shape."""
        self._search = search
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        path = find_program(folder)
        program = parse_program(path.read_bytes())
        stored = program.stored_vars()
        weights = parse_weights(find_weights(path, [var.name for var in stored]).read_bytes(), stored)
        self._device, self._format = device, torch.channels_last if channels_last else torch.contiguous_format
        self._weights = {name: self._upload(array.copy()) for name, array in weights.items()}
        feed, *ops = program.blocks[0].ops
        self._input = feed.outputs["Out"][0]
        self._layers = []
        for op in ops:
            function, slots = _layer(op)
            (output,) = op.outputs.get("Out") or op.outputs.get("Output") or op.outputs["Y"]
            self._layers.append((function, [name for slot in slots for name in op.inputs.get(slot, [])], output))

    def _upload(self, array: np.ndarray) -> Any:
        tensor = torch.from_numpy(array).to(self._device)
        return tensor.contiguous(memory_format=self._format) if tensor.ndim == 4 else tensor

    def __call__(self, x: np.ndarray) -> np.ndarray:
        torch.backends.cudnn.benchmark = self._search
        with torch.inference_mode():
            values = {**self._weights, self._input: self._upload(x)}
            for function, inputs, output in self._layers:
                values[output] = function(*[values[name] for name in inputs])
            return values["fetch"].cpu().numpy()
