"""What makes a miss, and what the folder survives."""

import errno
import os
import pickle
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from builders.onnx_models import model, noise
from builders.programs import affine
from oarlock.runtime import ModelError, Predictor
from oarlock.runtime.build import cache_entry
from oarlock.runtime.cache import circumstances, entry, layout, proofs
from oarlock.runtime.cache._contents import checksum, checksum_of_file
from oarlock.runtime.compat import onnxruntime
from oarlock.runtime.compile import Options
from oarlock.runtime.formats import files
from oarlock.runtime.load import fetch
from processes import run_python

X = np.ones((1, 300), np.float32)


def save(path, weight=1.0, **options):
    """Its 360 kB are more than a load keeps of a file."""
    w = np.full((300, 300), weight, np.float32)
    w[-1, -1] *= 1 + 2**-23  # or it would be packed in half as many
    made = model("(float[N, 300] x) => (y) { y = MatMul(x, w) }", w=w)
    path.with_name("data").unlink(missing_ok=True)
    onnx.save(made, path, **options)
    return path


def weight_of(predictor):
    return predictor.run(X)[0].mean() / 300


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "model.onnx")


def test_with_no_folder_nothing_is_written(path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OARLOCK_CACHE", "")
    monkeypatch.setattr(entry, "Entry", None)
    assert weight_of(Predictor(path)) == 1 and os.listdir() == [path.name]
    with pytest.raises(ValueError, match="cache is empty"):
        Predictor(path, cache="")


def test_a_gpus_model_is_not_cached(path, folder):
    assert cache_entry(*fetch(path, None), Options("cuda", cache=str(folder))) is None


def test_the_variable_serves_other_interfaces(path, folder, load, lowered, monkeypatch):
    load(path, hit=False)
    monkeypatch.setenv("OARLOCK_CACHE", str(folder))
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    assert onnxruntime.InferenceSession(path, options).run(None, {"x": X})[0].mean() == 300 and len(lowered) == 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    onnxruntime.InferenceSession(path, options)
    assert len(lowered) == 2


def test_a_session_describes_its_model_without_reading_it(folder, tmp_path, monkeypatch):
    made = model("(float[N] x) => (float[1, 2] y) { y = NonZero(x) }")
    made.producer_name, made.model_version, made.graph.doc_string = "maker", 0, "words"
    onnx.helper.set_model_props(made, {"alphabet": "abc"})
    onnx.save(made, path := tmp_path / "model.onnx")
    fresh = onnxruntime.InferenceSession(path)
    monkeypatch.setenv("OARLOCK_CACHE", str(folder))
    onnxruntime.InferenceSession(path)
    monkeypatch.setattr(files, "MAX_PROGRAM_BYTES", 0)  # which refuses any reading of it
    cached = onnxruntime.InferenceSession(path)
    assert cached.get_outputs() == fresh.get_outputs() and cached.get_outputs()[0].shape == [1, 2]
    expected = onnxruntime.ModelMetadata("maker", "main", "", "", "words", 0, {"alphabet": "abc"})
    assert cached.get_modelmeta() == fresh.get_modelmeta() == expected


@pytest.mark.parametrize(
    "options", [{}, {"save_as_external_data": True, "location": "data"}], ids=["inside", "outside"]
)
def test_a_model_replaced_in_place_with_the_same_size_and_date(options, load, folder, tmp_path):
    (other := tmp_path / "other").mkdir()
    path = save(tmp_path / "model.onnx", **options)
    changed = tmp_path / options.get("location", path.name)
    for weight in (2, 3, 4):
        load(path, hit=weight > 2)
        before, data = changed.stat(), save(other / path.name, weight, **options).with_name(changed.name).read_bytes()
        with open(changed, "rb+") as file:
            file.write(data)
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert changed.stat().st_size == before.st_size and weight_of(load(path, hit=False)) == weight
    assert len(os.listdir(folder)) == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_model_changed_through_a_mapping(in_memory, path, load):
    if in_memory and not hasattr(os, "memfd_create"):
        pytest.skip("this Python was built without memfd_create")
    with open(os.memfd_create("model") if in_memory else path.with_name("mapped"), "wb+") as file:
        file.write(data := path.read_bytes())
        weights = np.memmap(file, np.float32, "r+", data.index(X.tobytes()), (300, 300))
        for weight in (2, 3):
            weights[:] = weight
            for hit in (False, True):
                assert weight_of(load(f"/proc/self/fd/{file.fileno()}", hit=hit)) == weight


def test_a_model_behind_a_link_that_is_moved(path, load, tmp_path):
    link, other = tmp_path / "current", save(tmp_path / "other.onnx", 2)
    for target, weight in [(path, 1), (other, 2), (path, 1)]:
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert weight_of(load(link, hit=False)) == weight_of(load(link, hit=True)) == weight


def test_a_model_replaced_while_it_is_compiled_is_not_cached(path, load, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(entry, "prove", lambda *given: save(path, 2) and proofs.prove(*given))
        assert weight_of(load(path, hit=False)) == 1
    assert weight_of(load(path, hit=False)) == 2


def test_files_are_read_only_if_their_status_has_changed(path, load, monkeypatch):
    load(path, hit=False)
    with open(path) as file:
        read, is_on_disk = [], proofs._watch_mappings(file.fileno())
    monkeypatch.setattr(proofs, "checksum_of_file", lambda *given: read.append(0) or checksum_of_file(*given))
    load(path, hit=True)
    assert bool(read) != (circumstances.status_proves(path.stat().st_ctime_ns) and is_on_disk)
    os.replace(shutil.copy(path, f"{path}.copy"), path)  # as in a container's image
    assert weight_of(load(path, hit=True)) == 1 and read


def test_weights_that_a_fresh_load_would_now_prefer(load, tmp_path):
    (saved := tmp_path / "model").mkdir()
    (saved / "__model__").write_bytes(affine().program)
    (saved / "params").write_bytes(affine().params)
    load(saved, hit=False), load(saved, hit=True)
    (saved / "__params__").write_bytes(b"")
    with pytest.raises(ModelError, match="__params__"):
        load(saved, hit=False)


def test_a_model_that_has_gone(path, load):
    load(path, hit=False)
    path.unlink()
    with pytest.raises(ModelError, match=r"model\.onnx: is missing"):
        load(path, hit=False)


def test_bytes_count_by_their_contents(path, load):
    for weight, hit in [(1, False), (2, False), (1, True), (2, True)]:
        assert weight_of(load(save(path, weight).read_bytes(), hit=hit)) == weight


def test_another_build(path, load, monkeypatch, tmp_path):
    monkeypatch.setattr(circumstances, "_ROOT", str(tmp_path))
    for module in (circumstances, entry):
        monkeypatch.setattr(module, "this_build", circumstances.read_build)
    (tmp_path / "runtime").mkdir(), (tmp_path / "ops").mkdir()
    for text, hit in [("a", False), ("a", True), ("b", False), ("bb", False), ("b", True)]:
        time.sleep(0.02)  # a tick of the file system's clock
        (tmp_path / "ops" / "code.py").write_text(text)
        monkeypatch.setattr(circumstances, "FIRST_IMPORTED", time.time_ns())
        circumstances._contents.cache_clear()
        load(path, hit=hit)
    monkeypatch.setattr(circumstances, "FIRST_IMPORTED", 0)  # so the code in memory is not that on disk
    load(path, hit=False), load(path, hit=False)


def test_any_damage_is_a_miss_and_is_mended(path, load, folder):
    load(path, hit=False)
    (file,) = folder.iterdir()
    whole = file.read_bytes()
    places = [0, 200_000, len(whole) - 100, len(whole) - 20, len(whole) - 1]
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in places]
    for damaged in [*flipped, *(whole[:i] for i in [5, *places]), whole + b"\0", bytes(len(whole)), bytes(16)]:
        file.unlink()
        file.write_bytes(damaged)
        assert weight_of(load(path, hit=False)) == weight_of(load(path, hit=True)) == 1


def test_the_checksum(tmp_path):
    data = np.random.default_rng(0).bytes(5_000_003)
    (tmp_path / "file").write_bytes(data)
    with open(tmp_path / "file", "rb") as file:
        assert checksum_of_file(file.fileno(), 7) == checksum(data, 7) != checksum(data, 8)
    swapped = data[4096:8192] + data[:4096] + data[8192:]
    others = [data, swapped, data + b"\0", data[:-1], *map(bytes, (0, 1, 4096, 8192))]
    others += [bytes(i) + b"\x80" + bytes(4199 - i) for i in range(4200)]
    assert len(set(map(checksum, others))) == len(others)


def test_clearing_it_harms_no_predictor(path, load, folder):
    descriptors = len(os.listdir("/proc/self/fd"))
    predictors = [load(path, hit=False), load(path, hit=True)]
    shutil.rmtree(folder)
    assert [weight_of(each) for each in predictors] == [1, 1] and len(os.listdir("/proc/self/fd")) <= descriptors
    load(path, hit=False), load(path, hit=True)


def test_a_read_only_cache(path, load, folder, monkeypatch):
    load(path, hit=False)
    before = [(file.name, file.stat().st_ctime_ns) for file in folder.iterdir()]
    monkeypatch.setattr(os, "access", lambda *given, **keywords: False)  # root may write whatever the mode
    assert weight_of(load(path, hit=True)) == weight_of(load(path, hit=False, precision="float16")) == 1
    assert [(file.name, file.stat().st_ctime_ns) for file in folder.iterdir()] == before


def test_a_folder_that_cannot_be_made(path):
    assert weight_of(Predictor(path, cache=path / "cache")) == 1


@pytest.fixture(params=["nameless", "renamed"])
def _each_way_of_writing(request, monkeypatch):
    if request.param == "renamed":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as a kernel that lacks it reads the flag


@pytest.mark.usefixtures("_each_way_of_writing")
def test_a_full_disk(path, load, folder, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(layout, "checksum_of_file", full)
    assert weight_of(load(path, hit=False)) == 1 and os.listdir(folder) == []


@pytest.mark.usefixtures("_each_way_of_writing")
def test_many_fill_it_at_once(path, folder, load):
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: weight_of(Predictor(path, cache=folder)), range(12), timeout=100)) == {1}
    assert len(os.listdir(folder)) == 1 and weight_of(load(path, hit=True)) == 1


