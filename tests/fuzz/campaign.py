"""Drives libFuzzer, through atheris, in a child process. The parent counts, and outlives whatever kills the child."""

import faulthandler
import gc
import hashlib
import json
import mmap
import os
import random
import signal
import sys
import traceback
from collections import deque

import atheris
import numpy as np

from fuzz.coverage import Coverage
from fuzz.edits import Editor
from fuzz.seeds import MOST_BYTES
from fuzz.sketch import encode
from fuzz.trial import INPUT_REFUSED, OUTCOMES, RAN, short_of_memory, try_out

FINDING = "finding"
COUNTED = (*OUTCOMES, FINDING)
HANG_SECONDS = 10  # of CPU time, so that a busy machine or a paused process is no hang
_SLOW_SECONDS = 0.03  # such a sketch is kept out of the corpus, since most edits of it would be slow too
_LONGEST = 2 * MOST_BYTES
_FLAGS = [
    f"-max_len={_LONGEST}",
    "-len_control=0",
    "-mutate_depth=1",
    "-entropic_scale_per_exec_time=1",
    "-reload=30",
    "-verbosity=0",
    "-detect_leaks=0",
]
_FLAGS += ["-timeout=100000000", "-rss_limit_mb=0", "-report_slow_units=100000000", "-exact_artifact_path=/dev/null"]


class Campaign:
    def __init__(self, folder, seeds, executions, seed):
        self._folder, self._executions, self._seed = folder, executions, seed
        self._editor = Editor(seeds, random.Random())
        # Shared with the children. Only new sketches count as executions; the corpus is replayed first.
        self._counts = np.frombuffer(mmap.mmap(-1, 8 * len(COUNTED)), np.int64)
        self._running = mmap.mmap(-1, _LONGEST + 1)
        self._is_new = self._has_replayed = False
        self._seen = set()  # the places that have raised
        self._loaded, self._sound = set(), deque(maxlen=2000)  # hashes; and the sketches that were lately edited

    def run(self):
        """Returns the count of each outcome."""
        if child := os.fork():
            try:
                self._outlive(child)
            except KeyboardInterrupt:  # the terminal tells the children too
                os.waitpid(child, 0)
            return dict(zip(COUNTED, self._counts.tolist()))
        try:
            faulthandler.register(signal.SIGPROF, chain=True)  # says where, and then the signal kills
            flags = [*_FLAGS, f"-seed={self._seed + 1}", str(self._folder / "corpus")]
            atheris.Setup([sys.argv[0], *flags], self._execute, custom_mutator=self._mutate)
            self._coverage = Coverage()
            gc.freeze()
            atheris.Fuzz()
        except Exception:
            traceback.print_exc()
        os._exit(1)

    def _outlive(self, child):
        """Whether the child died of a finding."""
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status in (0, 72):  # libFuzzer's, for an interrupt
            return False
        self._running.seek(0)
        cause = f"no end after {HANG_SECONDS} s of CPU time" if status == -signal.SIGPROF else f"exit status {status}"
        self._keep(self._running.readline().strip(), cause)
        return True

    def _keep(self, data, report):
        path = self._folder / "findings" / f"{hashlib.sha1(data).hexdigest()[:12]}.json"
        path.write_bytes(data)
        path.with_suffix(".txt").write_text(report)
        print(f"FINDING {path}: {report.splitlines()[-1]:.200}", flush=True)
        self._counts[-1] += 1

    def _fork_until_done(self):
        """Returns in each child, which so begins with the corpus replayed."""
        self._has_replayed = True
        while child := os.fork():
            if not self._outlive(child):
                os._exit(0)

    def _mutate(self, data, most, seed):
        if not self._has_replayed:
            self._fork_until_done()
        done = int(self._counts.sum())
        if done >= self._executions:
            os._exit(0)
        if done and not done % 10_000:
            print(f"{done:,} of {self._executions:,} executions, {self._counts[-1]} finding(s)", flush=True)
        self._editor.rng.seed(seed + (int(self._counts[-1]) << 32))  # or a new child would repeat the last one's end
        # Much of the corpus is refused, and an edit seldom mends that. The kernels are only reached by what loads.
        if hash(data) in self._loaded:
            self._sound.append(data)
        elif self._sound and self._editor.rng.random() < 0.7:
            data = self._editor.rng.choice(self._sound)
        while not self._is_new:
            sketch = json.loads(data)
            self._editor.edit(sketch)
            edited = encode(sketch)
            self._is_new = len(edited) <= most and edited != data
        return edited

    def _execute(self, data):
        if not data:
            return
        is_new, self._is_new = self._is_new, False
        self._running[: len(data) + 1] = data + b"\n"
        self._coverage.begin()
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            with short_of_memory():
                outcome = try_out(json.loads(data))
            self._counts[COUNTED.index(outcome)] += is_new
            if outcome in (RAN, INPUT_REFUSED):
                self._loaded.add(hash(data))
        except Exception as error:
            raised = traceback.extract_tb(error.__traceback__)[-1]
            place = type(error), raised.filename, raised.lineno
            if place in self._seen:
                self._counts[-1] += 1
            else:
                self._seen.add(place)
                self._keep(data, traceback.format_exc())
        finally:
            seconds = HANG_SECONDS - signal.setitimer(signal.ITIMER_PROF, 0)[0]
            if is_new and seconds > _SLOW_SECONDS:
                self._coverage.withhold()
            self._coverage.report()
