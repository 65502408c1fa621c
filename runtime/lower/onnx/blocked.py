"""ONNX's weights in blocks, or of fewer than 8 bits: the standard's form, and com.microsoft's ops."""

from math import gcd, prod

import numpy as np

from ....ops.quantized.grids import BYTES
from ...errors import ModelError
from ...formats.onnx.tensors import Nibbles
from ...graph.ir import Value
from ..blocked import BlockedWeights, Codes, byte_codes, derived, nibble_codes
from ..emit import Emitter
from ..quantized import Unexpanded
from .op import COUNTS, OnnxOp, at_least, lowers
from .products import product
from .sizes import Tracer

_FLOATS = (np.dtype(np.float32), np.dtype(np.float16))
_INT8_ACCURACY = 4  # the least accuracy_level. Float32 is accurate enough for all of them
# MatMulBnb4's levels, by quant_type. FP4 has a sign, two bits of exponent and one more; NF4's are normal quantiles.
_FP4_SIZES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4_BELOW_ZERO = (-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036)
_NF4_ABOVE_ZERO = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
_BNB_LEVELS = ((*_FP4_SIZES, *(-size for size in _FP4_SIZES)), (*_NF4_BELOW_ZERO, 0, *_NF4_ABOVE_ZERO))


class StoredNibbles(Unexpanded):
    """A weight of int4 or uint4, which no graph can hold."""

    __slots__ = ("name", "tensor")

    def __init__(self, name: str, tensor: Nibbles) -> None:
        super().__init__(np.dtype(np.int8 if tensor.is_signed else np.uint8), tensor.shape)
        self.name, self.tensor = name, tensor

    def _expand(self, e: Emitter) -> Value:
        raise ModelError(
            f"{e.graph.origin and e.graph.origin + ': '}unsupported types: {self.tensor.dtype_name} ({self.name!r}), "
            "other than as the codes or zero points of DequantizeLinear or GatherBlockQuantized"
        )

    def __repr__(self) -> str:
        return f"{self.tensor.dtype_name}{list(self.dims)}"


class _Halved(Unexpanded):
    __slots__ = ("_weights",)

    def __init__(self, weights: BlockedWeights) -> None:
        super().__init__(np.dtype(np.float16), weights.dims)
        self._weights = weights

    def _expand(self, e: Emitter) -> Value:
        return e.cast(self._weights.expanded(e), np.float16)


def _read_codes(e: Emitter, op: OnnxOp, index: int) -> Codes:
    """A scalar comes as a vector of one."""
    nibbles = op.unexpanded(index, StoredNibbles)
    x = nibbles or op.input(index)
    if x.dtype not in BYTES or 0 in x.dims or x.rank not in at_least(0):
        raise op.unfit(index, "hold integers of 4 or 8 bits, in a rank of 8 at most")
    if nibbles:
        return nibble_codes(e, nibbles.tensor.data, x.dims or (1,), nibbles.tensor.is_signed)
    return byte_codes(np.atleast_1d(op.constant(index)))


def _read_floats(op: OnnxOp, index: int, shape: tuple[int, ...], what: str, is_flat_too: bool = True) -> np.ndarray:
    array = op.constant(index)
    if array.dtype not in _FLOATS or (array.size != prod(shape) if is_flat_too else array.shape != shape):
        raise op.unfit(index, f"be float32 or float16 {what} of shape {list(shape)}")
    if not np.isfinite(array).all():
        raise op.unfit(index, f"hold finite {what}")
    return array.reshape(shape)


def _read_bytes(op: OnnxOp, index: int, shape: tuple[int, ...], what: str) -> np.ndarray:
    array = op.constant(index)
    if array.dtype != np.uint8 or array.size != prod(shape):
        raise op.unfit(index, f"be uint8 {what} of shape {list(shape)}")
    return array.reshape(shape)


