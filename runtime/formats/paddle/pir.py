"""PIR, the JSON program file of Paddle 3, as plain Python structures.

Versions 1 to 4 differ in the widths of attributes, which JSON doesn't keep, and in attributes that were added.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, nan
from typing import Any, ClassVar, Literal, TypeVar

from ...errors import ModelError
from ...limits import MAX_FILE_NESTING, limit_ops
from ...memory.limit import require_memory
from .program_desc import DENSE_TENSOR, DTYPES, TENSOR_ARRAY, VarDesc

T = TypeVar("T")

NEWEST_VERSION = 4
ABSENT = 0  # the id of an optional operand or result that is left out
UNKNOWN = -2  # the code of a kind of variable, or of element, that has none here; -1 is an undefined dtype

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_KINDS = {"0.t_dtensor": DENSE_TENSOR, "1.t_dense_tensor_array": TENSOR_ARRAY}
_ELEMENTS = {"bool": 0, "i16": 1, "i32": 2, "i64": 3, "f16": 4, "f32": 5, "f64": 6, "ui8": 20, "i8": 21}
_DTYPE_CODES = {dtype.name: code for code, dtype in DTYPES.items()} | {"Undefined": -1, "Undefined(ALL_DTYPE)": -1}
_INT64 = range(-(2**63), 2**63)
_NOT_FINITE = {"INF": inf, "-INF": -inf, "NaN": nan}
# The exporter's notes to itself.
_BOOKKEEPING = frozenset(
    "struct_name op_callstack op_role op_dist_attr chunk_id place stop_gradient persistable trainable".split()  # noqa: SIM905
)

Type = VarDesc | list[VarDesc]  # a list is a fixed number of tensors


@dataclass(slots=True)
class Op:
    name: str  # with its dialect, as in pd_op.conv2d
    operands: list[int]  # the ids of values
    results: list[int]
    attrs: dict[str, Any]  # a dtype is its ProgramDesc code
    blocks: list["Block"]  # one for each region
    persistable: bool = False  # of its first result


@dataclass(slots=True)
class Block:
    args: list[int]
    ops: list[Op]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass(slots=True)
class Program:
    format: ClassVar[Literal["pir"]] = "pir"
    main: Block
    types: dict[int, Type]  # by id; each is named for its id, as %7 or, in a list, %7.0
    version: int

    def tensor(self, op: Op) -> VarDesc:
        """The weight or input that an op declares, under its own name."""
        name, declared = op.attrs.get("name"), self.types.get(op.results[0]) if op.results else None
        if not isinstance(name, str) or not isinstance(declared, VarDesc):
            raise ModelError(f"is damaged: a {op.name} op needs a name and one result")
        return VarDesc(name, declared.kind, declared.dtype_code, declared.dims, 0, op.persistable)

    def stored_vars(self) -> list[VarDesc]:
        """The weights, in the order of their file."""
        stored = {var.name: var for var in map(self.tensor, filter(is_weight, self.main.walk()))}
        return [stored[name] for name in sorted(stored)]


def is_weight(op: Op) -> bool:
    return op.persistable and op.name in ("builtin.parameter", "pd_op.data")


def parse_program(data: bytes) -> Program:
    require_memory(10 * len(data), "parsing the program")  # JSON takes that much as Python's objects
    try:
        document = json.loads(data)
    except RecursionError:
        raise ModelError("is not a Paddle program: its JSON is nested too deeply") from None
    except ValueError as error:
        fault = "overlong" if str(error).startswith("Extra data") else "truncated"
        raise ModelError(f"is {fault} or damaged: it does not parse as JSON ({error})") from None
    header = document.get("base_code") if isinstance(document, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise ModelError("is JSON, but not a Paddle program: it has no base_code with the magic word 'pir'")
    version = header.get("version")
    if not isinstance(version, int) or not 0 <= version <= NEWEST_VERSION:
        raise ModelError(f"is PIR version {version!r:.20}; versions up to {NEWEST_VERSION} are supported")
    reader = _Reader()
    return Program(reader.main(document), reader.types, version)


class _Reader:
    """Any part of the JSON may be missing or of another type, so each is checked as it is taken."""

    def __init__(self) -> None:
        self.types: dict[int, Type] = {}
        self._where = "the program"
        self._op_count = 0

    def main(self, document: Any) -> Block:
        blocks = self._regions(self._field(document, "program", dict), 0)
        if len(blocks) != 1:
            raise self._damaged(f"it has {len(blocks)} regions")
        return blocks[0]

    def _regions(self, owner: Any, depth: int) -> list[Block]:
        if depth > MAX_FILE_NESTING:
            raise ModelError(f"has loops or branches nested more than {MAX_FILE_NESTING} deep")
        return [self._block(region, depth) for region in self._typed(owner.get("regions", []), list)]

    def _block(self, region: Any, depth: int) -> Block:
        blocks = self._typed(self._field(region, "blocks", object) or [], list)
        if not blocks:
            return Block([], [])
        if len(blocks) > 1:
            raise self._damaged(f"a region has {len(blocks)} blocks")
        ops = self._field(blocks[0], "ops", list)
        self._op_count += len(ops)
        limit_ops(self._op_count)
        args = [self._define(arg, "#") for arg in self._field(blocks[0], "args", list)]
        return Block(args, [self._op(op, depth) for op in ops])

    def _op(self, op: Any, depth: int) -> Op:
        spelled = self._field(op, "#", str)
        self._where = f"op {spelled!r:.80}"
        listed, notes = self._field(op, "A", list), self._typed(op.get("OA", []), list)
        if spelled == "p":
            result = self._define(self._field(op, "O", dict), "%")
            return Op("builtin.parameter", [], [result], {"name": self._item(listed, 3)}, [], all(notes[:1]))
        dialect, _, name = spelled.partition(".")
        operands = [self._field(operand, "%", int) for operand in self._field(op, "I", list)]
        results = [self._define(result, "%") for result in self._field(op, "O", list)]
        attrs = {key: self._named(a) for a in listed if (key := self._field(a, "N", str)) not in _BOOKKEEPING}
        flags = (self._named(note) for note in notes if self._field(note, "N", str) == "persistable")
        persistable = any(any(self._typed(each, list)[:1]) for each in flags)
        blocks = self._regions(op, depth + 1)
        return Op(f"{_DIALECTS.get(dialect, dialect)}.{name}", operands, results, attrs, blocks, persistable)

    def _define(self, entry: Any, key: str) -> int:
        value = self._field(entry, key, int)
        if value in self.types:
            raise self._damaged(f"value {value} is defined twice")
        if value == ABSENT:
            return value
        declared = self._field(entry, "TT", dict)
        if declared.get("#") == "0.t_vec":
            members = enumerate(self._field(declared, "D", list))
            self.types[value] = [self._variable(f"%{value}.{index}", member) for index, member in members]
        else:
            self.types[value] = self._variable(f"%{value}", declared)
        return value

    def _variable(self, name: str, declared: Any) -> VarDesc:
        kind = _KINDS.get(self._field(declared, "#", str))
        if kind is None:
            return VarDesc(name, UNKNOWN, UNKNOWN, (), 0, False)
        parts = self._field(declared, "D", list)
        code = _ELEMENTS.get(self._field(self._item(parts, 0), "#", str).removeprefix("0.t_"), UNKNOWN)
        dims = [self._typed(dim, int) for dim in self._typed(self._item(parts, 1), list)]
        return VarDesc(name, kind, code, tuple(dims), 0, False)

    def _named(self, entry: Any) -> Any:
        return self._attribute(self._field(entry, "AT", dict), 0)

    def _attribute(self, attr: dict[str, Any], depth: int) -> Any:
        if depth > MAX_FILE_NESTING:
            raise self._damaged("an attribute is nested too deeply")
        if "VD" in attr:
            if (word := self._field(attr, "VD", str)) not in _NOT_FINITE:
                raise self._damaged(f"{word!r:.40} is no number")
            return _NOT_FINITE[word]
        kind, value = self._field(attr, "#", str), attr.get("D")
        if kind == "0.a_array":
            return [self._attribute(self._typed(item, dict), depth + 1) for item in self._typed(value, list)]
        if kind == "1.a_dtype":
            return _DTYPE_CODES.get(self._typed(value, str), value)
        if kind == "1.a_scalar" and len(parts := self._typed(value, list)) == 2:
            value = parts[1]
        for item in value if type(value) is list else [value]:
            if type(item) is int:
                self._typed(item, int)
        if kind in ("0.a_f32", "0.a_f64"):
            return float(value) if type(value) is int else self._typed(value, float)
        return value

    def _field(self, owner: Any, key: str, kind: type[T]) -> T:
        if type(owner) is not dict or key not in owner:
            raise self._damaged(f"it lacks {key!r}")
        return owner[key] if kind is object else self._typed(owner[key], kind)

    def _item(self, items: list[Any], index: int) -> Any:
        if index >= len(items):
            raise self._damaged(f"{items!r:.40} is too short")
        return items[index]

    def _typed(self, value: Any, kind: type[T]) -> T:
        if type(value) is not kind or (kind is int and value not in _INT64):
            raise self._damaged(f"{value!r:.40} is no {kind.__name__}")
        return value

    def _damaged(self, fault: str) -> ModelError:
        return ModelError(f"is damaged: {self._where} is not laid out as PIR ({fault})")
