"""Serves OCR and sentence embeddings over HTTP. Four models and their Python steps share the process's one pool.

POST /ocr    the body is an image        {"lines": [{"text", "confidence", "row", "corners"}]}
POST /embed  {"texts": ["a sentence"]}   {"embeddings": [[384 numbers]]}
GET /metrics                             queues, times and dropped work, for Prometheus
"""

import argparse
import asyncio
import io
import json
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from aiohttp import web
from PIL import Image
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from embeddings import Embedder, pooled
from oarlock.runtime import MetricsCollector, ModelError
from oarlock.threadpool import Async, Overloaded, ThreadPoolExecutor, scope
from ocr import Pipeline, as_records
from ocr_files import ROLES, SetupError, find_characters, find_model
from pictures import PictureError

MOST_BYTES, MOST_PIXELS, LONGEST_SIDE = 10 * 2**20, 25_000_000, 10_000
MOST_TEXTS, LONGEST_TEXT = 64, 10_000
FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "TIFF"]  # Pillow hands some of the others to outside programs
PAGES_AT_ONCE = 8  # bounds the memory of decoded pictures; the pool already bounds the cores
MOST_REQUESTS = 128  # bounds the memory of the bodies that wait
MOST_QUEUED_TEXTS = 512  # bounds the wait for an embedding
DEADLINE = 60.0  # seconds for an answer, by default
PATIENCE = 60.0  # seconds for a body to arrive, or stalled clients would keep every place


class Refusal(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


async def read_body(request: web.Request) -> bytes:
    try:
        return await asyncio.wait_for(request.read(), PATIENCE)
    except asyncio.TimeoutError:
        raise Refusal(408, f"the body did not arrive in {PATIENCE:g} seconds") from None


def check_image(body: bytes) -> None:
    """From its header alone, since a small file can unpack to gigabytes."""
    too_large = Refusal(413, f"an image may have {MOST_PIXELS} pixels, and {LONGEST_SIDE} on a side")
    try:
        with Image.open(io.BytesIO(body), formats=FORMATS) as image:
            width, height = image.size
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        raise Refusal(415, f"the body must be an image: {', '.join(FORMATS)}") from None
    if width * height > MOST_PIXELS or max(width, height) > LONGEST_SIDE:
        raise too_large


def parse_texts(body: bytes) -> list[str]:
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        raise Refusal(400, "the body is not JSON") from None
    texts = message.get("texts") if isinstance(message, dict) else None
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise Refusal(400, 'expected {"texts": [...]}, with a list of strings')
    if len(texts) > MOST_TEXTS or any(len(text) > LONGEST_TEXT for text in texts):
        raise Refusal(413, f"a request may have {MOST_TEXTS} texts, of {LONGEST_TEXT} characters each")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise Refusal(400, "a text has half of a surrogate pair") from None
    return texts


class Service:
    """The event loop only moves bytes. Whatever computes is a task on the pool, whose future it awaits."""

    def __init__(self, pipeline: Pipeline, embedder: Embedder, deadline: float = DEADLINE) -> None:
        self.pipeline, self.embedder, self.deadline = pipeline, embedder, deadline
        self.pages, self.requests = ThreadPoolExecutor(PAGES_AT_ONCE), asyncio.Semaphore(MOST_REQUESTS)
        models = {name: getattr(pipeline, name) for name in ("detector", "classifier", "recogniser")}
        self.registry = CollectorRegistry()
        self.registry.register(MetricsCollector({**models, "embedder": embedder.model}))

    @contextmanager
    def working(self, priority: Literal["normal", "high"]) -> Iterator[None]:
        """A request's scope. What is left of its work stops when the request ends, as when the client hangs up."""
        with scope(self.deadline, priority) as request:
            try:
                yield
            except Overloaded as error:
                raise Refusal(429, f"{error}: try again shortly") from None
            except TimeoutError:
                raise Refusal(503, f"there is no answer within {self.deadline:g} seconds") from None
            finally:
                request.cancel()

    async def ocr(self, request: web.Request) -> web.Response:
        body = await read_body(request)
        try:
            with self.working("normal"):
                await Async(check_image, body)
                rows = await asyncio.wrap_future(self.pages.submit(self.pipeline.read, io.BytesIO(body)))
        except PictureError as error:
            raise Refusal(400, f"the image is damaged: {error}") from None
        return web.json_response({"lines": as_records(rows)})

    async def embed(self, request: web.Request) -> web.Response:
        body = await read_body(request)
        with self.working("high"):  # a search is waiting for these, and should not wait behind pages
            feeds = await Async(lambda: [self.embedder.feeds(text) for text in parse_texts(body)])
            runs = [self.embedder.model.submit(each) for each in feeds]
            vectors = [pooled(await run) for run in runs]
        return web.json_response({"embeddings": [vector.tolist() for vector in vectors]})

    async def metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    @web.middleware
    async def guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """Turns away a flood, and gives every refusal the same form."""
        try:
            if request.path == "/metrics":  # a flood is when they are wanted most
                return await handler(request)
            if self.requests.locked():
                raise Refusal(429, f"{MOST_REQUESTS} requests are in progress: try again shortly")
            async with self.requests:
                return await handler(request)
        except (Refusal, web.HTTPClientError) as error:
            cause = error.text if isinstance(error, web.HTTPClientError) else str(error)
            return web.json_response({"error": cause}, status=error.status)

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MOST_BYTES, middlewares=[self.guard])
        application.add_routes([web.post("/ocr", self.ocr), web.post("/embed", self.embed)])
        application.add_routes([web.get("/metrics", self.metrics)])
        return application


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, help="a folder with the three PP-OCR models and their character list")
    parser.add_argument("--embedder", default="Xenova/all-MiniLM-L6-v2", help="a repository of the hub, or a folder")
    parser.add_argument("--host", default="127.0.0.1", help="an IPv4 address (default: 127.0.0.1, this machine only)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    parser.add_argument("--deadline", type=float, default=DEADLINE, help="seconds for an answer (default: 60)")
    arguments = parser.parse_args()
    if not arguments.deadline > 0:
        parser.error("--deadline must be more than 0")
    try:
        models = {role: find_model(arguments.models, role) for role in ROLES}
        pipeline = Pipeline(models, find_characters(arguments.models))
        embedder = Embedder(arguments.embedder, batching=True, max_queued=MOST_QUEUED_TEXTS, when_full="raise")
        service = Service(pipeline, embedder, arguments.deadline)
        listener = socket.create_server((arguments.host, arguments.port))
    except (SetupError, ModelError, OSError, OverflowError) as error:
        print(error, file=sys.stderr)
        return 2
    print("Serving on http://{}:{}".format(*listener.getsockname()), flush=True)
    web.run_app(service.application(), sock=listener, print=None, handler_cancellation=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
