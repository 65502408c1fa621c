"""Ops that reshape, slice, gather, scatter, sort and fill."""

import numpy as np
from model import OLD, paddle, recipe

DTYPES = ["float32", "float32", "int32", "int64"]
FAR = 2**31 - 1


def given(m, inputs, attrs, name, values, whole=None, each=None):
    """Passes a list of sizes as an attribute, as one tensor or as a tensor each."""
    slot = m.choice([None, None, whole, each])
    attrs[name] = [-1] * len(values) if slot else values
    if slot:
        inputs[slot] = m.tensor(values) if slot == whole else [m.tensor([n]) for n in values]


def bounds(m, rank, backwards):
    axes = sorted(m.sample(range(rank), m.randint(1, rank)))
    cuts = [(0, FAR, 1), (1, 3, 1), (-3, -1, 1), (1, 100, 1), (-100, 2, 1), (-2, FAR, 1)]
    cuts += [(0, FAR, 2), (1, -1, 3), (2, 0, -1), (-1, -3, -1), (FAR, -FAR, -1)] * backwards
    cuts += [(-1, 0, -2)] * (backwards and not OLD)  # 1.x counts such steps from the wrong end
    return (axes, *map(list, zip(*(m.choice(cuts) for _ in axes))))


@recipe
def slice_(m):
    shape, strided = m.shape(low=3), m.flip()
    axes, starts, ends, steps = bounds(m, len(shape), strided)
    inputs, attrs = {"Input": m.feed(shape, m.choice(DTYPES))}, {"axes": axes, "infer_flags": [1] * len(axes)}
    if m.flip(0.3):
        starts[0], ends[0], steps[0] = *m.choice([(0, 1), (1, 2), (-2, -1), (-1, FAR)]), 1
        attrs["decrease_axis"] = axes[:1]
    given(m, inputs, attrs, "starts", starts, "StartsTensor", "StartsTensorList")
    given(m, inputs, attrs, "ends", ends, "EndsTensor", "EndsTensorList")
    if strided:
        given(m, inputs, attrs, "strides", steps, "StridesTensor", "StridesTensorList")
    attrs["infer_flags"] = [1 if len(inputs) == 1 else -1] * len(axes)
    return m.op("strided_slice" if strided else "slice", inputs, **attrs)


@recipe(only=2)
def set_value(m):
    shape = [*m.shape(0, 2, low=3), 4]
    x = m.op("assign", m.feed(shape, m.choice(DTYPES)))
    picks = [slice(None), slice(1, 3), slice(-2, None), slice(None, None, 2), slice(None, None, -1), 0, 1, -1, -2]
    index = [m.choice([*picks, slice(2, 0, -1), m.tensor(1)]) for _ in shape[:-1]] + [slice(m.choice([2, -2]), None)]
    if m.flip(0.2):
        index.insert(m.randrange(len(index)), None)
    dtype = str(x.dtype).rpartition(".")[2].lower().replace("fp", "float")
    value = m.choice([7, np.array([8, 9], dtype), m.feed([2], dtype), m.feed([1], dtype)])
    return paddle.static.setitem(x, tuple(index) if m.flip(0.8) else (..., index[-1]), value)


@recipe(only=2)
def python_indexing(m):
    rows = m.size(3, 5)
    x, ids, mask = m.feed([rows, 4, 3]), m.feed([2], "int64", 0, 3), m.feed([rows], "bool")
    picks = [ids, (slice(None), ids), (ids, ids), (ids, slice(1, 3), ids), mask, (..., [0, 2]), (None, 1, ids)]
    yield x[m.choice(picks)]
    yield x[x > 0]
    yield paddle.static.setitem(x * 1, m.choice([*picks[:5], x > 1]), m.choice([2.5, m.feed([1])]))


@recipe
def reshape(m):
    batch, dtype = m.batch(), m.choice(DTYPES)
    x = m.feed([batch, 1, 4, 6], dtype)
    inputs, attrs = {"X": x}, {}
    given(m, inputs, attrs, "shape", m.choice([[0, 24], [0, 2, 12], [-1, 6], [0, 0, 2, 12]]), None, "ShapeTensor")
    yield m.op("reshape2", inputs, "Out XShape", **({} if len(inputs) > 1 else attrs))[0]
    yield m.op("squeeze2", x, "Out XShape", axes=m.choice([[1], [-3]] + [[1, 2]] * (not OLD)))[0]
    yield m.op("unsqueeze2", x, "Out XShape", axes=m.choice([[0], [-1], [1, 3], [4, 0]]))[0]
    yield m.op("flatten2", x, "Out XShape", axis=m.randint(0, 3))[0]
    yield m.op("transpose2", x, "Out XShape", axis=m.sample(range(4), 4))[0]
    yield from (m.op("shape", {"Input": x}), m.op("size", {"Input": x}))
    if not OLD:
        span = {"start_axis": m.randint(0, 2), "stop_axis": m.choice([2, -1])}
        yield m.op("flatten_contiguous_range", x, "Out XShape", **span)[0]


