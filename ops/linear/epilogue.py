"""The elementwise work with which a convolution or a dense layer finishes its output."""

from typing import NamedTuple

import numpy as np

from ..base.registry import f32
from ..tensor.elementwise import IDENTITY, RELU, Function


class Epilogue(NamedTuple):
    """y = function(sum * gain + bias + residual) * scale + shift. The arrays hold one float per output channel.

    Only integer weights and codes have a gain. Any other is multiplied into the weights.
    """

    bias: np.ndarray | None = None
    function: Function = IDENTITY
    scale: np.ndarray | None = None
    shift: np.ndarray | None = None
    gain: np.ndarray | None = None

    @property
    def arrays(self) -> list[np.ndarray]:
        return [array for array in (self.gain, self.bias, self.scale, self.shift) if array is not None]

    @property
    def is_rescaled(self) -> bool:
        return self.scale is not None or self.shift is not None

    @property
    def is_linear(self) -> bool:
        """Whether it has a gain and a bias at most."""
        return self.function == IDENTITY and not self.is_rescaled

    @property
    def is_in_registers(self) -> bool:
        """Whether a kernel finishes it before it stores a result. A longer function takes a pass of its own."""
        return self.function.kind in ("identity", "clamp", "hard_swish")

    def __call__(self, total: np.ndarray, residual: np.ndarray | None = None) -> np.ndarray:
        total = total if self.gain is None else total * self.gain
        for addend in (self.bias, residual):
            total = total if addend is None else total + addend
        total = self.function(total)
        total = total if self.scale is None else total * self.scale
        return total if self.shift is None else total + self.shift

    def __str__(self) -> str:
        stages = {
            "gain": self.gain is not None,
            "bias": self.bias is not None,
            str(self.function): self.function != IDENTITY,
            "scale": self.scale is not None,
            "shift": self.shift is not None,
        }
        return "+".join(name for name, present in stages.items() if present) or "none"


def sample_epilogue(channels: int, variant: int) -> Epilogue:
    """Cycles through epilogues that take different paths in the kernels."""
    bias, scale, shift = f32(3, channels)
    variants = [
        Epilogue(),
        Epilogue(bias, RELU),
        Epilogue(bias, Function("hard_swish", 1 / 6, 0.5), scale, shift),
        Epilogue(bias, Function("swish", 1.0), scale),
        Epilogue(None, Function("sigmoid")),
    ]
    return variants[variant % len(variants)]
