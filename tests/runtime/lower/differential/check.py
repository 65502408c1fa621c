"""Compares oarlock with the answers that generate.py recorded: check.py FOLDER [PATTERN]."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[3]))

from cases import assert_same_outputs, load_case
from oarlock.runtime import InputError, ModelError, Predictor


def faults(folder):
    """Where Paddle refuses a case we may answer or raise InputError, but an empty batch should be answered."""
    try:
        predictor = Predictor(folder)
    except ModelError as error:
        yield str(error).partition(": ")[2]
        return
    for case in sorted(folder.glob("*.npz")):
        inputs, expected = load_case(case)
        try:
            outputs = predictor.run(inputs)
            for index, (got, want) in enumerate(zip(outputs, expected, strict=True) if expected else ()):
                if fault := difference(got, want):
                    yield f"{case.stem}, output {index}: {fault}"
        except InputError as error:
            if expected or any(np.asarray(array).shape[:1] == (0,) for array in inputs.values()):
                yield f"{case.stem}: {error}"


def difference(got, want):
    if want.shape == (0,) and 0 in got.shape:  # Paddle 1.x fetches every empty tensor as that
        return None
    try:
        assert_same_outputs([got], [want])
    except AssertionError:
        return " for ".join(f"{y.dtype}{list(y.shape)} {np.asarray(y).ravel()[:6].tolist()}" for y in (got, want))
    return None


def main(root, pattern="*"):
    folders, failed = sorted(Path(root).glob(pattern)), 0
    for folder in folders:
        if fault := next(faults(folder), None):
            print(f"{folder.name}: {fault}", flush=True)
            failed += 1
    print(f"{len(folders) - failed} of {len(folders)} models agree")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
