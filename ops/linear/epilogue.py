"""The elementwise work with which a convolution or a dense layer finishes its output."""

from dataclasses import dataclass

import numpy as np

from ..base.registry import f32
from ..tensor.elementwise import IDENTITY, RELU, Function


@dataclass(frozen=True, eq=False)
class Epilogue:
    """y = function(sum + bias + residual) * scale + shift. The arrays hold one float per output channel."""

    bias: np.ndarray | None = None
    function: Function = IDENTITY
    scale: np.ndarray | None = None
    shift: np.ndarray | None = None

    @property
    def is_rescaled(self) -> bool:
        return self.scale is not None or self.shift is not None

    @property
    def is_linear(self) -> bool:
        """Whether it adds a bias at most."""
        return self.function == IDENTITY and not self.is_rescaled

    def __call__(self, total: np.ndarray, residual: np.ndarray | None = None) -> np.ndarray:
        for addend in (self.bias, residual):
            total = total if addend is None else total + addend
        total = self.function(total)
        total = total if self.scale is None else total * self.scale
        return total if self.shift is None else total + self.shift

    def __str__(self) -> str:
        stages = {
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
