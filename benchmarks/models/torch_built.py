"""The networks of built_models.py in eager PyTorch. Each takes its weights in the order that they were made."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch.nn import functional as F

from built_models import HEADS, LAYERS, RESNET_STAGES


def resnet50(x: Any, weights: Iterator[Any]) -> Any:
    def conv(x: Any, stride: int = 1) -> Any:
        w = next(weights)
        return F.conv2d(x, w, next(weights), stride, w.shape[2] // 2)

    x = F.max_pool2d(conv(x, 2).relu_(), 3, 2, 1)
    for _, blocks, first_stride in RESNET_STAGES:
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = conv(conv(conv(x).relu_(), stride).relu_())
            x = y.add_(x if block else conv(x, stride)).relu_()
    return F.linear(x.mean((2, 3)), next(weights), next(weights))


def minilm(ids: Any, weights: Iterator[Any]) -> Any:
    def linear(x: Any) -> Any:
        return F.linear(x, next(weights).T, next(weights))

    def norm(x: Any) -> Any:
        return F.layer_norm(x, x.shape[-1:], next(weights), next(weights))

    x = norm(F.embedding(ids, next(weights)) + next(weights)[: ids.shape[1]])
    for _ in range(LAYERS):
        heads = [linear(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for _ in range(3)]
        x = norm(x + linear(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)))
        x = norm(x + linear(F.gelu(linear(x))))
    return x


class BuiltNetwork:
    def __init__(self, forward: Callable[..., Any], file: Path, device: str, channels_last: bool, search: bool) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self._forward, self._device, self._channels_last, self._search = forward, device, channels_last, search
        stored = [each for each in onnx.load(file).graph.initializer if each.name.startswith("weight")]
        self._weights = [self._upload(numpy_helper.to_array(each).copy()) for each in stored]

    def _upload(self, array: np.ndarray) -> Any:
        tensor = torch.from_numpy(array).to(self._device)
        is_image = self._channels_last and tensor.ndim == 4
        return tensor.contiguous(memory_format=torch.channels_last) if is_image else tensor

    def __call__(self, x: np.ndarray) -> np.ndarray:
        torch.backends.cudnn.benchmark = self._search
        with torch.inference_mode():
            return self._forward(self._upload(x), iter(self._weights)).cpu().numpy()