def _read_packed_zeros(e: Emitter, op: OnnxOp, index: int, shape: tuple[int, ...], bits: int) -> np.ndarray:
    rows = _read_bytes(op, index, (*shape[:-1], -(-shape[-1] * bits // 8)), "zero points")
    return Codes(rows, shape, bits).as_bytes(e)


def _read_zeros_like(e: Emitter, op: OnnxOp, index: int, codes: Codes, shape: tuple[int, ...]) -> np.ndarray | int:
    """Of the codes' own type, with one for each scale."""
    if not (op.unexpanded(index, StoredNibbles) or op.optional(index)):
        return 0
    zeros = _read_codes(e, op, index)
    fits = zeros.shape == shape or max(zeros.shape) == prod(zeros.shape) == max(shape) == prod(shape)
    if (zeros.bits, zeros.is_signed) != (codes.bits, codes.is_signed) or not fits:
        raise op.unfit(index, "be zero points of the codes' type, one for each scale")
    integers = zeros.as_bytes(e)
    return int(integers.flat[0]) if integers.min() == integers.max() else integers.reshape(shape)


def _block_size(op: OnnxOp, default: int | None = None) -> int:
    size = op.integer("block_size", default)
    if size not in range(16, 2**31) or size & (size - 1):
        raise op.error(f"attribute block_size must be a power of 2 from 16 to 2^30, got {size}")
    return size


def _bits(op: OnnxOp) -> int:
    bits = op.integer("bits", 4)
    if bits not in (2, 4, 8):
        raise op.error(f"attribute bits must be 2, 4 or 8, got {bits}")
    return bits


def _in_blocks(shape: tuple[int, ...], axis: int, block: int) -> tuple[int, ...]:
    return (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :])


def dequantized_blocks(e: Tracer, op: OnnxOp) -> Value | None:
    """A DequantizeLinear's result, if its constant codes have 4 bits, or have 8 and come in blocks."""
    block = op.within("block_size", range(2**63), 0)
    x = op.unexpanded(0, StoredNibbles)
    if not x:
        operands = [operand for index in range(3) if (operand := op.optional(index))]
        if not block or any(operand.const is None for operand in operands) or op.input(1).dtype not in _FLOATS:
            return None
        if op.input().dtype not in BYTES or 0 in op.input().dims or not op.input().rank:
            return None
    codes, scale = _read_codes(e, op, 0), op.input(1)
    rank, axis = len(codes.shape), 0
    if all(dim == 1 for dim in scale.dims):
        shape = (1,) * rank
    else:
        axis = op.axis(rank, 1)
        along_axis = tuple(dim if index == axis else 1 for index, dim in enumerate(codes.shape))
        shape = _in_blocks(codes.shape, axis, block) if block else along_axis
    scales = _read_floats(op, 1, shape, "scales", is_flat_too=not block or prod(shape) == 1)
    weights = BlockedWeights(codes, axis, block or 1, scales, _read_zeros_like(e, op, 2, codes, shape))
    dtype = op.dtype("output_dtype", scales.dtype)
    if (x and not x.rank) or dtype not in _FLOATS:
        return e.cast(e.reshape(weights.expanded(e), (x or weights).dims), dtype)
    if dtype == np.float32:
        return weights
    halved = _Halved(weights)
    e.facts["wide", halved] = weights
    return halved


def _multiplied(e: Tracer, op: OnnxOp, weights: BlockedWeights, transposed: bool, bias: Value | None = None) -> Value:
    """Input 0 times the weights, in its own dtype."""
    a = op.input(rank=at_least(1))
    if a.dtype not in _FLOATS:
        raise op.unfit(0, "be float32 or float16")
    x, may_round = e.widened(a), op.within("accuracy_level", range(5), 0) == _INT8_ACCURACY
    y = weights.multiply(e, x, transposed, may_round) or product(e, x, weights.expanded(e), transposed)
    y = e.add(y, e.widened(bias)) if bias else y
    return e.narrowed(y) if a.dtype == np.float16 else y


@lowers(
    "com.microsoft.MatMulNBits", attrs="K N accuracy_level bits block_size weight_prepacked", since=0, own_types=True
)
def _matmul_n_bits(e: Tracer, op: OnnxOp) -> Value:
    depth, outputs, bits, block = op.within("K", COUNTS), op.within("N", COUNTS), _bits(op), _block_size(op)
    if op.integer("weight_prepacked", 0):
        raise op.refuse("weight_prepacked")
    if op.optional(4):
        raise op.error("the input g_idx is not supported")
    shape = _in_blocks((outputs, depth), 1, block)
    rows = _read_bytes(op, 1, (*shape, block * bits // 8), "codes").reshape(outputs, -1)
    scales, given, bias = _read_floats(op, 2, shape, "scales"), op.optional(3), op.optional(5)
    zeros: np.ndarray | int = 2 ** (bits - 1)
    if given:
        is_packed = given.dtype.kind != "f"
        zeros = _read_packed_zeros(e, op, 3, shape, bits) if is_packed else _read_floats(op, 3, shape, "zero points")
    if bias and (bias.rank != 1 or bias.dims[0] not in (outputs, min(bias.dims[0], -1))):
        raise op.unfit(5, f"have the shape [{outputs}]")
    weights = BlockedWeights(Codes(rows, (outputs, depth), bits), 1, block, scales, zeros)
    return _multiplied(e, op, weights, True, bias and e.require_size(bias, 0, outputs))


@lowers("com.microsoft.MatMulBnb4", attrs="K N block_size quant_type training_mode transB", since=0, own_types=True)
def _matmul_bnb4(e: Tracer, op: OnnxOp) -> Value:
    """Its blocks run on from one row into the next, and a byte's first code is in its highest bits.

    training_mode changes no result.
    """
    shape, block = (op.within("N", COUNTS), op.within("K", COUNTS)), _block_size(op)
    levels, count = _BNB_LEVELS[op.within("quant_type", range(2))], prod(shape)
    data = derived(e, _read_bytes(op, 1, (-(-count // 2),), "codes"), "swapped", lambda data: data << 4 | data >> 4)
    scales, part = _read_floats(op, 2, (-(-count // block),), "scales"), gcd(block, shape[1])
    if part < block:
        scales = derived(e, scales, (count, part, block), lambda scales: scales[np.arange(0, count, part) // block])
    weights = BlockedWeights(nibble_codes(e, data, shape), 1, part, scales.reshape(shape[0], -1), 0, levels)
    return _multiplied(e, op, weights, op.flag("transB", True))


@lowers(
    "com.microsoft.GatherBlockQuantized", attrs="bits block_size gather_axis quantize_axis", since=0, own_types=True
)
def _gather_blocks(e: Tracer, op: OnnxOp) -> Value:
    """An index that is out of range gives zeros."""
    codes, block, bits = _read_codes(e, op, 0), _block_size(op, 128), _bits(op)
    is_packed_by_hand = codes.bits == 8
    if is_packed_by_hand:
        if codes.is_signed:
            raise op.unfit(0, "be int4, uint4 or uint8")
        codes = Codes(codes.rows, (*codes.shape[:-1], codes.shape[-1] * 8 // bits), bits)
    rank = len(codes.shape)
    axis, cut = op.wrap(op.integer("gather_axis", 0), rank), op.wrap(op.integer("quantize_axis", 1), rank)
    shape = _in_blocks(codes.shape, cut, block)
    scales = _read_floats(op, 2, shape, "scales", is_flat_too=False)
    if is_packed_by_hand:
        zeros = _read_packed_zeros(e, op, 3, shape, bits) if op.optional(3) else 2 ** (bits - 1)
    else:
        zeros = _read_zeros_like(e, op, 3, codes, shape)
    length = codes.shape[axis]
    indices = e.from_end(op.input(1), length)
    inside = e.binary("min", e.binary("max", indices, 0), length - 1)
    y = BlockedWeights(codes, cut, block, scales, zeros).gathered(e, inside, axis)
    y = e.where(e.unsqueeze(e.binary("equal", inside, indices), indices.rank, rank - 1 - axis), y, 0)
    return e.narrowed(y) if scales.dtype == np.float16 else y
