"""Compares oarlock with the answers that generate.py recorded: python tests/differential/check.py FOLDER [PATTERN]."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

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
            if expected:
                # Paddle 1.x fetches every empty tensor as [0].
                expected = [
                    got if want.shape == (0,) and 0 in got.shape and len(got.shape) > 1 else want
                    for got, want in zip(outputs, expected, strict=True)
                ]
                assert_same_outputs(outputs, expected, case.stem)
        except InputError as error:
            if expected or any(np.asarray(array).shape[:1] == (0,) for array in inputs.values()):
                yield f"{case.stem}: {error}"
        except AssertionError as error:
            shapes = [[f"{each.dtype}{list(each.shape)}" for each in side] for side in (outputs, expected)]
            yield "{} (got {}, expected {})".format(" ".join(str(error).split())[:140], *shapes)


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
