"""What a model may ask of a load. docs/reference/limits.md explains each limit.

A tensor's rank and sizes are limited where kernels index with them, in ops/base/kernel.h.
"""

from contextvars import ContextVar
from typing import NamedTuple

from .errors import ModelError

MIB, GIB = 1 << 20, 1 << 30

MAX_PROGRAM_BYTES = 2 * GIB - 1  # protobuf's own limit. Weights in other files don't count.
MAX_OPS = 1_000_000  # in a file, with ONNX's functions expanded
MAX_NESTING = 64  # of loops and branches
MAX_FILE_NESTING = 32  # in PIR and ONNX, whose parsers recurse. ONNX's function calls count too.
MAX_REGIONS = 20_000  # counting each time that a loop's body is lowered again
MAX_NODES = 8_000_000  # however large the files are
MAX_LOD_LEVELS = 8
MAX_TENSOR_BYTES = 256 * GIB  # by the sizes that are known at load

# Folding that makes a constant larger than this many elements, and than its inputs, is left to run time.
FOLD_LIMIT = 1 << 20
JOIN_LIMIT = 1 << 26  # the most that several inputs count for together


class Allowance(NamedTuple):
    """Grows with a model's files, so that a small one cannot ask for much, and a large one is not held back."""

    base: int
    per_byte: int
    what: str

    def of(self, file_bytes: int) -> int:
        return self.base + self.per_byte * file_bytes

    def enforce(self, used: int, file_bytes: int, where: str) -> None:
        if used > self.of(file_bytes):
            raise ModelError(
                f"{where}: a model of {file_bytes:,} bytes is limited to {self.of(file_bytes):,} {self.what}"
            )


# Past these two, constants are left to run time. Dequantising a byte can take ten folds of four bytes each.
FOLDED_BYTES = Allowance(256 * MIB, 64, "bytes of folded constants")
FOLDED_WORK = Allowance(1 << 31, 1024, "operations of folding")
# Past these, the model is refused.
NODES = Allowance(50_000, 32, "nodes once it is lowered")
REWRITTEN_BYTES = Allowance(512 * MIB, 1024, "bytes of rewritten weights")
PACKED_BYTES = Allowance(1 * GIB, 1024, "bytes of constants and packed weights")
UNFOLDED_BYTES = Allowance(64 * GIB, 1024, "bytes of tensors that depend on no input")
UNFOLDED_WORK = Allowance(1 << 36, 1 << 14, "multiply-adds that depend on no input")
SPARSE_BYTES = Allowance(256 * MIB, 1024, "bytes of sparse tensors, once they are dense")
EXTERNAL_BYTES = Allowance(64 * MIB, 4, "bytes of weights whose external data overlap")

# The size of the program and weights that are being lowered, for the graphs that are made meanwhile.
lowering_bytes = ContextVar("lowering_bytes", default=0)


def limit_ops(count: int) -> None:
    if count > MAX_OPS:
        raise ModelError(f"a model is limited to {MAX_OPS:,} ops, with its functions expanded")


def limit_tensor(size: int, where: str) -> None:
    if size > MAX_TENSOR_BYTES:
        raise ModelError(f"{where}: a tensor is limited to {MAX_TENSOR_BYTES // GIB} GiB, but takes {size:,} bytes")
