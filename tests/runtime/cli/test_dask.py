"""Pickling, and Dask: its local scheduler, and a cluster of processes on the loopback interface."""

import copy
import json
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from oarlock.runtime import ModelError, Predictor, build
from oarlock.runtime.cli.run import command as run_command
from oarlock.runtime.cli.run import engines
from oarlock.threadpool import ThreadPool

X = np.ones((1, 3), np.float32)
LOOPBACK = {  # the scheduler has an HTTP server even with no dashboard
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture
def loads(monkeypatch):
    seen, load = [], build.load_graph
    monkeypatch.setattr(build, "load_graph", lambda *source: seen.append(source) or load(*source))
    return seen


def test_a_pickle_is_compiled_once_when_first_used(doubler, loads, monkeypatch):
    monkeypatch.chdir(doubler())
    data = pickle.dumps(Predictor(".", precision="float16"))
    monkeypatch.chdir("/")
    copies = [pickle.loads(pickle.dumps(pickle.loads(data))) for _ in range(8)]
    assert len(data) < 1000 and len(loads) == 1 and copies[0]._recipe.options.precision == "float16"
    for (y,) in ThreadPool.GetInstance().map(lambda predictor: predictor.run([X]), copies, timeout=60):
        np.testing.assert_array_equal(y, 2 * X)
    assert len(loads) == 2 and not hasattr(copies[0], "absent")


def test_copies_load_nothing(doubler, loads):
    predictor = Predictor(doubler())
    assert predictor.clone()._model is copy.copy(predictor)._model is predictor._model and len(loads) == 1


def test_a_model_loaded_again_is_another_model(doubler):
    for factor in (2.0, 3.0):
        assert pickle.loads(pickle.dumps(Predictor(doubler(factor=factor)))).run([X])[0][0, 0] == factor


def test_bytes_travel_and_paths_must_be_there(doubler):
    program = doubler() / "model.pdmodel"
    buffer = bytearray(program.read_bytes())
    from_bytes, from_path = Predictor(memoryview(buffer)), Predictor(program)
    buffer[:] = bytes(len(buffer))
    program.unlink()
    assert pickle.loads(pickle.dumps(from_bytes)).run([X])[0][0, 0] == 2
    with pytest.raises(ModelError, match="is missing"):
        pickle.loads(pickle.dumps(from_path)).run([X])


def test_the_pool_is_the_local_schedulers_executor(doubler):
    dask = pytest.importorskip("dask")
    predictor = Predictor(doubler())
    tasks = [dask.delayed(lambda x: (predictor.run([x])[0][0, 0], threading.get_ident()))(X * n) for n in range(20)]
    values, threads = zip(*dask.compute(*tasks, scheduler=ThreadPool.GetInstance()))
    assert values == tuple(range(0, 40, 2)) and threading.get_ident() not in threads


def test_every_input_gets_its_output_though_a_worker_is_killed(doubler, tmp_path):
    distributed = pytest.importorskip("distributed")
    count, inputs, out = 120, tmp_path / "in", tmp_path / "out"
    inputs.mkdir()
    for n in range(count):
        np.save(inputs / f"{n}.npy", X * n)
    np.save(inputs / "bad.npy", X[0])

    def compilations():
        from oarlock.runtime.recipe import _remembered

        return _remembered.cache_info().misses

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline and run.poll() is None
            time.sleep(0.005)

    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, local_directory=tmp_path, **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
        open(tmp_path / "report.json", "w+") as report,
    ):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [
            socket for process in processes if process.status() != "zombie" for socket in process.net_connections()
        ]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        address, victim = client.run(os.getpid).popitem()
        command = [sys.executable, "-m", "oarlock.runtime.cli", "run", doubler(), inputs, "-o", out, "--json"]
        run = subprocess.Popen([*command, "--scheduler", cluster.scheduler_address], stdout=report)
        try:
            wait_for(lambda: len(list(out.glob("*.npz"))) >= 5)
            os.kill(victim, signal.SIGSTOP)  # so that it is sure to die with tasks or results in hand
            try:
                worker = cluster.scheduler.workers[address]
                wait_for(lambda: worker.processing or worker.has_what)
            finally:
                os.kill(victim, signal.SIGKILL)
            assert run.wait(60) == 1
        finally:
            run.kill()
        assert max(client.run(compilations).values()) == 1
    facts = json.loads((tmp_path / "report.json").read_text())
    assert (facts["done"], facts["failed"]) == (count, 1) and "expected rank 2" in facts["results"][-1]["error"]
    assert len(os.listdir(out)) == count
    for n in range(count):
        np.testing.assert_array_equal(np.load(out / f"{n}.npy.npz")["y"], 2 * n * X)


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_lost_scheduler_or_ctrl_c_ends_the_command(doubler, tmp_path, interrupted):
    distributed = pytest.importorskip("distributed")
    np.save(tmp_path / "a.npy", X)
    command = [sys.executable, "-m", "oarlock.runtime.cli", "run", doubler(), tmp_path / "a.npy", "--scheduler"]
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        address, deadline = cluster.scheduler_address, time.monotonic() + 60
        run = subprocess.Popen([*command, address], stderr=subprocess.PIPE, text=True)
        while not cluster.scheduler.tasks and run.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if interrupted:
            run.send_signal(signal.SIGINT)
            run.wait(60)
    try:
        ending = run.communicate(timeout=60)[1], run.returncode
    finally:
        run.kill()
    assert ending == (("", 130) if interrupted else (f"oarlock run: lost the scheduler at {address}\n", 1))


def test_sequences_and_mistaken_addresses(oarlock, doubler, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    np.savez(tmp_path / "a.npz", **{"x": X, "x.lod0": [0, 0, 1]})
    command = ["run", doubler(lod_level=1), tmp_path / "a.npz", "--json", "--scheduler"]
    with distributed.LocalCluster(n_workers=1, local_directory=tmp_path, **LOOPBACK) as cluster:
        (result,) = json.loads(oarlock(*command, cluster.scheduler_address).out)["results"]
        assert (result["outputs"][0]["lod"], result["outputs"][0]["values"]) == ([[0, 0, 1]], [2, 2, 2])
        assert "is a Dask worker" in oarlock(*command, *cluster.scheduler.workers, status=1).err
        for malformed in ("127.0.0.1", "127.0.0.1:port", cluster.scheduler_address.replace("tcp", "http")):
            assert f"scheduler at {malformed}: " in oarlock(*command, malformed, status=1).err
        monkeypatch.setattr(engines, "CONNECT_SECONDS", 0.5)
        web_server = f"127.0.0.1:{cluster.scheduler.http_server.port}"
        assert f"at {web_server}" in oarlock(*command, web_server, status=1).err


def test_a_worker_that_lacks_the_model_says_so(oarlock, doubler, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")

    def load_and_delete(arguments):
        predictor = Predictor(arguments.model)
        shutil.rmtree(arguments.model)
        return predictor

    np.save(tmp_path / "a.npy", X)
    monkeypatch.setattr(run_command, "load", load_and_delete)
    settings = {"n_workers": 1, "local_directory": tmp_path, "silence_logs": logging.CRITICAL, **LOOPBACK}
    with distributed.LocalCluster(**settings) as cluster:
        printed = oarlock("run", doubler(), tmp_path / "a.npy", "--scheduler", cluster.scheduler_address, status=1)
    assert f"a worker cannot load the model: {tmp_path / 'model'}: is missing" in printed.err
