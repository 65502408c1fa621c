"""The text of the warning for a pool whose queued tasks can get no thread."""

import sys
import traceback
from collections import defaultdict


def describe_stall(pool: str, threads: dict[int, str]) -> str:
    """`threads` names the pool's threads by their idents. Those that have the same stack are listed together."""
    frames = sys._current_frames()
    by_stack = defaultdict(list)
    for ident, name in threads.items():
        if ident:
            stack = "".join(traceback.format_stack(frames[ident])) if ident in frames else "  a built-in function\n"
            by_stack[stack].append(name)
    lines = [f"Tasks are queued on {pool}, which may start no more threads. They wait until one of these resumes:\n"]
    for stack, names in sorted(by_stack.items(), key=lambda entry: -len(entry[1])):
        others = f" and {len(names) - 1} more" if names[1:] else ""
        lines.append(f"{names[0]}{others}, in\n{stack}")
    return "".join(lines).rstrip()
