"""Builds small models of the ai.onnx.ml domain."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from builders.onnx_models import noise

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 4


def numbers(count):
    return noise(count).tolist()


def ml(kind, inputs="x", outputs="y", **attrs):
    return helper.make_node(kind, inputs.split(), outputs.split(), domain="ai.onnx.ml", **attrs)


def file_of(nodes, dtype="float32", outputs=None, version=3, **weights):
    """Its input is rows of features, and its outputs are by default the last node's."""
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["n", FEATURES])
    ports = [onnx.ValueInfoProto(name=y) if isinstance(y, str) else y for y in outputs or nodes[-1].output]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    graph = helper.make_graph(nodes, "main", [x], ports, stored)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def trees(prefix, width, count=5, modes=MODES, positive=False, splits=(-1.0, 0.0, 1.0)):
    """The attributes of trees of seven nodes. Each leaf votes for every target."""
    rng = np.random.default_rng(width)
    leaves = [(tree, node, target) for tree in range(count) for node in range(3, 7) for target in range(width)]
    weights = rng.random(len(leaves)) / count if positive else rng.standard_normal(len(leaves))
    return {
        "nodes_treeids": [tree for tree in range(count) for _ in range(7)],
        "nodes_nodeids": [*range(7)] * count,
        "nodes_modes": [str(rng.choice(modes)) if node % 7 < 3 else "LEAF" for node in range(7 * count)],
        "nodes_featureids": rng.integers(FEATURES, size=7 * count).tolist(),
        "nodes_values": rng.choice(splits, 7 * count).tolist(),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * count,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * count,
        "nodes_missing_value_tracks_true": rng.integers(2, size=7 * count).tolist(),
        **{f"{prefix}_{name}": list(ids) for name, ids in zip(["treeids", "nodeids", "ids"], zip(*leaves))},
        f"{prefix}_weights": weights.tolist(),
    }


def regressor(**attrs):
    return ml("TreeEnsembleRegressor", **trees("target", 2) | {"n_targets": 2} | attrs)


def ensemble(**attrs):
    """Two trees, of which the first tests for membership twice."""
    own = {
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 6, 1, 3])),
        "nodes_splits": numpy_helper.from_array(np.float32([0, 0, 1, 0])),
        "membership_values": numpy_helper.from_array(np.float32([-1, 1, 2, np.nan, 0, np.nan])),
        "leaf_weights": numpy_helper.from_array(noise(6)),
        **{"nodes_featureids": [0, 1, 2, 3], "nodes_missing_value_tracks_true": [0, 0, 1, 0], "tree_roots": [0, 3]},
        **{"nodes_truenodeids": [1, 0, 2, 4], "nodes_trueleafs": [0, 1, 1, 1], "leaf_targetids": [0, 1, 0, 1, 1, 0]},
        **{"nodes_falsenodeids": [2, 1, 3, 5], "nodes_falseleafs": [0, 1, 1, 1], "n_targets": 2},
    }
    return ml("TreeEnsemble", **own | attrs)


def classifier(labels, width, positive=False, **attrs):
    named = {"classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s": labels}
    return ml("TreeEnsembleClassifier", "x", "label y", **trees("class", width, positive=positive), **named, **attrs)


def machine(kernel, counts=None, scale=1, **attrs):
    """A classifier with that many vectors in each class, or else a regressor."""
    total = sum(counts or [5])
    vectors = (noise(total * FEATURES) * scale).tolist()
    attrs |= {"kernel_type": kernel, "kernel_params": [0.25, 0.5, 3.0], "support_vectors": vectors}
    if not counts:
        return ml("SVMRegressor", n_supports=total, coefficients=numbers(total), rho=[0.25], **attrs)
    rivals = len(counts) - 1
    attrs |= {"coefficients": numbers(total * rivals), "rho": numbers(len(counts) * rivals // 2)}
    return ml("SVMClassifier", "x", "label y", vectors_per_class=counts, classlabels_ints=counts, **attrs)


def linear(transform):
    weights = {"coefficients": numbers(3 * FEATURES), "intercepts": numbers(3)}
    return ml("LinearClassifier", "x", "label y", classlabels_ints=[7, 2, 4], post_transform=transform, **weights)


# One node each, on float32 rows.
SAMPLES = [
    *(regressor(aggregate_function=kind, base_values=[0.5, -2.0]) for kind in ("SUM", "AVERAGE", "MIN", "MAX")),
    *(classifier([5, 3, 9], 3, post_transform=transform) for transform in ("NONE", "LOGISTIC", "SOFTMAX")),
    classifier([5, 3, 9], 3, base_values=numbers(3)),
    classifier([4, 8], 1, positive=True),
    classifier([4, 8], 1),
    classifier([0, 1], 1, post_transform="LOGISTIC", base_values=[0.25]),
    *map(linear, ("NONE", "LOGISTIC", "SOFTMAX")),
    ml("LinearRegressor", coefficients=numbers(8), intercepts=numbers(2), targets=2),
    ml("LinearRegressor", coefficients=numbers(4)),
    *(machine(kind, n) for kind in ("LINEAR", "POLY", "RBF", "SIGMOID") for n in (None, [2, 3], [2, 1, 4, 3])),
    machine("RBF", [2, 3], prob_a=[-2.0], prob_b=[0.25]),
    machine("LINEAR", [2, 1, 4, 3], prob_a=numbers(6), prob_b=numbers(6)[::-1]),
    machine("RBF", scale=30),
    machine("RBF", one_class=1),
    ml("Scaler", offset=numbers(4), scale=numbers(4)),
    ml("Scaler", offset=[2.0], scale=[0.5]),
    *(ml("Normalizer", norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Binarizer", threshold=1.0),
    ml("Imputer", imputed_value_floats=numbers(4), replaced_value_float=1.0),
    ml("FeatureVectorizer", "x x x", inputdimensions=[4, 4, 6]),
    ml("OneHotEncoder", cats_int64s=[1, -1, 0]),
    ml("LabelEncoder", keys_floats=[2.0, -1.0, 0.0, 7.0, 1.0], values_int64s=[5, 6, 7, 8, 9], default_int64=-4),
]
