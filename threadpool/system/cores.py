"""How many cores this process may use: its affinity mask, its cgroup quotas and OARLOCK_NUM_THREADS."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def count_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *cgroup_limits(Path("/proc/self")), *_requested()])


def _requested() -> Iterator[int]:
    text = os.environ.get("OARLOCK_NUM_THREADS", "").strip()
    if not text:
        return
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"OARLOCK_NUM_THREADS must be a whole number, 1 or more, but it is {text!r}")
    yield int(text)


def cgroup_limits(process: Path) -> Iterator[int]:
    """The CPU quota, rounded up to whole cores, of each cgroup that holds a process, given its folder in /proc."""
    for folder in cgroup_folders(process, "cpu"):
        fields = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        if found := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", fields):  # no quota is "max" in v2 and -1 in v1
            yield math.ceil(int(found[1]) / int(found[2]))


def cgroup_folders(process: Path, controller: str) -> Iterator[Path]:
    """Those that may hold a process to one controller's limits."""
    groups = {}
    for controllers, group in re.findall(r"^\d+:([^:\n]*):(.*)$", _read(process / "cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)

    mount = r"^\S+ \S+ \S+ (\S+) (\S+) .*- (cgroup2?) \S+ (\S+)$"
    for root, mount_point, kind, options in re.findall(mount, _read(process / "mountinfo"), re.MULTILINE):
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container sees only part of the tree. If our group is not in that part, the mount's top is all we can read.
        group, root = groups[kind], _unescape(root)
        steps = group.relative_to(root).parts if group.is_relative_to(root) and ".." not in group.parts else ()
        for depth in range(len(steps) + 1):
            yield Path(_unescape(mount_point), *steps[:depth])


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
