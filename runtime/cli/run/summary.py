"""What `run` prints of an output."""

import math
from typing import Any

import numpy as np

SHOWN = 10  # an output with no more values than this is printed whole


def summarise(name: str, output: Any) -> dict[str, Any]:
    array = np.asarray(output)
    summary = {"name": name, "dtype": array.dtype.name, "shape": array.shape, "lod": getattr(output, "lod", [])}
    if array.dtype.kind == "U":
        values = array.ravel().tolist() if array.size <= SHOWN else None
        return summary | {"dtype": "string", **dict.fromkeys(["min", "mean", "max", "argmax"]), "values": values}
    with np.errstate(all="ignore"):
        figures = (array.min(), array.mean(dtype=np.float64), array.max()) if array.size else (np.float64("nan"),) * 3
    summary |= dict(zip(("min", "mean", "max"), map(_plain, figures)))
    summary["argmax"] = int(array.argmax()) if array.size else None
    return summary | {"values": [*map(_plain, array.flat)] if array.size <= SHOWN else None}


def _plain(number: Any) -> float | None:
    """JSON has no NaN and no infinity."""
    return number.item() if math.isfinite(number) else None


def summary_row(summary: dict[str, Any]) -> list[str]:
    def text(number: float | None) -> str:
        return "non-finite" if number is None else f"{number:.6g}" if isinstance(number, float) else str(number)

    if summary["dtype"] == "string":
        figures = " ".join(map(repr, summary["values"] or ()))
    elif summary["values"] is None:
        figures = ", ".join(f"{name} {text(summary[name])}" for name in ("min", "mean", "max", "argmax"))
    else:
        figures = " ".join(map(text, summary["values"]))
    sequences = f"{len(summary['lod'][0]) - 1} sequence(s)" if summary["lod"] else ""
    return [summary["name"], summary["dtype"], str(list(summary["shape"])), figures, sequences]
