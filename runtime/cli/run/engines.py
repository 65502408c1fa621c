"""Where `run` computes: on this process's pool, or on a Dask cluster."""

import asyncio
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ....threadpool import Async, AsyncIO, ThreadPool
from ...errors import ModelError
from ...predictor import Predictor
from .._output import Fatal, describe, print_error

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
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs a traceback for what is reported below
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    asyncio.run(_check_scheduler(address))
    with Client(address, timeout=CONNECT_SECONDS, set_as_default=False) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with its worker

        def run(inputs: dict[str, Any]) -> list[Any]:
            if client.status == "running":
                with suppress(CancelledError):  # which is how a lost connection shows
                    future, done = client.submit(predictor.run, inputs, pure=False), threading.Event()
                    future.add_done_callback(lambda _: done.set())
                    while client.status == "running":  # a task sent as the connection fell is never cancelled
                        if done.wait(1):
                            return _outputs(future)
            raise Fatal(f"lost the scheduler at {address}")

        threads = sum(client.nthreads().values())
        if not threads and sys.stderr.isatty():
            print_error("oarlock run", f"the scheduler at {address} has no workers yet")
        yield Engine(AsyncIO, run, max(16, 2 * threads))


def _outputs(future: Any) -> list[Any]:
    try:
        return future.result()
    except ModelError as error:
        raise ModelError(f"a worker cannot load the model: {error}") from None


async def _check_scheduler(address: str) -> None:
    """A Client waits for ever on another kind of server, such as the dashboard, and lingers after a bad address."""
    import dask
    from distributed import Security, rpc

    if dask.config.get("distributed.client.security-loader", None):  # which only a Client knows how to call
        return
    try:
        settings = Security().get_connection_args("client")
        async with rpc(address, connection_args=settings, timeout=CONNECT_SECONDS) as peer:
            kind = (await asyncio.wait_for(peer.identity(), CONNECT_SECONDS))["type"]
    except asyncio.TimeoutError:
        raise Fatal(f"no Dask scheduler answered at {address} within {CONNECT_SECONDS} s") from None
    except Exception as error:  # each transport has its own
        raise Fatal(f"cannot reach a Dask scheduler at {address}: {describe(error)}") from error
    if kind in ("Worker", "Nanny"):
        raise Fatal(f"{address} is a Dask worker: give its scheduler's address")
