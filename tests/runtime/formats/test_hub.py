"""hf:// addresses, through the real huggingface_hub and a hub of our own on loopback."""

import hashlib
import json
import pickle
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest
from huggingface_hub import HfApi, constants, hf_hub_url

from cases import MODELS, load_case
from hub_files import MINILM, hub_file
from oarlock.runtime import ModelError, Predictor

X = np.ones(300, np.float32)


def commit(revision):
    return revision if len(revision) == 40 else hashlib.sha1(revision.encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """The repository crew/boat has a folder for each commit."""

    def do_GET(self):
        parts = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        listing = parts[0] == "api"
        if self.server.ignores(self.command, self.path):
            self.server.ignored.append(self.path)
            self.server.closing.wait(60)
            return
        self.server.asked.append(self.path)
        owner, name, *rest = parts[2:] if listing else parts[parts[0] in ("datasets", "spaces") :]
        revision = commit(rest[1] if rest else "main")
        root = self.server.root / revision
        file = root.joinpath(*rest[2:])
        if (owner, name) != ("crew", "boat"):
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif not root.is_dir():
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif listing:
            files = [{"rfilename": str(each.relative_to(root))} for each in root.rglob("*") if each.is_file()]
            self.reply(200, {}, json.dumps({"id": "crew/boat", "sha": revision, "siblings": files}).encode())
        elif not file.is_file():
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": revision})
        else:
            data = file.read_bytes()
            if self.command == "GET":
                self.server.sent.append("/".join(rest[2:]))
            self.reply(200, {"X-Repo-Commit": revision, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}, data)

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    def folder(path="", revision="main"):
        made = tmp_path / "hub" / commit(revision) / path
        made.mkdir(parents=True, exist_ok=True)
        return made

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.sent = tmp_path / "hub", []
        server.asked, server.ignored, server.ignores, server.closing = [], [], lambda *request: False, threading.Event()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        assert hf_hub_url("crew/boat", "x").startswith(endpoint) and HfApi().endpoint == endpoint
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(folder=folder, sent=server.sent, server=server)
        server.closing.set()
        server.shutdown()


def write_adder(path, addend, external=None):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> adder (float[300] x) => (float[300] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(X * addend, "w"))
    onnx.save(model, path, save_as_external_data=bool(external), location=external)


def added(address):
    return Predictor(address).run([X])[0][0] - 1


def test_a_file_comes_with_its_external_data_and_nothing_else_and_only_once(hub):
    hub.folder("onnx/data")
    write_adder(hub.folder("onnx") / "model.onnx", 2, external="data/weights.bin")
    write_adder(hub.folder("onnx") / "other.onnx", 3)
    assert [added(f"hf://crew/boat/onnx/{name}") for name in ("model.onnx", "model.onnx", "model")] == [2, 2, 2]
    assert hub.sent == ["onnx/model.onnx", "onnx/data/weights.bin"]


def test_revisions(hub):
    revisions = ["main", "v1", "refs/pr/3", "team/fix"]
    for addend, revision in enumerate(revisions):
        write_adder(hub.folder(revision=revision) / "model.onnx", addend)
    spellings = ["", "@v1", "@refs/pr/3", "@team%2Ffix", f"@{commit('v1')}"]
    assert [added(f"hf://crew/boat{spelling}/model.onnx") for spelling in spellings] == [0, 1, 2, 3, 1]
    assert added("hf://crew/boat@v1") == 1


@pytest.mark.parametrize("kind", ["models", "datasets", "spaces"])
def test_an_address_may_name_its_type(hub, kind):
    write_adder(hub.folder("onnx", "v1") / "model.onnx", 2, external="w.bin")
    assert added(f"hf://{kind}/crew/boat@v1/onnx") == 2
    prefixes = (f"/api/{kind}/crew/", "/crew/" if kind == "models" else f"/{kind}/crew/")
    assert all(path.startswith(prefixes) for path in hub.server.asked)


def test_a_pickle_keeps_its_commit(hub, tmp_path):
    write_adder(hub.folder() / "model.onnx", 1, external="w.bin")
    data = pickle.dumps(Predictor("hf://crew/boat"))
    assert f"hf://models/crew/boat@{commit('main')}/model.onnx".encode() in data
    shutil.rmtree(tmp_path / "cache")
    hub.server.asked.clear()
    assert pickle.loads(data).run([X])[0][0] == 2 and all(commit("main") in path for path in hub.server.asked)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("method", "part"), [("GET", "/api/"), ("HEAD", ".onnx"), ("GET", ".onnx"), ("HEAD", ".bin"), ("GET", ".bin")]
)
def test_a_request_that_is_never_answered_is_sent_once(hub, monkeypatch, method, part):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 1)
    write_adder(hub.folder() / "model.onnx", 1, external="w.bin")
    hub.server.ignores = lambda command, path: command == method and part in path
    with pytest.raises(ModelError, match="hf://crew/boat: "):
        Predictor("hf://crew/boat")
    assert len(hub.server.ignored) <= 1


