"""Serves OCR and sentence embeddings over HTTP. Four models and their Python steps share the process's one pool.

POST /ocr    the body is an image        {"lines": [{"text", "confidence", "row", "corners"}]}
POST /embed  {"texts": ["a sentence"]}   {"embeddings": [[384 numbers]]}
"""

import argparse
import asyncio
import io
import json
import socket
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from PIL import Image

from embeddings import Embedder
from oarlock.runtime import ModelError
from oarlock.threadpool import Async
from ocr import Pipeline, as_records
from ocr_files import ROLES, SetupError, find_characters, find_model
from pictures import PictureError

MOST_BYTES, MOST_PIXELS, LONGEST_SIDE = 10 * 2**20, 25_000_000, 10_000
MOST_TEXTS, LONGEST_TEXT = 64, 10_000
FORMATS = ["PNG", "JPEG", "WEBP", "BMP", "TIFF"]  # Pillow hands some of the others to outside programs
PAGES_AT_ONCE = 8  # bounds the memory of decoded pictures; the pool already bounds the cores
MOST_REQUESTS = 128  # bounds the memory of the bodies that wait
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

    def __init__(self, pipeline: Pipeline, embedder: Embedder) -> None:
        self.pipeline, self.embedder = pipeline, embedder
        self.pages, self.requests = asyncio.Semaphore(PAGES_AT_ONCE), asyncio.Semaphore(MOST_REQUESTS)

    async def ocr(self, request: web.Request) -> web.Response:
        body = await read_body(request)
        await Async(check_image, body)
        try:
            async with self.pages:
                rows = await Async(self.pipeline.read, io.BytesIO(body))
        except PictureError as error:
            raise Refusal(400, f"the image is damaged: {error}") from None
        return web.json_response({"lines": as_records(rows)})

    async def embed(self, request: web.Request) -> web.Response:
        texts = await Async(parse_texts, await read_body(request))
        vectors = await asyncio.gather(*(Async(self.embedder.embed, text) for text in texts))
        return web.json_response({"embeddings": [vector.tolist() for vector in vectors]})

    @web.middleware
    async def guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """Turns away a flood, and gives every refusal the same form."""
        try:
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
        return application


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, help="a folder with the three PP-OCR models and their character list")
    parser.add_argument("--embedder", default="Xenova/all-MiniLM-L6-v2", help="a repository of the hub, or a folder")
    parser.add_argument("--host", default="127.0.0.1", help="an IPv4 address (default: 127.0.0.1, this machine only)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    arguments = parser.parse_args()
    try:
        models = {role: find_model(arguments.models, role) for role in ROLES}
        pipeline = Pipeline(models, find_characters(arguments.models))
        service = Service(pipeline, Embedder(arguments.embedder))
        listener = socket.create_server((arguments.host, arguments.port))
    except (SetupError, ModelError, OSError, OverflowError) as error:
        print(error, file=sys.stderr)
        return 2
    print("Serving on http://{}:{}".format(*listener.getsockname()), flush=True)
    web.run_app(service.application(), sock=listener, print=None)
    return 0


if __name__ == "__main__":
    sys.exit(main())
