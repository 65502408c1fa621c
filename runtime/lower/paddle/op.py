"""One Paddle op as its lowering sees it, and the table of lowerings.

Every read is recorded, so that an attribute or input that no lowering looked at is refused and never ignored.
"""

import re
from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import Any, TypeVar

import numpy as np

from ...errors import ModelError
from ...formats.paddle.program_desc import DTYPES, Block, OpDesc, Program, VarDesc, VarRef
from ...graph.ir import Value
from ..arrays import TensorArray
from ..emit import Emitter, Size
from ..values import Lod, Ragged, lod_of, ragged, rows_of

# What each variable holds now (a Value, a Ragged, a TensorArray, ...), or as a str, the reason why it holds nothing.
Scope = MutableMapping[str, Any]
T = TypeVar("T")
_TENSOR = (Value, Ragged)

# These choose a device, a library or a way of training, or are notes for other tools.
NO_EFFECT = frozenset(
    """
    is_test use_cudnn use_mkldnn use_onednn mkldnn_data_type onednn_data_type use_quantizer force_cpu place_type
    workspace_size_MB exhaustive_search use_addto inplace x_data_format y_data_format
    with_quant_attr skip_quant quantization_type bit_length activation_bits weight_bits quantize_weight_bits
    """.split()  # noqa: SIM905
)
# The ranges that quantisation tools measured, named after a slot or a variable; and flags for Paddle's executor.
_NOTE = re.compile(r"(out|[A-Za-z_]+\d+)_(threshold|min|max)|.+\.(min|max)|@\w+@")
# Fusion and quantisation by Paddle's own optimiser, accepted only where switched off.
NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(["fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_relu_before_depthwise_conv"], False),
    **dict.fromkeys(["fuse_residual_connection", "fuse_eltwise", "force_fp32_output", "padding_weights"], False),
    **dict.fromkeys(["Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y", "scale_x", "scale_out"], 1),
    **dict.fromkeys(["Scale_weights", "scale_y"], [1]),  # noqa: RUF024
    **{f"fused_{step}_{slot}": [] for step in ("reshape", "transpose") for slot in ("X", "Y", "Out")},
    **dict.fromkeys(["fuse_activation", "fuse_activation_type"], ""),
    **dict.fromkeys(["fuse_activation_alpha", "fuse_activation_beta"], 0),
    "fuse_activation_scale": 1,
    "fuse_alpha": 0,
    "fuse_beta": 0,
    "fuse_brelu_threshold": 6,
    "fused_output_scale": 1,
    "fused_reshape2_shape": [],
    "head_number": 1,
}


class MissingLod(ModelError):
    """An op needs sequences, and nothing gave its input any."""


