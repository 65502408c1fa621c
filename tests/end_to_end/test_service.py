"""The web service, started as a user would, and driven over loopback."""

import asyncio
import io
import json
import subprocess
import sys
import time
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import aiohttp
import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw, ImageFont
from prometheus_client.parser import text_string_to_metric_families

from hub_files import MINILM, hub_file
from oarlock.threadpool import ThreadPool
from ppocr_models import PADDLE_PACKAGE

tokenizers = pytest.importorskip("tokenizers", "1", reason="tokenizers 1 needs Python 3.11")
pytestmark = pytest.mark.timeout(300)
TEXTS = ["The crew rowed down the river.", "They paddled a boat downstream.", "Interest rates rose in May.", "", "船"]


@pytest.fixture(scope="module")
def minilm():
    return [hub_file(MINILM, name) for name in ("onnx/model.onnx", "tokenizer.json")]


@pytest.fixture(scope="module")
def url(ppocr, minilm, request):
    command = [sys.executable, request.config.rootpath / "examples/service.py", PADDLE_PACKAGE, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            greeting = server.stdout.readline()
            assert greeting.startswith("Serving on http://127.0.0.1:")
            yield greeting.split()[-1]
            server.terminate()
            assert server.wait(30) == 0
        finally:
            server.kill()


def post_all(url, requests):
    """Sends them all at once, and returns each status and answer."""

    async def post(session, path, body):
        async with session.post(path, data=io.BytesIO(body)) as response:
            return response.status, await response.json()

    async def send():
        async with aiohttp.ClientSession(url) as session:
            return await asyncio.gather(*(post(session, *request) for request in requests))

    return asyncio.run(send())


def encoded(image, kind="PNG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def page(text):
    image = Image.new("RGB", (360, 90), "white")
    ImageDraw.Draw(image).text((20, 25), text, "black", ImageFont.load_default(32))
    return encoded(image)


def embedding(texts):
    return "/embed", json.dumps({"texts": texts}).encode()


def reference_embeddings(model, vocabulary):
    """From ONNX Runtime, in one padded batch."""
    encodings = list(map(tokenizers.Tokenizer.from_file(vocabulary).compile().encode, TEXTS))
    ids, mask = (np.array([getattr(each, field) for each in encodings], int) for field in ("ids", "attention_mask"))
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    sums = (onnxruntime.InferenceSession(model).run(None, feed)[0] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def test_concurrent_requests_each_get_their_own_answer(url, minilm):
    totals = [f"Total {2345 + 111 * number}" for number in range(12)]
    orders = [np.roll(range(len(TEXTS)), number)[: 1 + number % 5] for number in range(12)]
    pairs = [(("/ocr", page(total)), embedding([TEXTS[i] for i in order])) for total, order in zip(totals, orders)]
    statuses, answers = zip(*post_all(url, [request for pair in pairs for request in pair]))
    assert set(statuses) == {200}
    read = ["".join(line["text"] for line in answer["lines"]) for answer in answers[::2]]
    assert [text.replace(" ", "") for text in read] == [total.replace(" ", "") for total in totals]
    expected = reference_embeddings(*minilm)
    assert expected[0] @ expected[1] > expected[0] @ expected[2] + 0.3
    for order, answer in zip(orders, answers[1::2]):
        np.testing.assert_allclose(answer["embeddings"], expected[order], atol=1e-5)


def test_requests_at_the_edges_are_answered(url):
    blank, none, long = post_all(
        url, [("/ocr", encoded(Image.new("L", (1, 1)), "JPEG")), embedding([]), embedding(["oar " * 2500])]
    )
    assert (blank, none) == ((200, {"lines": []}), (200, {"embeddings": []}))
    assert np.linalg.norm(long[1]["embeddings"]) == pytest.approx(1, abs=1e-5)


def test_bad_requests_are_told_why_and_disturb_no_other(url):
    refusals = [
        (("/ocr", b""), 415, "must be an image"),
        (("/ocr", encoded(Image.new("L", (8, 8)), "GIF")), 415, "must be an image"),
        (("/ocr", page("Total 1275")[:400]), 400, "damaged"),
        (("/ocr", encoded(Image.new("1", (6000, 6000)))), 413, "pixels"),
        (("/ocr", encoded(Image.new("1", (20_000, 1)))), 413, "on a side"),
        (("/ocr", bytes(11 * 2**20)), 413, "body size"),
        (("/embed", b"{"), 400, "not JSON"),
        (("/embed", b"\xff\xfe\xfd"), 400, "not JSON"),
        (("/embed", b"[" * 200_000), 400, "not JSON"),
        (("/embed", b"[]"), 400, "list of strings"),
        (embedding("one"), 400, "list of strings"),
        (embedding([1]), 400, "list of strings"),
        (embedding(["\ud800"]), 400, "surrogate"),
        (embedding(["a"] * 65), 413, "64 texts"),
        (embedding(["a" * 10_001]), 413, "characters"),
        (("/elsewhere", b""), 404, "Not Found"),
    ]
    *answers, (status, _) = post_all(url, [*(request for request, _, _ in refusals), embedding(["fine"])])
    assert status == 200
    for (status, answer), (_, expected, words) in zip(answers, refusals):
        assert status == expected and words in answer["error"]


def test_a_flood_is_turned_away_until_it_ends(url):
    path, body = embedding([])
    stalled = [HTTPConnection(url.removeprefix("http://"), timeout=60) for _ in range(128)]
    for connection in stalled:
        connection.request("POST", path, headers={"Content-Length": len(body)})
    [(status, answer)] = post_all(url, [(path, body)])
    assert status == 429 and "try again" in answer["error"]
    with urlopen(f"{url}/metrics", timeout=60) as metrics:
        assert metrics.status == 200
    for connection in stalled:
        connection.send(body)
        assert connection.getresponse().status == 200
        connection.close()
    assert post_all(url, [(path, body)]) == [(200, {"embeddings": []})]


def counts(url, *models):
    """These models' runs: by outcome, and those that are `unfinished`."""
    connection, found = HTTPConnection(url.removeprefix("http://"), timeout=60), Counter()
    connection.request("GET", "/metrics")
    for family in text_string_to_metric_families(connection.getresponse().read().decode()):
        for sample in (each for each in family.samples if each.labels.get("model") in models):
            is_gauge = family.type == "gauge"
            found["unfinished" if is_gauge else sample.labels.get("outcome")] += sample.value
    connection.close()
    return found


@pytest.mark.parametrize("path", ["/embed", "/ocr"])
def test_a_client_that_hangs_up_stops_its_runs(url, path):
    model, (_, body) = "embedder", embedding(["oar " * 300] * 64)
    if path == "/ocr":
        model, body = "detector", encoded(Image.new("L", (2000, 2000)))
    for _ in range(20):  # on a quick machine, the answer may come before the hanging up
        before = counts(url, model)
        client = HTTPConnection(url.removeprefix("http://"), timeout=60)
        client.request("POST", path, body)
        while counts(url, model) == before:
            time.sleep(0.002)
        client.close()
        while (change := counts(url, model) - before)["unfinished"]:
            time.sleep(0.002)
        if change["stopped"]:
            break
    assert change["stopped"] and change["finished"] < (64 if path == "/embed" else 1)
    assert post_all(url, [embedding(["fine"])])[0][0] == 200


def test_overload_and_lateness_are_answered(ppocr, minilm):
    from aiohttp.test_utils import TestClient, TestServer

    import service

    embedder = service.Embedder(str(Path(minilm[1]).parent), max_queued=1, when_full="raise")
    pipeline = SimpleNamespace(detector=embedder.model, classifier=embedder.model, recogniser=embedder.model)

    async def status(deadline, texts):
        async with TestClient(TestServer(service.Service(pipeline, embedder, deadline).application())) as client:
            return (await client.post("/embed", json={"texts": texts})).status

    assert asyncio.run(status(1e-6, ["oar"])) == 503
    assert asyncio.run(status(60, ["oar"])) == 200
    if ThreadPool.GetInstance().num_threads < 32:
        assert asyncio.run(status(60, ["oar " * 300] * 64)) == 429


def test_a_body_that_never_comes_is_given_up(monkeypatch):
    import service

    monkeypatch.setattr(service, "PATIENCE", 0.01)
    with pytest.raises(service.Refusal, match="did not arrive") as refusal:
        asyncio.run(service.read_body(SimpleNamespace(read=lambda: asyncio.sleep(60))))
    assert refusal.value.status == 408


def test_missing_models_are_a_message(ppocr, minilm, run_script, tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").symlink_to(minilm[0])
    options = [PADDLE_PACKAGE, "--embedder", tmp_path]
    assert "tokenizer.json" in run_script("examples/service.py", *options, status=2).stderr
    assert "no text detector" in run_script("examples/service.py", tmp_path, status=2).stderr
