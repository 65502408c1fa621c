"""Show what oarlock will use on this machine.

That is the CPU, the instruction set of the kernels, the pool's size with the
reason for it, the GPUs, and what adopt() would do with each installed library
that has threads. OARLOCK_ISA caps the instruction set, and OARLOCK_NUM_THREADS
caps the pool.
"""

import argparse
import os
import platform
import re
from importlib import metadata
from pathlib import Path

from ...ops.base._isa import available, chosen
from ...threadpool import Library, ThreadPool
from ...threadpool.adoption.survey import survey
from ...threadpool.system.cores import _requested, cgroup_limits
from ..compat._gpu import count_gpus
from ._arguments import add_json_argument
from ._output import print_json, print_table

_REASONS = {
    "machine": "one for each of the machine's logical CPUs",
    "affinity": "the process's affinity mask allows no more",
    "cgroup": "the CPU quota of the process's cgroup allows no more",
    "OARLOCK_NUM_THREADS": "capped by OARLOCK_NUM_THREADS",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    threads, limits = ThreadPool.GetInstance().num_threads, _thread_limits()
    limited_by = min(limits, key=limits.__getitem__)
    isa, isas = chosen().name, [name for name in available() if name != "wide"]  # which is only for tests
    python, cpu, gpus = platform.python_version(), _cpu_name(), count_gpus()
    libraries = survey()
    if arguments.json:
        facts = {"version": version(), "python": python, "cpu": cpu, "isa": isa, "available_isas": isas}
        pool = {"threads": threads, "limited_by": limited_by, "thread_limits": limits}
        print_json({**facts, **pool, "gpus": gpus, "libraries": [library._asdict() for library in libraries]})
        return
    print_table(
        [
            ("oarlock", f"{version()}, on Python {python}"),
            ("CPU", cpu),
            ("Instruction set", isa if isa == isas[0] else f"{isa}: capped by OARLOCK_ISA, from {isas[0]}"),
            ("Threads", f"{threads}: {_REASONS[limited_by]}"),
            ("GPUs", gpus or "none: they need a CUDA device, and CuPy, which the extra [cuda] installs"),
            *map(_describe, libraries),
        ]
    )


def version() -> str:
    try:
        return metadata.version("oarlock")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _describe(library: Library) -> tuple[str, str]:
    verdict = "after adopt()" if library.adopted else "left alone by adopt()"
    return f"{library.name} {library.version}", f"In {Path(library.path).parent.name}; {verdict}: {library.detail}"


def _thread_limits() -> dict[str, int]:
    """Those that are set, broadest first, so that a tie goes to the one that needs no explaining."""
    limits = {
        "machine": os.cpu_count(),
        "affinity": len(os.sched_getaffinity(0)),
        "cgroup": min(cgroup_limits(Path("/proc/self")), default=None),
        "OARLOCK_NUM_THREADS": next(_requested(), None),
    }
    return {name: limit for name, limit in limits.items() if limit}


def _cpu_name() -> str:
    described = Path("/proc/cpuinfo")
    found = described.exists() and re.search(r"^model name\s*: (.+)", described.read_text(), re.MULTILINE)
    return f"{found[1]} ({platform.machine()})" if found else platform.machine()  # Arm's kernels give no name
