"""Computes at load the ops whose inputs are constant, as far as the model's allowances go."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from weakref import ref

import numpy as np

from ...ops.base._folding import evaluate
from ...ops.base._isa import chosen
from ...ops.base.registry import Attrs, Folding, Op, Operand, known_elements
from ...ops.base.weights import WeightStore
from ..limits import FOLD_LIMIT, FOLDED_BYTES, FOLDED_WORK, JOIN_LIMIT
from ..memory.limit import require_memory

_FEW = 64  # elements. Lowerings need such constants, as shapes and axes, so they are never rationed.
_FEW_MOVED = 1024  # elements; a bias or a scale
_FEW_OPERANDS = 16  # a repeated fold is known by a copy of each small one
# Work is counted in multiply-adds. These are about what an element costs in numpy, at worst, in that unit.
_ELEMENT_WORK, _FUNCTION_WORK = 8, 128


def multiply_adds(op: Op, inputs: Sequence[Operand], attrs: Attrs, elements: int) -> int:
    """Of a product or a window with that many results; 0 for other ops. Unknown sizes count as 1."""
    return op.multiply_adds(inputs[0].dims, inputs[:2][-1].dims, attrs, elements) if op.multiply_adds else 0


class _Repeats:
    """Knows a fold that was done before, as when each step of an unrolled network transposes the same weights.

    A result is kept only from its second time on, so that other models' intermediate constants are freed at once.
    """

    def __init__(self) -> None:
        self.kept: dict[Hashable, np.ndarray] = {}
        self._names: dict[Hashable, object] = {}  # of each fold's result; arrays with one name are equal
        self._arrays: dict[int, tuple[ref[np.ndarray], object]] = {}  # by id, which a later array may take over

    def key(self, op: Op, arrays: list[np.ndarray], attrs: Attrs) -> Hashable:
        return op, repr(attrs), *map(self._name, arrays)

    def note(self, key: Hashable, result: np.ndarray) -> None:
        if key in self._names:
            self.kept[key] = result
        self._name(result, self._names.setdefault(key, object()))

    def _name(self, array: np.ndarray, if_new: object = None) -> Hashable:
        if array.size <= _FEW_MOVED:
            return array.dtype, array.shape, array.tobytes()
        known = self._arrays.get(id(array))
        if not known or known[0]() is not array:
            known = self._arrays[id(array)] = ref(array), if_new or object()
        return known[1]


class Folder:
    """Keeps the account of one graph."""

    def __init__(self, file_bytes: int) -> None:
        self._bytes, self._work = FOLDED_BYTES.of(file_bytes), FOLDED_WORK.of(file_bytes)
        self._repeats = _Repeats()

    def forget_results(self) -> None:
        self._repeats = _Repeats()

    def fold(self, op: Op, inputs: Sequence[Operand], attrs: Attrs, output: Operand, where: str) -> np.ndarray | None:
        """The inputs are constant. None leaves the op to run time. Raises OperandError for unfit operands."""
        arrays = [x.const for x in inputs if x.const is not None]
        if op.folding is Folding.VIEW and 0 < known_elements(output.dims) <= arrays[0].size <= _FEW_MOVED:
            return op.reference(*arrays, **attrs)  # most folds, and they cost nothing
        is_large = max([known_elements(output.dims), *[array.size for array in arrays]]) > _FEW_MOVED
        if not is_large or not op.pure or len(arrays) > _FEW_OPERANDS:
            return self._compute(op, inputs, attrs, output, where)
        key = self._repeats.key(op, arrays, attrs)
        result = self._repeats.kept.get(key)
        if result is None and (result := self._compute(op, inputs, attrs, output, where)) is not None:
            self._repeats.note(key, result)
        return result

    def _compute(
        self, op: Op, inputs: Sequence[Operand], attrs: Attrs, output: Operand, where: str
    ) -> np.ndarray | None:
        arrays = [x.const for x in inputs if x.const is not None]
        sizes, item = [array.size for array in arrays], output.dtype.itemsize
        limit = max(min(max(FOLD_LIMIT, *sizes, min(sum(sizes), JOIN_LIMIT)), self._bytes // item), _FEW)
        by_reference = op.folding not in (Folding.KERNEL, Folding.SEARCH) and not _widens_weights(arrays[0], output)
        # Even for an empty result, numpy may allocate along its other axes.
        elements = known_elements([dim or 1 for dim in output.dims] if by_reference else output.dims)
        if elements > limit:
            return None
        each = 1 if output.dtype == np.float32 else _ELEMENT_WORK  # numpy multiplies integers one by one
        work = _work(op, arrays, elements) + each * multiply_adds(op, inputs, attrs, elements)
        if work > max(self._work, 8 * _FEW * _FUNCTION_WORK):
            return None
        self._work -= work
        if op.folding is not Folding.VIEW:
            require_memory(elements * item, where)
        if by_reference:
            with np.errstate(all="ignore"):
                result = np.asarray(op.reference(*arrays, **attrs))
        elif entry := op.pick(inputs, attrs, "cpu"):
            kernel, isa = entry.build(**attrs), chosen()
            kernel.prepare(inputs, isa, WeightStore())
            result = evaluate(kernel, arrays, isa, limit)
        else:
            return None
        if result is not None:
            # A view counts too, since the plan copies it; and a result that was cut short keeps all its room.
            kept = result.base if min(output.dims, default=0) < 0 and result.base is not None else result
            self._bytes -= getattr(kept, "nbytes", result.nbytes)
        return result


def _widens_weights(array: np.ndarray, output: Operand) -> bool:
    """numpy converts float16 a number at a time."""
    return array.size > _FEW_MOVED and array.dtype == np.float16 and output.dtype == np.float32


def _work(op: Op, arrays: list[np.ndarray], elements: int) -> int:
    if op.folding is Folding.VIEW:
        return elements
    if op.folding is Folding.LOOKUP and arrays[0].flags.c_contiguous:  # or else numpy copies it first
        return elements * _ELEMENT_WORK
    touched = elements + sum([array.size for array in arrays])
    if op.folding is Folding.SEARCH:
        return touched**2
    return touched * (_ELEMENT_WORK if op.folding in (Folding.LOOKUP, Folding.ARITHMETIC) else _FUNCTION_WORK)
