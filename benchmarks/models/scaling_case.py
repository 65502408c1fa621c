"""Races one model from some calling threads, on the CPUs that the process was given, beside the installed peers."""

import argparse
import sys
from importlib.util import find_spec

from contenders import CONTENDERS, THREADS
from race import race
from report import table
from workloads import DET, RESNET, Call, lines, repeated

# A call, how many of it each busy core gets in a turn, and the group of a quantised file.
CASES = {
    "det": (DET, 6, None),
    "rec": (lines("rec", 1, 320), 24, None),
    "resnet": (RESNET, 6, None),
    "resnet-qdq": (Call("ResNet-50 QDQ", RESNET.shape), 8, "quantized"),
    "minilm": (Call("MiniLM", (1, 128)), 12, None),
    "minilm-quantized": (Call("MiniLM int8", (1, 128)), 16, "quantized"),
    "det-qdq": (Call("det QDQ", DET.shape), 6, "quantized"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--callers", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seeded", action="store_true", help="use a built MiniLM in place of the trained one")
    options = parser.parse_args()
    call, times, group = CASES[options.case]
    if options.seeded:
        call = Call(call.model.replace("MiniLM", "seeded MiniLM"), call.shape)
    times = max(times * min(THREADS, options.callers), 2 * options.callers)
    runtimes = [runtime for runtime in CONTENDERS if runtime == "oarlock" or find_spec(runtime)]
    results = race(repeated(call, times, callers=options.callers, group=group), runtimes, options.rounds)
    wrong = [runtime for runtime, result in results.items() if not result.agrees]
    if "oarlock" in wrong or (wrong and not group):
        sys.exit(f"{call}: the answers disagree: {', '.join(wrong)}")
    right = {CONTENDERS[runtime].title: result for runtime, result in results.items() if result.agrees}
    row = [str(call), *(f"{result.seconds * 1e3:.4f}" for result in right.values())]
    print(table(["ms of wall time a call", *right], [row], "---:"))


if __name__ == "__main__":
    main()
