"""Where `run` computes: on this process's pool, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...threadpool import Async, AsyncIO, ThreadPool
from ..predictor import Predictor

CONNECT_SECONDS = 10


class Engine(NamedTuple):
    start: Callable[..., Future[Any]]  # a task that reads a file, calls `run` and writes the outputs
    run: Callable[[dict[str, Any]], list[Any]]
    width: int  # the files to have in hand: enough to keep every core busy, and to bound memory


@contextmanager
def local(predictor: Predictor) -> Iterator[Engine]:
    yield Engine(Async, predictor.run, 2 * ThreadPool.GetInstance().num_threads)


@contextmanager
def cluster(predictor: Predictor, address: str) -> Iterator[Engine]:
    """Only this process touches the files, so a task that Dask repeats after a worker's death writes nothing twice."""
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError(f"--scheduler needs Dask, which the extra [dask] installs: {error}") from error
    with Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with its worker

        def run(inputs: dict[str, Any]) -> list[Any]:
            return client.submit(predictor.run, inputs, pure=False).result()

        yield Engine(AsyncIO, run, max(16, 2 * sum(client.nthreads().values())))