@recipe
def join_and_split(m):
    shape, dtype = m.shape(), m.choice(DTYPES)
    axis = m.axis(len(shape))
    shape[axis] = 6
    x, y = m.feed(shape, dtype), m.feed(shape, dtype)
    chosen = m.tensor([axis % len(shape)]) if m.flip() else None
    yield m.op("concat", {"X": [x, y, x], "AxisTensor": chosen}, axis=0 if chosen else axis)
    yield m.op("stack", [x, y], "Y", axis=m.axis(len(shape) + 1))
    inputs, attrs = {"X": x, "AxisTensor": chosen if OLD else None}, {"num": 3}
    if m.flip():
        attrs = {}
        given(m, inputs, attrs, "sections", m.choice([[1, 2, 3], [1, -1, 2]]), None, "SectionsTensorList")
    yield from m.op("split", inputs, "Out*3", axis=axis % len(shape), **attrs)
    if len(shape) > 1:
        yield from m.op("unstack", x, "Y*6", axis=axis, num=6)[::5]


@recipe
def repeat(m):
    shape = [1, *m.shape(1, 2)]
    x, rank = m.feed(shape, m.choice(DTYPES)), len(shape)
    inputs, attrs = {"X": x}, {}
    if OLD:
        given(m, inputs, attrs, "expand_times", m.ints(rank, 1, 3), "ExpandTimes", "expand_times_tensor")
        yield from (m.op("expand", inputs, **attrs), m.op("reverse", x, axis=[m.randrange(rank)]))
        yield m.op("expand_as", {"X": m.feed(shape), "target_tensor": m.feed([3, *shape[1:]])})
        return
    given(m, inputs, attrs, "repeat_times", m.ints(m.randint(1, 4), 1, 2), "RepeatTimes", "repeat_times_tensor")
    yield from (m.op("tile", inputs, **attrs), m.op("flip", x, axis=[m.axis(rank)]))
    inputs, attrs = {"X": x}, {}
    given(m, inputs, attrs, "shape", [2] * m.flip() + [3] + [-1] * (rank - 1), "Shape", "expand_shapes_tensor")
    yield from (m.op("expand_v2", inputs, **attrs), m.op("roll", x, shifts=[m.randint(-7, 7)], axis=[m.axis(rank)]))
    yield m.op("repeat_interleave", x, Repeats=m.randint(1, 3), dim=m.randrange(rank))
    yield m.op("repeat_interleave", {"X": m.feed([4, 2]), "RepeatsTensor": m.feed([4], "int64", 0, 3)}, dim=0)
    yield from m.op("broadcast_tensors", [m.feed(shape), m.feed([m.size(), *shape[1:]])], "Out*2")
    yield from m.op("meshgrid", [m.feed([m.size()]), m.feed([m.size()])], "Out*2")


@recipe
def gather(m):
    shape, kind = m.shape(2, 3, low=3), m.choice(["int32", "int64"])
    x, rank = m.feed(shape, m.choice(DTYPES)), len(shape)
    axis = {} if OLD else {"Axis": m.tensor([m.randrange(rank)])} if m.flip() else {}
    yield m.op("gather", {"X": x, "Index": m.feed([m.size()], kind, 0, 3), **axis})
    yield m.op("index_select", {"X": x, "Index": m.feed([m.size()], kind, 0, 3)}, dim=m.axis(rank))
    yield m.op("gather_nd", {"X": x, "Index": m.feed([*m.shape(1, 2), m.randint(1, rank)], kind, 0, 3)})
    rows, table, ids = m.size(), m.weight(5, 2), m.feed([m.batch(), 3, 1], "int64", 0, 5)
    yield m.op("index_sample", {"X": m.feed([rows, 4]), "Index": m.feed([rows, 2], kind, 0, 4)})
    yield m.op("multiplex", {"X": [m.feed([rows, 2]), m.feed([rows, 2])], "Ids": m.feed([rows, 1], "int32", 0, 2)})
    for version in ["_v2"] + [""] * OLD:
        inputs = {"W": m.choice([table, m.feed([5, 2])]), "Ids": ids}
        yield m.op(f"lookup_table{version}", inputs, padding_idx=m.choice([-1, 2]))
        yield m.op(f"one_hot{version}", {"X": ids, "depth_tensor": m.tensor([6]) if m.flip() else None}, depth=6)
    yield m.op("shard_index", ids, index_num=5, nshards=2, shard_id=m.randint(0, 1))
    if not OLD:
        yield m.op("take_along_axis", {"Input": x, "Index": m.feed([2, *shape[1:]], kind, 0, 3)}, "Result", Axis=0)


@recipe
def scatter(m):
    rows, count, kind = m.size(3, 5), m.size(), m.choice(["int32", "int64"])
    x, ids, updates = m.feed([rows, 3]), m.feed([count], kind, 0, 3), m.feed([count, 3])
    yield m.op("scatter", {"X": x, "Ids": ids, "Updates": updates}, overwrite=m.flip())
    depth = m.randint(1, 2)
    inputs = {"X": x, "Index": m.feed([count, 2, depth], kind, 0, 3), "Updates": m.feed([count, 2, 3][: 4 - depth])}
    yield m.op("scatter_nd_add", inputs)
    if not OLD:
        yield m.op("index_add", {"X": x, "Index": ids, "AddValue": m.feed([rows, count])}, axis=1)
        inputs = {"Input": x, "Index": m.feed([rows, 2], kind, 0, 3), "Value": m.feed([rows, 2])}
        yield m.op("put_along_axis", inputs, "Result", Axis=1, Reduce=m.choice(["assign", "add", "mul"]))


