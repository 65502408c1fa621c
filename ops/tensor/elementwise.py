"""Ops that compute each element from the same element of their (broadcast) inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..base.errors import OperandError
from ..base.registry import LARGEST_GAIN, Attrs, Case, Folding, Operand, always, case, f32, on_float32, op
from ..base.stacking import BATCH, Comparison, Count, Joined, Step, each_element
from ._elementwise import Binary, Cast, Elementary, MultiplyAdd, Reinterpret, Unary, Where


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


# In the order of FunctionKind in simd/simd.h.
FUNCTIONS: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "identity": lambda x, a, b: x,
    "clamp": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "hard_swish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "swish": lambda x, a, b: x * _sigmoid(a * x),
    "tanh": lambda x, a, b: np.tanh(x),
    "gelu": lambda x, a, b: 0.5 * np.maximum(x, -1e4) * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x, a, b: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "erf": lambda x, a, b: _erf(x),
    "exp": lambda x, a, b: np.exp(x),
    "abs": lambda x, a, b: np.abs(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "log": lambda x, a, b: np.log(x),
    "floor": lambda x, a, b: np.floor(x),
    "ceil": lambda x, a, b: np.ceil(x),
    "sin": lambda x, a, b: np.sin(x),
    "cos": lambda x, a, b: np.cos(x),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(np.minimum(x, 0)), x),
    "softplus": lambda x, a, b: np.logaddexp(0, x),
}


class Function(NamedTuple):
    """A function of one float, from FUNCTIONS, with its parameters."""

    kind: str = "identity"
    a: float = 0.0
    b: float = 0.0

    @property
    def code(self) -> int:
        return list(FUNCTIONS).index(self.kind)

    @property
    def magnifies(self) -> bool:
        """Whether a tiny change in x can be more than a tiny change in the result."""
        return self.kind in ("log", "sqrt", "floor", "ceil") or (self.kind != "clamp" and abs(self.a) > LARGEST_GAIN)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(FUNCTIONS[self.kind](x, self.a, self.b), x.dtype)

    def __str__(self) -> str:
        if self == RELU:
            return "relu"
        return f"{self.kind}({self.a:.4g}, {self.b:.4g})" if self.a or self.b else self.kind


IDENTITY = Function()
RELU = Function("clamp", 0.0, math.inf)


def not_float16(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return operands[0].dtype != np.float16


@op(
    Unary,
    native=not_float16,
    folding=Folding.FUNCTION,
    pure=True,
    infallible=True,
    rows=always,
    keeps_scale=True,
    magnifies=lambda operands, attrs: attrs["function"].magnifies,
    moderate=lambda operands, attrs: attrs["function"].kind != "exp",
    stacks=each_element,
)
def unary(x: np.ndarray, *, function: Function) -> np.ndarray:
    """For floats only."""
    return function(x)


@unary.cases
def _functions() -> Iterator[Case]:
    extremes = np.array([-1e4, -100, -20, -1e-6, 0, 1e-6, 20, 80, np.nan], np.float32)
    for kind in FUNCTIONS:
        for dtype in (np.float32, np.float64):
            yield case(np.concatenate([f32(70, scale=3), extremes], dtype=dtype), function=Function(kind, 0.25, 0.5))
    yield case(f32(2, 80, 80, 24), function=Function("swish", 1.0))
    yield case(f32(0, 3), function=RELU)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or beyond the largest float
        return math.inf


# In the order of LIBRARY in _elementwise.pyx.
ELEMENTARY: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_even": np.rint,
    "round_away": lambda x: np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x)),
    "trunc": np.trunc,
    "log1p": np.log1p,
    "expm1": np.expm1,
    "tan": np.tan,
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    "sinh": np.sinh,
    "cosh": np.cosh,
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "lgamma": np.vectorize(_log_gamma, otypes=[np.float64]),
    "log2": np.log2,
    "log10": np.log10,
}


@op(
    lambda kind: Elementary(list(ELEMENTARY).index(kind)),
    native=not_float16,
    folding=Folding.FUNCTION,
    stacks=each_element,
)
def elementary(x: np.ndarray, *, kind: str) -> np.ndarray:
    """The functions of one float that no epilogue applies."""
    return np.asarray(ELEMENTARY[kind](x), x.dtype)


@elementary.cases
def _library() -> Iterator[Case]:
    edges = np.array([-2.5, -1.5, -1, -0.5, 0, 0.49999997, 0.5, 1.5, 2.5, np.nan], np.float32)
    for kind in ELEMENTARY:
        for dtype in (np.float32, np.float64):
            yield case(np.concatenate([f32(40), edges]).astype(dtype), kind=kind)
    for kind in ("round_even", "round_away"):
        yield case(np.array([8388607.5, 8388609, -3e30, np.inf], np.float32), kind=kind)
        yield case(f32(80, 80, 24, scale=50), kind=kind)


def _dividing(divide: Callable[..., np.ndarray]) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    def checked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype.kind != "f" and not b.all():
            raise OperandError("integer division by zero")
        return divide(a, b)

    return checked


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.power(a, np.where(b < 0, b & 1, b)) * ((b >= 0) | (np.abs(a) == 1))


# In the order of BinaryKind in simd/simd.h, which _elementwise.pyx continues. Comparisons give bool.
BINARY: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _dividing(lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b),
    "max": np.maximum,
    "min": np.minimum,
    "pow": _power,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "fmod": _dividing(np.fmod),  # has the dividend's sign
    "mod": _dividing(np.mod),  # has the divisor's
    "floor_div": _dividing(np.floor_divide),
    "atan2": np.arctan2,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
_BITWISE = ("and", "or", "xor", "shift_left", "shift_right")


def _rows_line_up(operands: Sequence[Operand], attrs: Attrs) -> bool:
    """A band is cut from axis 1 of the operands of rank 4, so one of rank 3 must not vary along the rows."""
    return all(len(x.dims) != 3 or x.dims[0] == 1 for x in operands)


def _combined(step: Step) -> Joined:
    """Besides rows, it follows the arithmetic on sizes that exporters write round a reshape."""
    for count, other, operand in zip(step.joined, step.joined[::-1], step.operands[::-1]):
        if isinstance(count, Count) and other is None and set(step.result.dims) <= {1}:
            if step.attrs["kind"] == "mul":
                return Count(step.result)
            if step.attrs["kind"] == "equal" and operand.const is not None:
                return Comparison(count.length is BATCH and operand.const.item() < 1)
    return each_element(step)


@op(
    lambda kind: Binary(list(BINARY).index(kind)),
    native=not_float16,
    folding=Folding.ARITHMETIC,
    pure=True,
    rows=_rows_line_up,
    keeps_scale=True,
    magnifies=lambda operands, attrs: attrs["kind"] not in ("add", "sub", "mul", "max", "min"),
    multiplies=lambda operands, attrs: attrs["kind"] == "mul",
    stacks=_combined,
)
def binary(a: np.ndarray, b: np.ndarray, *, kind: str) -> np.ndarray:
    """Both of one dtype, broadcast as in numpy. "div" and "pow" of integers truncate towards zero."""
    return BINARY[kind](a, b)


@binary.cases
def _broadcasts() -> Iterator[Case]:
    for kind in BINARY:
        if kind not in _BITWISE:
            x = np.abs(f32(3, 37)) if kind == "pow" else f32(3, 37)
            yield case(x, f32(37), kind=kind)
            yield case(x.astype(np.float64), f32(37).astype(np.float64), kind=kind)
        if kind != "atan2":
            for dtype in (np.int32, np.int64, np.int16, np.int8, np.uint8):
                yield case(np.arange(-9, 9).reshape(6, 3).astype(dtype), np.array([2, -4, -1]).astype(dtype), kind=kind)
    for kind in ("add", "mul", "max", "min", "equal", "less", "and", "or", "xor"):
        yield case(np.array([[False], [True]]), np.array([False, True]), kind=kind)
    for kind in ("max", "min"):
        yield case(np.array([np.nan, 1, 2], np.float32), np.array([0, np.nan, 1], np.float32), kind=kind)
    for a, b in [((), ()), ((), (33,)), ((5, 1), (1, 19)), ((2, 1, 3, 1, 5), (4, 1, 2, 1)), ((0, 4), (4,))]:
        yield case(f32(*a), f32(*b), kind="sub")
    yield case(f32(2, 40, 41, 24), f32(2, 1, 1, 24), kind="mul")
    yield case(f32(1, 80, 80, 96), f32(1, 80, 80, 96, scale=2), kind="add")


def _chosen(step: Step) -> Joined:
    test, first, second = step.joined
    is_size = isinstance(second, Count | None) and set(step.result.dims) <= {1}
    if is_size and isinstance(test, Comparison) and (test.is_false or (second and first == second)):
        return second
    return each_element(step)


@op(Where, native=always, folding=Folding.ARITHMETIC, pure=True, stacks=_chosen)
def where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b)


@where.cases
def _choices() -> Iterator[Case]:
    for dtype in (np.float32, np.int64, np.int16, np.bool_):
        yield case(f32(3, 1, 7) > 0, f32(5, 7, scale=9).astype(dtype), np.zeros((), dtype))
    yield case(np.array([True, False]), np.array([1, np.nan], np.float32), np.array([np.inf, 2], np.float32))
    yield case(f32(1, 1, 128, 128) > 0, f32(1, 12, 128, 128), f32())


@op(
    MultiplyAdd,
    native=on_float32,
    folding=Folding.ARITHMETIC,
    rows=_rows_line_up,
    keeps_scale=True,
    multiplies=always,
    stacks=each_element,
)
def multiply_add(x: np.ndarray, factor: np.ndarray, addend: np.ndarray) -> np.ndarray:
    return x * factor + addend


@multiply_add.cases
def _each_operand_broadcast() -> Iterator[Case]:
    shapes = [(3, 5, 21), (3, 5, 1), (21,)]
    for x in shapes:
        for factor in shapes:
            for addend in shapes:
                yield case(f32(*x), f32(*factor, scale=2), f32(*addend, scale=3))
    yield case(f32(1, 80, 80, 96), f32(1, 1, 1, 96), f32(1, 80, 80, 96, scale=2))


def _has_cast_loop(operands: Sequence[Operand], attrs: Attrs) -> bool:
    return bool(operands[0].dtype != np.float16 or attrs["dtype"] == np.float32)


def _converted(step: Step) -> Joined:
    keeps_count = isinstance(step.joined[0], Count) and step.result.dtype in (np.int32, np.int64)
    return step.joined[0] if keeps_count else each_element(step)


@op(Cast, native=_has_cast_loop, folding=Folding.ARITHMETIC, pure=True, infallible=True, stacks=_converted)
def cast(x: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    """A float that is NaN or too large becomes the least int64, or the least int32, which narrower integers wrap."""
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        wide, limit = x.astype(np.float64), 2.0 ** (63 if dtype == np.int64 else 31)
        x = np.where(np.abs(wide) < limit, wide, -limit).astype(np.int64)
    return x.astype(dtype)


@cast.cases
def _dtype_pairs() -> Iterator[Case]:
    dtypes = [np.dtype(name) for name in ("float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")]
    for source in dtypes:
        for target in dtypes:
            yield case(np.abs(f32(11, scale=20)).astype(source), dtype=target)
    yield case(np.arange(1 << 16, dtype=np.uint16).view(np.float16), dtype=np.dtype(np.float32))
    yield case(np.array([2**60 + 1, -5], np.int64), dtype=np.dtype(np.int32))
    yield case(f32(50_000, scale=9), dtype=np.dtype(np.int64))
    ties = np.array([1 + 2**-11, -1 - 3 * 2**-11, 65520, 2**-25, 1e300, np.nan])
    yield case(np.outer(ties, [1 - 1e-12, 1, 1 + 1e-12]), dtype=np.dtype(np.float16))


@op(Reinterpret, native=always, folding=Folding.VIEW, pure=True, infallible=True, stacks=each_element)
def reinterpret(x: np.ndarray, *, dtype: np.dtype) -> np.ndarray:
    """The same bits, as numbers of another dtype of that width."""
    return x.view(dtype)


@reinterpret.cases
def _each_width() -> Iterator[Case]:
    for source, target in [("f4", "i4"), ("i8", "f8"), ("f2", "i2"), ("i1", "u1"), ("?", "i1")]:
        yield case(f32(3, 5, scale=20).astype(source), dtype=np.dtype(target))
