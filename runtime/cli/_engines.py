"""Where `run` computes: on this process's pool, or on a Dask cluster."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ...threadpool import Async, AsyncIO, ThreadPool
from ..predictor import Predictor

CONNECT_SECONDS = 10


class SchedulerLost(OSError):
    """Ends the command, since it is no fault of one input's."""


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
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs a traceback for what is reported below
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    with Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with its worker

        def run(inputs: dict[str, Any]) -> list[Any]:
            if client.status == "running":
                with suppress(CancelledError):  # which is how a lost connection shows
                    future, done = client.submit(predictor.run, inputs, pure=False), threading.Event()
                    future.add_done_callback(lambda _: done.set())
                    while client.status == "running":  # a task sent as the connection fell is never cancelled
                        if done.wait(1):
                            return future.result()
            raise SchedulerLost(f"lost the scheduler at {address}")

        yield Engine(AsyncIO, run, max(16, 2 * sum(client.nthreads().values())))
