"""Runs the stress tests and the races on 1 to 16 cores and on a GPU, and prints a Markdown report of the targets.

Each job is another benchmark or test, in a process of its own that is pinned to its cores. Its outcome is appended to
the results file as it ends, where it replaces any earlier one, so parts can be run apart and their files concatenated.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cpuinfo

from contenders import CONTENDERS
from report import Findings, versions
from scaling_case import CASES
from scaling_report import BEGIN, END, Outcome, markdown, read, svg

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PARTS = ["stress", "soak", "alone", "callers", "native", "mixed", "gpu-tests", "gpu-race", "sanitizer"]
GPU_CASES = ["segmentation", "det", "rec", "cls", "minilm", "resnet", "callers", "widths"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short"]
RACE_SECONDS = 240  # the most for one race, so that a hang leaves time for the next


class Job(NamedTuple):
    case: str
    command: list[str]
    cores: int
    callers: int = 1
    seconds: float = float("inf")
    obstacle: str = ""  # why it cannot run here


def physical_cores() -> dict[int, str]:
    """A name for the core of each CPU that this process may use."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    paths = {cpu: Path(siblings.format(cpu)) for cpu in sorted(os.sched_getaffinity(0))}
    return {cpu: path.read_text() if path.exists() else str(cpu) for cpu, path in paths.items()}


def siblings_last(cores: dict[int, str]) -> list[int]:
    seen: Counter[str] = Counter()
    rank = {}
    for cpu, core in cores.items():
        rank[cpu] = seen[core]
        seen[core] += 1
    return sorted(cores, key=rank.__getitem__)


def execute(command: list[str], seconds: float, cpus: list[int] | None = None) -> tuple[str, str]:
    """How it ended, and what it printed. Nothing that it started outlives it."""

    def isolate() -> None:
        os.setpgid(0, 0)
        os.sched_setaffinity(0, cpus or os.sched_getaffinity(0))

    environment = {name: value for name, value in os.environ.items() if name != "OARLOCK_NUM_THREADS"}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=ROOT,
            env=environment | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=isolate,
        )
        try:
            status = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        return status, log.read()


def obstacle_to(code: str, *wrapper: str) -> str:
    """Nothing if Python runs the code, or else the last thing that it printed."""
    status, output = execute([*wrapper, sys.executable, "-c", code], 60)
    return "" if status == "passed" else (output.strip() or status).splitlines()[-1]


def script(path: Path, *arguments: object) -> list[str]:
    return [sys.executable, str(path), *map(str, arguments)]


def model_jobs(crowds: list[int], options: argparse.Namespace) -> Iterator[Job]:
    fetch = f"import sys; sys.path[0] = {str(HERE)!r}; from published import PUBLISHED as files; "
    fetch += "files['MiniLM'].path(); files['MiniLM int8'].path()"
    wanted = any("minilm" in case for case in options.cases)
    seeded = ["--seeded"] if wanted and (options.seeded or obstacle_to(fetch)) else []
    jobs = [(case, cores, callers) for case in options.cases for cores in options.cores for callers in crowds]
    if crowds != [1]:  # there may not be time for all, so what the targets need goes first
        jobs.sort(key=lambda job: (-job[1], job[2] < 16, job[2]))
    for case, cores, callers in jobs:
        command = script(HERE / "scaling_case.py", case, "--callers", callers, "--rounds", options.rounds, *seeded)
        yield Job(case, command, cores, callers, RACE_SECONDS)


