"""PIR, the JSON program file of Paddle 3, as plain Python structures.

Versions 1 to 4 differ in the widths of attributes, which JSON doesn't keep, and in attributes that were added.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, nan
from typing import Any, ClassVar, Literal, TypeVar

from ..errors import ModelError
from ..limits import MAX_FILE_NESTING, limit_ops
from ..memory import require_memory
from .program_desc import DENSE_TENSOR, DTYPES, TENSOR_ARRAY, VarDesc

T = TypeVar("T")

NEWEST_VERSION = 4
ABSENT = 0  # the id of an optional operand or result that is left out
UNKNOWN = -2  # the code of a kind of variable, or of element, that has none here; -1 is an undefined dtype

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
_KINDS = {"0.t_dtensor": DENSE_TENSOR, "1.t_dense_tensor_array": TENSOR_ARRAY}
_ELEMENTS = {"bool": 0, "i16": 1, "i32": 2, "i64": 3, "f16": 4, "f32": 5, "f64": 6, "ui8": 20, "i8": 21}
_DTYPE_CODES = {dtype.name: code for code, dtype in DTYPES.items()} | {"Undefined": -1, "Undefined(ALL_DTYPE)": -1}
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
    try:
        (main,) = reader.regions(document["program"], 0)
    except ModelError:
        raise
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(f"is damaged: {reader.place} is not laid out as PIR ({fault})") from None
    return Program(main, reader.types, version)


class _Reader:
    """Raises Python's own errors where the JSON has the wrong form."""

    def __init__(self) -> None:
        self.types: dict[int, Type] = {}
        self.place = "the program"
        self._op_count = 0

    def regions(self, owner: Any, depth: int) -> list[Block]:
        if depth > MAX_FILE_NESTING:
            raise ModelError(f"has loops or branches nested more than {MAX_FILE_NESTING} deep")
        return [self._block(region["blocks"], depth) for region in owner.get("regions", ())]

    def _block(self, blocks: Any, depth: int) -> Block:
        (block,) = blocks or [{"args": [], "ops": []}]
        self._op_count += len(block["ops"])
        limit_ops(self._op_count)
        args = [self._define(arg["#"], arg["TT"]) for arg in block["args"]]
        return Block(args, [self._op(op, depth) for op in block["ops"]])

    def _op(self, op: Any, depth: int) -> Op:
        spelled = _typed(op["#"], str)
        self.place = f"op {spelled!r:.80}"
        if spelled == "p":
            result = self._define(op["O"]["%"], op["O"]["TT"])
            return Op("builtin.parameter", [], [result], {"name": op["A"][3]}, [], bool(op.get("OA", [1])[0]))
        dialect, _, name = spelled.partition(".")
        operands = [_typed(operand["%"], int) for operand in op["I"]]
        results = [self._define(result["%"], result["TT"]) for result in op["O"]]
        attrs = {_typed(a["N"], str): _attribute(a["AT"]) for a in op["A"] if a["N"] not in _BOOKKEEPING}
        persistable = any(a["N"] == "persistable" and any(_attribute(a["AT"])[:1]) for a in op.get("OA", ()))
        blocks = self.regions(op, depth + 1)
        return Op(f"{_DIALECTS.get(dialect, dialect)}.{name}", operands, results, attrs, blocks, persistable)

    def _define(self, value: Any, declared: Any) -> int:
        if _typed(value, int) in self.types:
            raise ValueError(f"value {value} is defined twice")
        if value == ABSENT:
            return value
        if declared["#"] == "0.t_vec":
            self.types[value] = [_variable(f"%{value}.{index}", item) for index, item in enumerate(declared["D"])]
        else:
            self.types[value] = _variable(f"%{value}", declared)
        return value


def _variable(name: str, declared: Any) -> VarDesc:
    if declared["#"] not in _KINDS:
        return VarDesc(name, UNKNOWN, UNKNOWN, (), 0, False)
    element, dims = declared["D"][:2]
    code = _ELEMENTS.get(element["#"].removeprefix("0.t_"), UNKNOWN)
    return VarDesc(name, _KINDS[declared["#"]], code, tuple(_typed(dim, int) for dim in dims), 0, False)


def _attribute(attr: Any) -> Any:
    if "VD" in attr:
        return _NOT_FINITE[attr["VD"]]
    kind, value = attr["#"], attr.get("D")
    if kind == "0.a_array":
        return [_attribute(item) for item in value]
    if kind == "1.a_dtype":
        return _DTYPE_CODES.get(value, value)
    if kind == "1.a_scalar":
        return value[1] if len(value) == 2 else value
    return float(value) if kind in ("0.a_f32", "0.a_f64") else value


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        raise TypeError(f"{value!r:.40} is no {kind.__name__}")
    return value
