"""Steps that call a Python function, whose results' sizes only the call can tell.

An op has one output, so the results travel in a parcel: for each one, PARCEL_FIELDS int64 numbers (where its bytes
start, its dtype, its rank and its sizes), and then all their bytes.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..base._kernel import DTYPES, RANK_LIMIT
from ..base.registry import Case, always, case, f32, op
from ._foreign import Parcel, Unwrap

PARCEL_FIELDS = 3 + RANK_LIMIT
_ALIGNMENT = 64


def wrap(arrays: Sequence[np.ndarray]) -> np.ndarray:
    fields = np.zeros((len(arrays), PARCEL_FIELDS), np.int64)
    end = fields.nbytes
    for row, array in zip(fields, arrays):
        start = end + -end % _ALIGNMENT
        row[: 3 + array.ndim], end = (start, DTYPES.index(array.dtype), array.ndim, *array.shape), start + array.nbytes
    parcel = np.zeros(end, np.uint8)
    for start, array in zip([0, *fields[:, 0]], [fields, *arrays]):
        parcel[start : start + array.nbytes] = array.ravel().view(np.uint8)
    return parcel


@op(lambda function: Parcel(), calls_python=True)
def foreign(*inputs: np.ndarray, function: Callable[..., Sequence[np.ndarray]]) -> np.ndarray:
    """A parcel of function(*inputs). It is called on every run, even if the inputs are constants."""
    return wrap(function(*inputs))


@op(Unwrap, native=always)
def unwrap(parcel: np.ndarray, *, index: int, dtype: np.dtype, dims: tuple[int, ...]) -> np.ndarray:
    """One array of a parcel, which must have that dtype and those dims. -1 is any size."""
    start, _, rank, *sizes = parcel[8 * PARCEL_FIELDS * index :][: 8 * PARCEL_FIELDS].view(np.int64)
    return parcel[start:][: np.prod(sizes[:rank], dtype=int) * dtype.itemsize].view(dtype).reshape(sizes[:rank])


@unwrap.cases
def _each_array() -> Iterator[Case]:
    arrays = [f32(3, 5), np.array(7), f32(0, 2), np.array([True, False])]
    for index, array in enumerate(arrays):
        yield case(wrap(arrays), index=index, dtype=array.dtype, dims=(-1,) * array.ndim)