def test_processes_fill_and_trim_it_while_it_is_cleared(folder, tmp_path):
    paths = [str(save(tmp_path / f"{weight}.onnx", weight)) for weight in range(4)]
    script = f"""
import numpy as np, shutil
from oarlock.runtime import Predictor
loaded = []
for turn in range(40):
    loaded.append(Predictor({paths!r}[turn % 4], cache={str(folder)!r}))
    if turn % 16 == 15:
        shutil.rmtree({str(folder)!r}, ignore_errors=True)
print([int(each.run(np.ones((1, 300), "f"))[0].mean()) for each in loaded])
"""
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda _: run_python("-c", script, cwd=tmp_path, OARLOCK_CACHE_MB="1"), range(3), timeout=100)
        assert {run.stdout.strip() for run in runs} == {str([0, 300, 600, 900] * 10)}
    assert sum(file.stat().st_size for file in folder.glob("*")) <= 10**6


def test_a_kill_while_writing(path, folder, load, tmp_path):
    script = f"""
import os
from oarlock.runtime import Predictor
from oarlock.runtime.cache import layout
layout.checksum_of_file = lambda descriptor: os.kill(os.getpid(), 9)
Predictor({str(path)!r}, cache={str(folder)!r})
"""
    run_python("-c", script, cwd=tmp_path, status=-signal.SIGKILL)
    assert list(folder.glob("*.oarlock")) == []
    (folder / f"{'0' * 32}.oarlock-part").touch()  # what is left where files must have names
    for file in folder.iterdir():
        os.utime(file, (0, 0))
    load(path, hit=False)
    assert [file.suffix for file in folder.iterdir()] == [".oarlock"]


