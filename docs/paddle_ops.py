"""Writes paddle-ops.md from the tables of lowerings."""

from collections import defaultdict
from pathlib import Path

from oarlock.runtime.lower.paddle.op import LOWERINGS
from oarlock.runtime.lower.pir.program import supported_ops

PAGE = Path(__file__).parent / "reference" / "paddle-ops.md"


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page() -> str:
    families = defaultdict(list)
    old = {name: lowering for name, lowering in LOWERINGS.items() if not name.startswith("pd_op.")}
    for name, lowering in sorted(old.items()):
        families[lowering.family].append(name)
    rows = "\n".join(f"| {family.replace('_', ' ')} | {listed(names)} |" for family, names in sorted(families.items()))
    new = [name.removeprefix("pd_op.") for name in supported_ops()]
    return f"""# Paddle's ops

Generated from the code by `make docs`. They have [limits](formats.md#limits).

## Paddle 1.x and 2.x: {len(old)} ops

| Family | Ops |
| --- | --- |
{rows}

## Paddle 3: {len(new)} ops

A name with no dialect is of `pd_op`. The in-place form of each, which ends in an underscore, is supported too.

{listed(sorted(new))}
"""


if __name__ == "__main__":
    PAGE.write_text(page())
