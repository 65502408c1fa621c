"""The short way for plain arrays gives what the long way does, or declines."""

import itertools

import numpy as np
import pytest

from oarlock.runtime import InputError, LoDTensor
from oarlock.runtime.forms.labels import StringsForm
from oarlock.runtime.graph import feeds
from oarlock.runtime.graph._plain_feeds import plain_arrays
from oarlock.runtime.graph.ports import TensorSpec

X = np.arange(6, dtype=np.float32).reshape(2, 3)
ARRAYS = [X, X.T, X.T.copy(), X[:0], X[0], X[0, 0, ...], X[:, ::2], X.astype(float), X.astype(">f4"), X.astype(object)]
ARRAYS += [np.frombuffer(bytes(25), np.float32, 6, 1).reshape(2, 3), np.ma.array(X), X.tolist(), LoDTensor(X, [[0, 2]])]
ARRAYS += [None, np.zeros((10_000, 3), np.float32)]


def spec(name="x", dtype=np.float32, shape=(None, 3), **more):
    made = TensorSpec(name, np.dtype(dtype), shape)
    vars(made).update(more)
    return made


SPECS = [[spec()], [spec(shape=(2, 3))], [spec(shape=())], [spec(shape=(), has_rank=False)], [spec(lod_level=1)]]
SPECS += [[spec(dtype=object, _form=StringsForm())], [spec(), spec("y")], []]


@pytest.mark.parametrize("copy", [False, True])
def test_both_ways_agree(monkeypatch, copy):
    monkeypatch.setattr(feeds, "plain_arrays", lambda *given: None)
    taken = 0
    for specs, x in itertools.product(SPECS, ARRAYS):
        for given in (x, [x], (x, X), [], {"x": x}, {"y": x, "x": X}, {"z": x}, {"x": x, "z": X}):
            if (short := plain_arrays(specs, given, copy)) is None:
                continue
            taken += 1
            long = feeds.bind(specs, given, copy)
            assert short is not given and len(short) == len(long)
            for a, b in zip(short, long):
                np.testing.assert_array_equal(a, b, strict=True)
                assert type(a) is np.ndarray and (a.flags.owndata and a is not x and a is not X if copy else a is b)
    assert taken > 15


def test_a_wrong_size_is_still_refused():
    with pytest.raises(InputError, match=r"expected shape \[\?, 3\], got \[3, 2\]"):
        feeds.bind([spec()], {"x": X.T.copy()})