def test_its_size_is_bounded(load, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CACHE_MB", "1")
    first, second, third = (save(tmp_path / f"{name}.onnx") for name in "abc")
    load(first, hit=False)
    (oldest,) = folder.iterdir()
    (own := folder / "notes on what this folder is for.oarlock").write_bytes(bytes(2_000_000))
    load(second, hit=False)
    os.utime(oldest, (time.time() + 60, 0))  # written first, but read last
    load(third, hit=False), load(first, hit=True), load(third, hit=True), load(second, hit=False)
    large = model("(float[N, 300] x) => (y) { y = MatMul(x, w) }", w=noise(300, 1000)).SerializeToString()
    load(large, hit=False), load(large, hit=False)
    assert len(os.listdir(folder)) == 3 and own.exists()
    monkeypatch.setenv("OARLOCK_CACHE_MB", "1G")
    with pytest.raises(ValueError, match="OARLOCK_CACHE_MB is '1G'"):
        load(first, hit=True)


def test_a_pickle_uses_the_cache_and_still_knows_its_model(path, load, lowered):
    load(path, hit=False)
    first, second = (pickle.dumps(load(path, hit=True)) for _ in range(2))
    assert weight_of(pickle.loads(first)) == 1 and len(lowered) == 1
    load(save(path, 2), hit=False)
    with pytest.raises(ModelError, match="has changed"):
        pickle.loads(second).run(X)
