"""Detection ops on what Paddle's recorded answers don't cover: garbage, empty batches and inputs that don't fit."""

import numpy as np
import pytest

from builders.programs import Builder
from cases import MODELS, load_case
from oarlock.ops.base.registry import case
from oarlock.ops.image.boxes import Suppression, sample_boxes, suppress
from oarlock.runtime import InputError, LoDTensor, ModelError, Predictor
from oarlock.runtime.cpu.model import CpuModel
from tests.ops.harness import assert_matches, case_graph, expected

NAMES = ["box_coder", "multiclass_nms", "roi_align_pool", "yolo_box"]
FOLDERS = [
    *(MODELS / "fluid_ops" / name for name in NAMES),
    MODELS / "fluid" / "mobilenet_ssd",
    *sorted(case.parent for case in MODELS.glob("detection/*/*/case0.npz")),
]
GARBAGE = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e9, -1e9, 2e7, 0, 1e-42], np.float32)
NMS = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}


def spoil(feed, share, random):
    array = np.array(feed)
    if array.dtype == np.float32:
        array = np.where(random.random(array.shape) < share, random.choice(GARBAGE, array.shape), array)
    return LoDTensor(array, feed.lod) if isinstance(feed, LoDTensor) else array


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_every_step_is_native_and_takes_garbage(folder):
    predictor, (inputs, answers), random = Predictor(folder), load_case(folder / "case0.npz"), np.random.default_rng(0)
    assert "[GIL]" not in predictor.explain()
    for share in (0.01, 0.2, 1):
        try:
            outputs = predictor.run({name: spoil(feed, share, random) for name, feed in inputs.items()})
        except InputError:  # a second stage reads its boxes out of the marker for no detections, as in Paddle
            assert (folder.parent.name, folder.name[:9]) == ("paddle1", "two_stage")
        else:
            assert [(x.dtype, len(x.shape)) for x in outputs] == [(x.dtype, len(x.shape)) for x in answers]


def test_an_empty_batch_has_no_marker():
    (found,) = Predictor(MODELS / "fluid" / "mobilenet_ssd").run([np.zeros((0, 3, 300, 300), np.float32)])
    assert (found.shape, found.lod) == ((0, 6), [[0]])


def test_priors_fold_when_the_image_size_is_fixed():
    plan = Predictor(MODELS / "fluid" / "mobilenet_ssd").explain()
    assert "# prior_box" not in plan
    assert "classes_last=True" in plan


def one_op(kind, inputs, outputs, **attrs):
    model = Builder()
    for col, (slot, (dims, dtype)) in enumerate(inputs.items()):
        model.feed(slot, dims, col, dtype=dtype)
    model.op(kind, {slot: slot for slot in inputs}, {slot: slot for slot in outputs}, **attrs).fetch(outputs[0])
    return model


@pytest.mark.parametrize("counts", [[1, 1], [2, 2], [4, -1], [-1, 4], [3], [1, 1, 1], [2**31 - 1, 2**31 - 1]])
def test_regions_must_match_their_counts(tmp_path, counts):
    inputs = {"X": ([-1, 1, 4, 4], "float32"), "ROIs": ([-1, 4], "float32"), "RoisNum": ([-1], "int32")}
    predictor = Predictor(one_op("roi_align", inputs, ["Out"]).save(tmp_path))
    feeds = [np.ones((2, 1, 4, 4), np.float32), np.ones((3, 4), np.float32)]
    assert predictor.run([*feeds, np.int32([0, 3])])[0].ravel().tolist() == [1, 1, 1]
    with pytest.raises(InputError, match="roi_align 'Out'"):
        predictor.run([*feeds, np.int32(counts)])


@pytest.mark.parametrize(("counts", "message"), [([1, 1], "don't add up to the 3"), ([4, -1], "negative number")])
def test_candidates_must_match_their_counts(tmp_path, counts, message):
    inputs = {"BBoxes": ([-1, 2, 4], "float32"), "Scores": ([-1, 2], "float32"), "RoisNum": ([-1], "int32")}
    predictor = Predictor(one_op("multiclass_nms3", inputs, ["Out", "Index"], **NMS).save(tmp_path))
    with pytest.raises(InputError, match=f"multiclass_nms3 'Out'.*{message}"):
        predictor.run([sample_boxes(3, 2), np.ones((3, 2), np.float32), np.int32(counts)])


def test_polygons_are_refused(tmp_path):
    inputs = {"BBoxes": ([1, 5, 8], "float32"), "Scores": ([1, 2, 5], "float32")}
    with pytest.raises(ModelError, match="polygons are not supported"):
        Predictor(one_op("multiclass_nms", inputs, ["Out"], **NMS).save(tmp_path))


@pytest.mark.parametrize("seed", range(60))
def test_stopping_early_changes_nothing(seed):
    """The reference finishes every class before it picks the best."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    images, boxes, classes, last = pick(1, 3), pick(1, 17, 150), pick(1, 2, 5), pick(False, True)
    rules = Suppression(
        min_score=pick(-2.0, 0.0, 0.9),
        ignored_class=pick(None, 0),
        candidates=pick(None, 0, 7, 60),
        per_class=pick(None, None, 3),
        per_image=pick(None, 1, 10, 40),
        max_overlap=pick(0.0, 0.1, 0.7),
        decay=pick("none", "linear"),
        min_decayed=pick(-1.0, 0.25),
        order=pick("class", "score", "box"),
    )
    scores = random.integers(-20, 20, (images, boxes, classes) if last else (images, classes, boxes)) / 16
    corners = sample_boxes(images, boxes, *pick((), (classes,)))
    given = case(corners, scores.astype(np.float32), rules=rules, classes_last=last)
    graph, feeds = case_graph(suppress, given)
    assert_matches(*CpuModel(graph).run(feeds), expected(suppress, given), str(rules))
