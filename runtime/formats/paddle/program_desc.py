"""Paddle's ProgramDesc, the program file of versions 1.x and 2.x, as plain Python structures."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ...errors import ModelError
from ...limits import limit_ops
from ..schema import decode, message_classes

MESSAGES = message_classes(
    "oarlock.paddle",
    {
        "Program": "1 blocks Block*, 2 old_version Version, 3 compatibility bytes, 4 version Version,"
        "5 op_versions OpVersions",
        "Version": "1 version int64",
        "OpVersions": "1 pairs OpVersion*",
        "OpVersion": "1 name bytes, 2 version Version",
        "Block": "1 index int32, 2 parent int32, 3 vars Var*, 4 ops Op*",
        "Op": "1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attrs Attr*",
        "Slot": "1 name bytes, 2 vars bytes*",
        "Attr": "1 name bytes, 2 type int32, 3 i int32, 4 f float, 5 s bytes, 6 ints int32*, 7 floats float*,"
        "8 strings bytes*, 10 b bool, 11 bools bool*, 12 block int32, 13 l int64, 14 blocks int32*, 15 longs int64*,"
        "16 doubles double*, 17 var bytes, 18 vars bytes*, 19 double double, 20 scalar Scalar, 21 scalars Scalar*",
        "Scalar": "1 type int32, 2 b bool, 3 i int64, 4 r double",
        "Var": "1 name bytes, 2 type VarType, 3 persistable bool",
        "VarType": "1 kind int32, 3 dense LoDTensor",
        "LoDTensor": "1 tensor Tensor, 2 lod_level int32",
        "Tensor": "1 dtype int32, 2 dims int64*",
    },
)

DTYPES = {
    code: np.dtype(name)
    for code, name in {0: "?", 1: "i2", 2: "i4", 3: "i8", 4: "f2", 5: "f4", 6: "f8", 20: "u1", 21: "i1"}.items()
}
DENSE_TENSOR, TENSOR_ARRAY = 7, 13  # kinds of variable
_NEVER_STORED = (9, 10, 15, 17)  # the feed and fetch lists, readers and raw variables
# The exporter's notes to itself. The call stacks are most of a typical file.
_BOOKKEEPING = frozenset([b"op_callstack", b"op_device", b"op_namescope", b"op_role", b"op_role_var"])


@dataclass(frozen=True)
class VarRef:
    """An attribute, or an element of one, whose value a variable holds."""

    name: str


class VarDesc(NamedTuple):
    name: str
    kind: int
    dtype_code: int
    dims: tuple[int, ...]
    lod_level: int
    persistable: bool


class OpDesc(NamedTuple):
    type: str
    inputs: dict[str, list[str]]  # variable names by slot; empty slots are left out
    outputs: dict[str, list[str]]
    attrs: dict[str, Any]


class Block(NamedTuple):
    parent: int
    vars: dict[str, VarDesc]
    ops: list[OpDesc]


@dataclass(slots=True)
class Program:
    format: ClassVar[Literal["paddle"]] = "paddle"
    blocks: list[Block]
    version: int  # major * 1,000,000 + minor * 1,000 + patch, or 0 if the exporter didn't say
    has_op_versions: bool

    def written_since(self, major: int, minor: int = 0) -> bool:
        # Development builds record no version, but from 2.0 on they record their ops' versions.
        version = self.version or (2_000_000 if self.has_op_versions else 0)
        return version >= major * 1_000_000 + minor * 1_000

    def stored_vars(self) -> list[VarDesc]:
        """The weights, in the order of a combined file."""
        stored = [var for var in self.blocks[0].vars.values() if var.persistable and var.kind not in _NEVER_STORED]
        return sorted(stored, key=attrgetter("name"))  # code points sort as their UTF-8 bytes do


def parse_program(data: bytes) -> Program:
    try:
        message = decode(MESSAGES["Program"], data)
        limit_ops(sum(len(block.ops) for block in message.blocks))
        blocks = [_block(block) for block in message.blocks]
    except (DecodeError, UnicodeDecodeError):
        raise ModelError("is truncated or damaged, or is not a Paddle program: it does not parse as one") from None
    if not blocks:
        raise ModelError("is not a Paddle program: it has no blocks")
    if len(UnknownFieldSet(message)) or any(block.index != index for index, block in enumerate(message.blocks)):
        raise ModelError("is overlong or damaged: it holds data that is no part of one program")
    return Program(blocks, message.version.version or message.old_version.version, message.HasField("op_versions"))


def _block(block: Any) -> Block:
    return Block(block.parent, {var.name: var for var in map(_var, block.vars)}, [_op(op) for op in block.ops])


def _var(var: Any) -> VarDesc:
    declared = var.type
    dense = declared.dense
    tensor = dense.tensor
    dims = tuple(tensor.dims[:])  # a slice is one call, where iterating ends in an IndexError
    return VarDesc(var.name.decode(), declared.kind, tensor.dtype, dims, dense.lod_level, var.persistable)


def _op(op: Any) -> OpDesc:
    attrs = {
        name.decode(): _ATTR_VALUES.get(attr.type, _unknown_attr)(attr)
        for attr in op.attrs[:]
        if (name := attr.name) not in _BOOKKEEPING
    }
    return OpDesc(op.type.decode(), _slots(op.inputs[:]), _slots(op.outputs[:]), attrs)


def _slots(slots: Iterable[Any]) -> dict[str, list[str]]:
    return {slot.name.decode(): [*map(bytes.decode, names)] for slot in slots if (names := slot.vars[:])}


def _scalar(scalar: Any) -> bool | int | float:
    if scalar.type not in (1, 2, 3):
        raise ModelError("has a complex or damaged scalar attribute")
    return (scalar.b, scalar.i, scalar.r)[scalar.type - 1]


def _unknown_attr(attr: Any) -> None:
    raise ModelError(f"is damaged: attribute {attr.name.decode()!r} has the unknown type {attr.type}")


# By AttrType. An empty list leaves no trace in the file, so only the type says which field to read.
_ATTR_VALUES: dict[int, Callable[[Any], Any]] = {
    0: attrgetter("i"),
    1: attrgetter("f"),
    2: lambda attr: attr.s.decode(errors="replace"),
    3: lambda attr: attr.ints[:],
    4: lambda attr: attr.floats[:],
    5: lambda attr: [text.decode(errors="replace") for text in attr.strings],
    6: attrgetter("b"),
    7: lambda attr: attr.bools[:],
    8: attrgetter("block"),
    9: attrgetter("l"),
    10: lambda attr: attr.blocks[:],
    11: lambda attr: attr.longs[:],
    12: lambda attr: attr.doubles[:],
    13: lambda attr: VarRef(attr.var.decode()),
    14: lambda attr: [VarRef(name.decode()) for name in attr.vars],
    15: attrgetter("double"),
    16: lambda attr: _scalar(attr.scalar),
    17: lambda attr: [_scalar(scalar) for scalar in attr.scalars],
}