@pytest.mark.timeout(60)
def test_a_silent_hub_leaves_the_cache(hub, monkeypatch):
    write_adder(hub.folder() / "model.onnx", 1, external="w.bin")
    Predictor("hf://crew/boat")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    hub.server.ignores = lambda *request: True
    assert added("hf://crew/boat") == 1 and len(hub.server.ignored) <= 1


@pytest.mark.parametrize("place", ["blobs/cd/cdef", "blobs/cd/deeper/cdef", "token", "models--c--d/blobs/cdef"])
def test_external_data_may_lie_among_the_caches_shared_blobs_and_nowhere_else(tmp_path, place):
    write_adder(tmp_path / "model.onnx", 2, external="w.bin")
    snapshot, blobs = tmp_path / "models--a--b/snapshots/0/onnx", tmp_path / "models--a--b/blobs"
    for name, target in (("model.onnx", tmp_path / "blobs/ab/abcd"), ("w.bin", tmp_path / place)):
        for folder in (snapshot, blobs, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        (blobs / name).symlink_to((tmp_path / name).rename(target))
        (snapshot / name).symlink_to(f"../../../blobs/{name}")
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1")
    if place == "blobs/cd/cdef":
        assert added(snapshot) == 2
    else:
        with pytest.raises(ModelError, match="leads out of the model's folder"):
            Predictor(snapshot)


def smallest(pattern):
    folders = {file.parent for file in MODELS.glob(pattern) if file.stat().st_size}
    return min(sorted(folders), key=lambda folder: sum(2**14 + file.stat().st_size for file in folder.iterdir()))


@pytest.mark.parametrize("kind", ["paddle2/*/*params", "paddle3/*/*params", "fluid/*/*params*", "fluid/*/*.w_0"])
def test_a_paddle_folder_in_each_layout_then_offline(hub, kind, monkeypatch):
    folder = smallest(kind)
    for file in folder.iterdir():
        (hub.folder("models/one") / file.name).write_bytes(file.read_bytes())
    inputs, _ = load_case(folder / "case0.npz")
    expected = Predictor(folder).run(inputs)[0]
    for address in ("hf://crew/boat/models/one/", "hf://crew/boat/models"):
        np.testing.assert_array_equal(Predictor(address).run(inputs)[0], expected)
    assert not [name for name in hub.sent if name.endswith(".npz")]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(Predictor("hf://crew/boat/models/one").run(inputs)[0], expected)


def test_weights_may_have_an_address_of_their_own(hub):
    folder = smallest("paddle2/*/*.pdiparams")
    (hub.folder() / "net").write_bytes(next(folder.glob("*.pdmodel")).read_bytes())
    (hub.folder() / "tuned").write_bytes(next(folder.glob("*.pdiparams")).read_bytes())
    with pytest.raises(ModelError, match=r"hf://crew/boat/net: its weights are missing: expected net\.pdiparams"):
        Predictor("hf://crew/boat/net")
    assert Predictor("hf://crew/boat/net", "hf://crew/boat/tuned").explain() == Predictor(folder).explain()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://crew", "expected hf://.TYPE/.OWNER/REPOSITORY"),
        ("hf://crew/boat/../a.onnx", "expected hf://.TYPE/.OWNER/REPOSITORY"),
        ("hf://buckets/crew/boat/a.onnx", "TYPE is models, datasets or spaces"),
        ("hf://crew/raft/a.onnx", "no such repository"),
        ("hf://crew/raft", "no such repository"),
        ("hf://crew/boat@v9/a.onnx", "no such revision"),
        ("hf://crew/boat/c.onnx", "no such file"),
        ("hf://crew/boat", "holds several models, so name one: a.onnx, b.onnx"),
        ("hf://crew/boat/docs", "holds no model"),
        ("hf://crew/boat/b.onnx", "no such file .*b.bin"),
        ("hf://crew/boat/docs/page", "is a web page"),
    ],
)
def test_errors_name_the_address_and_the_cause(hub, address, message):
    write_adder(hub.folder() / "a.onnx", 1)
    write_adder(hub.folder() / "b.onnx", 1, external="b.bin")
    (hub.folder() / "b.bin").unlink()
    (hub.folder("docs") / "page").write_text("<html>")
    with pytest.raises(ModelError, match=message) as raised:
        Predictor(address)
    assert address.rpartition("/")[2] in str(raised.value).partition(": ")[0]


def test_offline_with_nothing_cached(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="not in the cache"):
        Predictor("hf://crew/boat/model.onnx")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"the extra \[hub\]"):
        Predictor("hf://crew/boat")


def test_minilm_from_the_real_hub():
    hub_file(MINILM, "onnx/model.onnx")
    ids = np.array([[101, 7592, 102]])
    [hidden] = Predictor(f"hf://{MINILM}/onnx/model.onnx").run([ids, np.ones_like(ids), np.zeros_like(ids)])
    assert hidden.shape == (1, 3, 384) and np.isfinite(hidden).all()