class PaddleOp:
    def __init__(self, desc: OpDesc, program: Program, scope: Scope, emit: Emitter, block: Block) -> None:
        self.type = desc.type
        self.program = program
        self.desc = desc
        self.scope = scope
        self._emit = emit
        self._block = block
        self.in_sub_block = block is not program.blocks[0]
        self._unread_attrs = dict(desc.attrs)
        self._unread_inputs = dict(desc.inputs)

    def error(self, problem: str) -> ModelError:
        return ModelError(f"{self._emit.graph.origin}: {problem}")

    def refuse(self, name: str) -> ModelError:
        return self.error(f"attribute {name}={self.desc.attrs.get(name)!r:.80} is not supported")

    def check_all_read(self, ignored: Collection[str]) -> None:
        for slot in self._unread_inputs:
            raise self.error(f"input {slot} is not supported")
        for name, value in self._unread_attrs.items():
            if not (name in NO_EFFECT or name in ignored or value == NEUTRAL.get(name) or _NOTE.fullmatch(name)):
                raise self.refuse(name)

    # Inputs and outputs

    def skip(self, *slots: str) -> None:
        """For inputs that are reached through the scope, or have no effect on inference."""
        for slot in slots:
            self._unread_inputs.pop(slot, None)

    def declared(self, name: str) -> VarDesc | None:
        blocks = chain([self._block], self.program.blocks)
        return next((block.vars[name] for block in blocks if name in block.vars), None)

    def held(self, slot: str, kind: type[T]) -> T:
        """The one variable in a slot that takes something other than a tensor."""
        self.skip(slot)
        names = self.desc.inputs.get(slot, [])
        if len(names) != 1:
            raise self.error(f"input {slot} takes one variable, got {len(names)}")
        return self._variable(names[0], kind)

    def with_lod(self, slot: str) -> list[Value | Ragged]:
        self.skip(slot)
        return [self._variable(name, _TENSOR) for name in self.desc.inputs.get(slot, ())]

    def lod(self, slot: str = "X") -> Lod:
        """That of the slot's first variable, if it has any. This doesn't count as reading the slot."""
        names = self.desc.inputs.get(slot)
        return lod_of(self.scope.get(names[0])) if names else ()

    def offsets(self, slot: str = "X", level: int = -1) -> Value:
        lod = self.lod(slot)
        if not -len(lod) <= level < len(lod):
            fault = "no LoD" if not lod else f"only {len(lod)} LoD level(s)"
            raise MissingLod(f"{self._emit.graph.origin}: input {slot} has {fault}")
        return lod[level]

    def inputs(self, slot: str) -> list[Value]:
        return list(map(rows_of, self.with_lod(slot)))

    def optional(self, slot: str) -> Value | None:
        values = self.inputs(slot)
        if len(values) > 1:
            raise self.error(f"input {slot} takes one variable, got {len(values)}")
        return values[0] if values else None

    def input(self, slot: str = "X", *, rank: int | None = None, least_rank: int = 0) -> Value:
        value = self.optional(slot)
        if value is None:
            raise self.error(f"input {slot} is missing")
        return self._ranked(slot, value, rank, least_rank)

    def input_with_lod(self, slot: str = "X") -> Value | Ragged:
        return ragged(self.input(slot), self.lod(slot))

    def several(self, slot: str = "X", *, rank: int | None = None, least_rank: int = 0) -> list[Value]:
        return [self._ranked(slot, x, rank, least_rank) for x in self.inputs(slot) or [self.input(slot)]]

    def output_count(self, slot: str) -> int:
        return len(self.desc.outputs.get(slot, ()))

    def result(self, slot: str = "") -> VarDesc | None:
        """How the file declares an output, by default the main one. This outranks what its version suggests."""
        names = self.desc.outputs.get(slot or find_lowering(self.desc, self.scope).output)
        return self.declared(names[0]) if names else None

    def scalar(self, x: Value, bare: bool | None = None) -> Value:
        """A result of rank 0, as [] or [1]. Where the file declares neither, `bare` says: by default, since 2.5."""
        if x.rank:
            return x
        dims = result.dims if (result := self.result()) else None
        if dims == (1,) or (dims == () and self.program.written_since(2)):  # in 1.x, [] is also an unknown shape
            bare = not dims
        elif bare is None:
            bare = self.program.written_since(2, 5)
        return x if bare else self._emit.reshape(x, [1])

    # Attributes. One without a default is required.

    def integer(self, name: str, default: int | None = None, tensor: str = "") -> int:
        """The input slot `tensor`, if filled, overrides the attribute. It must be a constant."""
        return self._typed(name, self._attr(name, default, tensor), int)

    def real(self, name: str, default: float | None = None, tensor: str = "") -> float:
        return self._typed(name, self._attr(name, default, tensor), float)

    def count(self, name: str, default: int | None = None) -> int:
        """At least 1, and no more than an axis can hold."""
        number = self.integer(name, default)
        if not 1 <= number < 2**31:
            raise self.refuse(name)
        return number

    def divisor(self, name: str, default: float | None = None) -> float:
        number = self.real(name, default)
        if not number:
            raise self.refuse(name)
        return number

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def text(self, name: str, default: str | None = None) -> str:
        return self._typed(name, self._attr(name, default), str)

    def spelled_number(self, name: str) -> float:
        text = self.text(name)
        try:
            return float(text)
        except ValueError:
            raise self.refuse(name) from None

    def texts(self, name: str) -> list[str]:
        return [self._typed(name, text, str) for text in self._listed(name, [])]

    def all_attributes(self) -> dict[str, Any]:
        self._unread_attrs.clear()
        return dict(self.desc.attrs)

    def choice(self, name: str, meanings: Mapping[str, T], default: str | None = None) -> T:
        text = self.text(name, default)
        if text not in meanings:
            raise self.refuse(name)
        return meanings[text]

    def integers(self, name: str, default: list[int] | None = None, *tensors: str) -> list[int]:
        sizes = self.sizes(name, default, *tensors)
        fixed = [n for n in sizes if isinstance(n, int)]
        if len(fixed) < len(sizes):
            raise self.error(f"{name} must be known at load, but is computed from the model's inputs")
        return fixed

    def pair(self, name: str, default: int | None = None, least: int = 1) -> tuple[int, int]:
        values = self.integers(name, None if default is None else [default] * 2)
        if len(values) != 2 or min(values) < least:
            raise self.refuse(name)
        return values[0], values[1]

    def numbers(self, name: str) -> list[Any]:
        """Exact, be they integers or floats; none if the attribute is absent."""
        values = self._listed(name, [])
        if not all(isinstance(value, int | float) for value in values):
            raise self.refuse(name)
        return values

    def positives(self, name: str) -> list[Any]:
        values = self.numbers(name)
        if not all(0 < value < inf for value in values):
            raise self.refuse(name)
        return values

    def size(self, name: str, default: int | None = None, *tensors: str) -> Size:
        """As sizes, where there must be one."""
        sizes = self.sizes(name, None if default is None else [default], *tensors)
        if len(sizes) != 1:
            raise self.error(f"{name} must be one number, got {len(sizes)}")
        return sizes[0]

    def sizes(self, name: str, default: list[int] | None = None, *tensors: str) -> list[Size]:
        """From the first of the input slots `tensors` that is filled, or else from the attribute."""
        given = self.tensor_sizes(*tensors)
        if given is not None:
            self._unread_attrs.pop(name, None)
            return given
        sizes: list[Size] = []
        for item in self._listed(name, default):
            if isinstance(item, VarRef):
                sizes += self._unpacked(item.name)
            else:
                sizes.append(self._typed(name, item, int))
        return sizes

    def tensor_sizes(self, *slots: str) -> list[Size] | None:
        filled = [slot for slot in slots if self.inputs(slot)]
        return [n for name in self.desc.inputs[filled[0]] for n in self._unpacked(name)] if filled else None

    def axis(self, name: str, rank: int, default: int | None = None, tensor: str = "") -> int:
        return self.wrap(self.integer(name, default, tensor), rank)

    def axes(self, name: str, rank: int, default: list[int] | None = None) -> list[int]:
        return [self.wrap(axis, rank) for axis in self.integers(name, default)]

    def wrap(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            raise self.error(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def dtype(self, name: str, default: Any = None) -> np.dtype:
        code = self.integer(name, -1)
        if code == -1 and default is not None:
            return np.dtype(default)
        if code not in DTYPES:
            raise self.refuse(name)
        return DTYPES[code]

    def is_planar(self, name: str = "data_format") -> bool:
        """Whether channels come before the spatial axes."""
        first = dict.fromkeys(["AnyLayout", "NC", "NCL", "NCHW", "NCDHW"], True)
        return self.choice(name, first | dict.fromkeys(["NLC", "NHWC", "NDHWC"], False), "NCHW")

    def _ranked(self, slot: str, x: Value, rank: int | None, least: int) -> Value:
        if x.rank < least or rank not in (None, x.rank):
            raise self.error(f"input {slot} must have rank {f'{least} or more' if rank is None else rank}, got {x}")
        return x

    def _attr(self, name: str, default: Any, tensor: str = "") -> Any:
        self._unread_attrs.pop(name, None)
        value = self.optional(tensor) or self.desc.attrs.get(name, default)
        if value is None:
            raise self.error(f"attribute {name} is missing")
        return value

    def _listed(self, name: str, default: list[int] | None) -> list[Any]:
        value = self._attr(name, default)
        return value if isinstance(value, list) else [value]

    def _typed(self, name: str, value: Any, kind: Callable[[Any], T]) -> T:
        if isinstance(value, VarRef):
            value = self._tensor(value.name)
        if isinstance(value, Value):
            if value.const is None or value.const.size != 1:
                raise self.error(f"{name} must be one number that is known at load, got {value}")
            value = value.const.item()
        if not isinstance(value, str if kind is str else int if kind is int else (int, float)):
            raise self.refuse(name)
        return kind(value)

    def _unpacked(self, name: str) -> list[Size]:
        """A vector's length may be unknown here, and yet be declared."""
        x, var = self._tensor(name), self.declared(name)
        if x.rank == 1 and x.dims[0] < 0 and var and len(var.dims) == 1 and var.dims[0] > 0:
            x = self._emit.require_size(x, 0, var.dims[0])
        return self._emit.unpack(x)

    def _tensor(self, name: str) -> Value:
        return rows_of(self._variable(name, _TENSOR))

    def _variable(self, name: str, kind: Any) -> Any:
        value = self.scope.get(name, "which nothing has written")
        if isinstance(value, str):
            raise self.error(f"reads {name!r}, {value}")
        if not isinstance(value, kind):
            raise self.error(f"reads {name!r}, which is the wrong kind of variable")
        return value


# Gives what the main output slot holds: a Value or a Ragged, or a list of them if the slot names several. A dict gives
# that for each of several slots, of which the program may leave out any but the main one.
Translate = Callable[[Emitter, PaddleOp], Any]


@dataclass(frozen=True)
class Lowering:
    translate: Translate
    output: str  # the main slot
    ignored: tuple[str, ...]  # this op's own attributes that have no effect on inference

    @property
    def family(self) -> str:
        """The name of its module."""
        return getattr(self.translate, "func", self.translate).__module__.rpartition(".")[2]


LOWERINGS: dict[str, Lowering] = {}
CUSTOM: dict[str, Lowering] = {}  # by users; these win, so that a program outlives a release that adds its op
_ON_ARRAYS: dict[str, tuple[str, Lowering]] = {}


def lowers(
    *types: str, output: str = "Out", ignoring: tuple[str, ...] = (), on_array: str = ""
) -> Callable[[Translate], Translate]:
    """With output="", the lowering writes to the scope itself. `on_array` limits it to a tensor array in that slot."""

    def register(translate: Translate) -> Translate:
        lowering = Lowering(translate, output, ignoring)
        if on_array:
            _ON_ARRAYS.update(dict.fromkeys(types, (on_array, lowering)))
        else:
            LOWERINGS.update(dict.fromkeys(types, lowering))
        return translate

    return register


def find_lowering(desc: OpDesc, scope: Scope) -> Lowering:
    if desc.type in CUSTOM:
        return CUSTOM[desc.type]
    if desc.type in _ON_ARRAYS:
        slot, lowering = _ON_ARRAYS[desc.type]
        if any(isinstance(scope.get(name), TensorArray) for name in desc.inputs.get(slot, ())):
            return lowering
    return LOWERINGS[desc.type]
