"""Models written by Paddle give the answers that Paddle recorded: on every instruction set, and from five threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cases import LINE_READER, MODELS, assert_same_outputs, load_case, public_model
from oarlock.ops.base._isa import available
from oarlock.runtime import InputError, LoDTensor, Predictor

FOLDERS = [*sorted(case.parent for case in MODELS.rglob("case0.npz")), LINE_READER]
PUBLIC = ["blazeface_ssd", "digits_mlp", "face_mask_ssd", "lac_seg", "pp_humanseg_v2_lite"]
NETWORKS = sorted(
    case.parent for family in ("fluid", "paddle2", "paddle3") for case in MODELS.glob(f"{family}/*/case0.npz")
)


def label(model):
    return model if isinstance(model, str) else f"{model.parent.name}/{model.name}"


@pytest.fixture
def folder(request):
    return public_model(request.param) if isinstance(request.param, str) else request.param


def over(models):
    return pytest.mark.parametrize("folder", models, ids=label, indirect=True)


@over(FOLDERS + PUBLIC)
def test_every_case(folder, monkeypatch):
    cases = {path.name: load_case(path) for path in sorted(folder.glob("case*.npz"))}
    assert cases
    for isa in reversed(available()):
        monkeypatch.setenv("OARLOCK_ISA", isa)
        predictor = Predictor(folder)
        for name, (inputs, expected) in cases.items():
            assert_same_outputs(predictor.run(inputs), expected, f"{name} on {isa}")
    feeds = [inputs for inputs, _ in cases.values()]
    with ThreadPoolExecutor(5) as callers:
        crowded = list(callers.map(predictor.run, feeds * 5))
    for outputs, alone in zip(crowded, [predictor.run(inputs) for inputs in feeds] * 5):
        assert list(map(bits, outputs)) == list(map(bits, alone))


def bits(output):
    return np.asarray(output).tobytes(), getattr(output, "lod", None)


@over(NETWORKS + PUBLIC)
def test_every_step_is_native(folder):
    assert [line for line in Predictor(folder).explain().splitlines() if "[GIL]" in line] == []


def emptied(x):
    return LoDTensor(np.asarray(x)[:0], [[0]] * len(x.lod)) if isinstance(x, LoDTensor) else x[:0]


@over([folder for folder in NETWORKS if folder.name != "while_if"] + PUBLIC)
def test_a_batch_of_none_gives_empty_outputs(folder):
    inputs, expected = load_case(folder / "case0.npz")
    outputs = Predictor(folder).run({name: emptied(x) for name, x in inputs.items()})
    assert [np.size(y) for y in outputs] == [0] * len(expected)


@over([MODELS / "fluid" / "mobilenet_ssd", MODELS / "fluid" / "ocr_attention", "blazeface_ssd"])
@pytest.mark.parametrize("garbage", ["nan", "infinite", "any bits"])
def test_garbage_pixels_leave_the_predictor_working(folder, garbage):
    predictor, (inputs, expected) = Predictor(folder), load_case(folder / "case0.npz")
    name = predictor.inputs[0].name
    noise = np.random.default_rng(0).integers(2**32, size=inputs[name].shape, dtype=np.uint32).view(np.float32)
    pixels = {"nan": np.full_like(noise, np.nan), "infinite": np.full_like(noise, np.inf)}.get(garbage, noise)
    assert len(predictor.run(inputs | {name: pixels}, timeout=20)) == len(expected)
    assert_same_outputs(predictor.run(inputs), expected)


@pytest.mark.parametrize("wrong", [-2, 10**6])
def test_an_id_out_of_range_names_the_op(wrong):
    folder = MODELS / "fluid" / "step_rnn"
    inputs, _ = load_case(folder / "case0.npz")
    with pytest.raises(InputError, match=f"lookup_table 'embedding_.*index {wrong} is outside"):
        Predictor(folder).run(inputs | {"mark_id": LoDTensor([[wrong]], [[0, 1]])})


def test_no_program_names_the_machine_that_wrote_it():
    programs = [*MODELS.rglob("__model__"), *MODELS.rglob("*.pdmodel")]
    assert programs
    assert [path for path in programs if b'File "' in path.read_bytes()] == [], "empty their op_callstack attributes"