@recipe
def sort(m):
    shape = m.shape(1, 3, low=3)
    x, rank, k = m.distinct(shape, m.choice(["float32"] if OLD else DTYPES)), len(shape), m.randint(1, 3)
    inputs = {"X": x, "K": m.tensor([k]) if m.flip() else None}
    yield from m.op("top_k", inputs, "Out Indices", k=k) if OLD else ()
    yield from m.op("argsort", x, "Out Indices", axis=m.axis(rank), descending=m.flip())
    mask, few = m.feed(shape, "bool"), m.feed([m.size(4, 9)], m.choice(DTYPES), 0, 4)
    yield m.op("where_index", {"Condition": mask})
    yield from m.op("unique_with_counts", few, "Out Index Count", dtype=m.choice([2, 3])) if OLD else ()
    if not OLD:
        yield from m.op("top_k_v2", inputs, "Out Indices", k=k, axis=m.axis(rank), largest=m.flip())
        yield from m.op("kthvalue", x, "Out Indices", k=k, axis=m.axis(rank), keepdim=m.flip())
        yield m.op("masked_select", {"X": x, "Mask": mask}, "Y")
        wanted = {"return_inverse": True, "return_counts": True, "dtype": m.choice([2, 3])}
        yield from m.op("unique", few, "Out Indices Index Counts", is_sorted=True, return_index=True, **wanted)
        yield from m.op("unique_consecutive", few, "Out Index Counts", **wanted)
        table = m.feed([m.size(1, 9)], make=lambda each: np.sort(m.values(each, "int32")))
        yield m.op("searchsorted", {"SortedSequence": table, "Values": m.feed(shape, "int32")}, right=m.flip())
        yield m.op("bincount", m.feed([m.size()], "int64", 0, 6), minlength=m.randint(0, 7))


@recipe
def fill(m):
    x, code = m.feed([m.batch(), 3]), m.choice([2, 3, 5, 6])
    inputs, attrs = {}, {}
    given(m, inputs, attrs, "shape", m.ints(2, 1, 3), "ShapeTensor", "ShapeTensorList")
    yield m.op("fill_constant", inputs, dtype=code, value=2.5, **attrs)
    yield m.op("fill_constant_batch_size_like", {"Input": x}, shape=[2, 1], output_dim_idx=1, dtype=code, value=3.0)
    yield from (m.op("fill_any_like", x, value=2.0, dtype=m.choice([-1, 3])), m.op("fill_zeros_like", x))
    yield m.op("eye", {}, num_rows=3, num_columns=m.choice([-1, 2, 5]), dtype=code)
    dtype, (start, end, step) = m.choice(DTYPES), m.choice([(0, 5, 1), (2, 11, 4), (7, -2, -3)])
    start, end, step = (m.tensor([n], dtype) for n in (start, end, step))
    yield m.op("range", {"Start": start, "End": end, "Step": step})
    ends = {"Start": m.tensor([-1.5], "float32"), "Stop": m.tensor([7], "float32"), "Num": m.tensor([m.randint(1, 7)])}
    yield m.op("linspace", ends, **({} if OLD else {"dtype": code}))


@recipe
def parts(m):
    x, offset = m.feed(m.shape(2, 3, low=3)), m.randint(-2, 2)
    yield m.op("tril_triu", x, diagonal=offset, lower=m.flip())
    yield m.op("diag_embed", {"Input": x}, offset=offset, **m.choice([{}, {"dim1": 2, "dim2": 0}]))
    yield m.op("trace", {"Input": x}, offset=offset)
    inputs, attrs = {"X": m.feed([m.size(3, 5), 5])}, {}
    given(m, inputs, attrs, "offsets", [1, m.randint(0, 2)], "Offsets", "OffsetsTensor")
    yield m.op("crop_tensor", inputs, shape=[2, m.choice([-1, 2])], **({} if "Offsets" in inputs else attrs))
    pair, span = [m.feed([2, 5]), m.feed([2, 5])], {"start_index": m.randint(0, 2), "length": m.choice([-1, 2])}
    yield from (m.op(kind, pair, **span) for kind in ("partial_concat", "partial_sum"))
    if OLD:
        yield m.op("diag", {"Diagonal": m.feed([m.size()])})
        image = m.feed([2, 2, m.choice([4, 7, 8]), 8])
        yield m.op("spp", image, pyramid_height=3, pooling_type=m.choice(["max", "avg"]))
    else:
        yield m.op("diagonal", {"Input": x}, offset=offset, axis1=-1, axis2=0)
        yield m.op("diag_v2", m.feed(m.shape(1, 2, low=3)), offset=offset, padding_value=0.0)
        yield m.op("frame", x, frame_length=2, hop_length=m.randint(1, 2), axis=m.choice([0, -1]))