def gpu_jobs(part: str, options: argparse.Namespace, everything: int) -> Iterator[Job]:
    use_gpu = "import cupy; assert cupy.arange(3).sum() == 3"
    obstacle, tests = obstacle_to(use_gpu), [*PYTEST, "tests/runtime/cuda"]
    if part == "gpu-tests":
        yield Job("", tests, everything, obstacle=obstacle)
    elif part == "gpu-race":
        obstacle = obstacle or obstacle_to("import torch; torch.ones(1, device='cuda')")
        for case in GPU_CASES:
            command = script(HERE / "gpu_race.py", "--cases", case, "--rounds", options.rounds)
            yield Job(case, command, everything, seconds=RACE_SECONDS, obstacle=obstacle)
    else:
        sanitizer = ["compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "1"]
        if not shutil.which(sanitizer[0]):
            obstacle = obstacle or "compute-sanitizer is not on the path"
        elif not obstacle and obstacle_to(use_gpu, *sanitizer):
            obstacle = "compute-sanitizer cannot run even a sum in CuPy on this device"
        chosen = ["-k", "not (memory or fraction or device_number)"]  # those provoke errors, or measure free memory
        yield Job("", [*sanitizer, *tests, *chosen], everything, obstacle=obstacle)


def jobs_of(part: str, options: argparse.Namespace, everything: int) -> Iterator[Job]:
    if part == "stress":
        tests = ["tests/threadpool/tasks/test_abuse.py", "tests/threadpool/core/test_stress.py"]
        yield Job("", [*PYTEST, *tests], everything)
    elif part == "soak":
        yield Job("", script(ROOT / "tests/soak", "--minutes", options.soak_minutes), everything)
    elif part in ("alone", "callers"):
        yield from model_jobs([1] if part == "alone" else options.callers, options)
    elif part in ("native", "mixed"):
        path = HERE / "mixed_race.py" if part == "mixed" else HERE.parent / "pool/native_race.py"
        for cores in options.cores:
            yield Job("", script(path, "--rounds", options.rounds), cores, seconds=RACE_SECONDS)
    else:
        yield from gpu_jobs(part, options, everything)


def measure(options: argparse.Namespace) -> bool:
    """Whether every job that could run here passed."""
    cores, all_passed = physical_cores(), True
    cpus = siblings_last(cores)
    options.cores = sorted({min(count, len(cpus)) for count in options.cores}, reverse=True)
    name = cpuinfo.get_cpu_info().get("brand_raw", "An unnamed CPU")
    software = versions(Findings([each for each in CONTENDERS if each == "oarlock" or find_spec(each)], 0))
    machine = f"{name}, {len(cpus)} logical CPUs on {len(set(cores.values()))} cores. {software}"
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    done = {each.key for each in read(options.results) if options.resume and each.status == "passed"}
    for part in options.parts:
        deadline = time.monotonic() + 60 * options.minutes
        for job in jobs_of(part, options, len(cpus)):
            if (key := (part, job.case, job.cores, job.callers)) in done:
                continue
            start, pinned = time.monotonic(), cpus[: job.cores]
            if job.obstacle:
                status, output = "cannot run", job.obstacle
            elif start >= deadline:
                status, output = "not reached", ""
            else:
                status, output = execute(job.command, min(job.seconds, deadline - start), pinned)
            outcome = Outcome(*key, len({cores[cpu] for cpu in pinned}), machine, status, output[-30_000:])
            with options.results.open("a") as results:
                print(json.dumps(outcome._asdict()), file=results)
            print(f"{outcome.title}: {status}, {time.monotonic() - start:.0f} s", file=sys.stderr)
            if status == "failed":
                print(output[-2000:], file=sys.stderr)
            all_passed &= status in ("passed", "cannot run")
    return all_passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="with none, it only reports")
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2, 4, 8, 16], help="cut to what the machine has")
    parser.add_argument("--callers", nargs="+", type=int, default=[4, 16, 64], help="besides the lone one")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="of `alone` and `callers`")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 12), metavar="1..11", help="(default: 5)")
    parser.add_argument("--minutes", type=float, default=9, help="the most for each part (default: 9)")
    parser.add_argument("--soak-minutes", type=float, default=1, help="(default: 1)")
    parser.add_argument("--seeded", action="store_true", help="build MiniLM without first trying to fetch it")
    parser.add_argument("--results", type=Path, default=ROOT / "build/scaling.jsonl")
    parser.add_argument("--resume", action="store_true", help="leave out the jobs that the results show as passed")
    parser.add_argument("--docs", type=Path, help="a folder that gets scaling.svg, and the report in performance.md")
    options = parser.parse_args()
    if min(*options.cores, *options.callers, options.minutes, options.soak_minutes) <= 0:
        parser.error("counts and minutes must be above 0")
    if not options.parts and not options.results.is_file():
        parser.error(f"there are no results at {options.results}")
    page = options.docs and options.docs / "performance.md"
    if page and not (page.is_file() and END in page.read_text("utf-8").partition(BEGIN)[2]):
        parser.error(f"{page} needs the lines {BEGIN} and {END} around its tables")

    all_passed = measure(options) if options.parts else True
    outcomes = read(options.results)
    print(report := markdown(outcomes))
    if page:
        if chart := svg(outcomes):
            (options.docs / "scaling.svg").write_text(chart, "utf-8")
            report += "\n\n![Speed-up against cores](scaling.svg)"
        before, _, rest = page.read_text("utf-8").partition(BEGIN)
        page.write_text(f"{before}{BEGIN}\n\n{report}\n\n{END}{rest.partition(END)[2]}", "utf-8")
    return int(not all_passed)


if __name__ == "__main__":
    sys.exit(main())
