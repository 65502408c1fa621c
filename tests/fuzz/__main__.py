"""Fuzzes the loaders, lowerings, shape rules and kernels. Exits with 1 if there is a finding."""

import argparse
import json
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

from fuzz.sketch import encode
from fuzz.trial import LOADED, RAN, short_of_memory, try_out


def parse_arguments():
    parser = argparse.ArgumentParser(prog=".ci/fuzz", description=__doc__)
    parser.add_argument("--executions", type=int, default=1_000_000, help="new sketches to try (%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="give each campaign on one folder another (%(default)s)")
    parser.add_argument("--folder", type=Path, default="build/fuzz", help="for the corpus and findings (%(default)s)")
    parser.add_argument("--replay", type=Path, nargs="+", metavar="FINDING", help="only try these sketches")
    return parser.parse_args()


def seeds_in(folder):
    """A new folder's corpus begins as the seeds."""
    path = folder / "seeds.json"
    for name in ("corpus", "findings"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    if not path.exists():  # in another process, since it leaves a gigabyte of test cases behind
        subprocess.run([sys.executable, "-m", "fuzz.seeds", path], check=True)
        for index, seed in enumerate(json.loads(path.read_bytes())):
            (folder / "corpus" / f"seed{index}").write_bytes(encode(seed))
    return json.loads(path.read_bytes())


def report(title, counts):
    total = max(counts.total(), 1)
    loaded = sum(counts[outcome] for outcome in LOADED)
    print(f"{title}: {counts.total():,} executions; {loaded / total:.1%} loaded, {counts[RAN] / total:.1%} ran")
    for outcome, count in counts.items():
        print(f"{count:>12,}  {outcome}")


def main():
    arguments = parse_arguments()
    if arguments.replay:
        for path in arguments.replay:
            with short_of_memory():
                print(f"{path}: {try_out(json.loads(path.read_bytes()))}", flush=True)
        return 0
    from fuzz.campaign import FINDING, Campaign

    folder = arguments.folder
    counts = Counter(Campaign(folder, seeds_in(folder), arguments.executions, arguments.seed).run())
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report(f"Seed {arguments.seed}, in {seconds:.0f} s of CPU time", counts)
    log = folder / "campaigns.jsonl"
    with log.open("a") as file:
        print(json.dumps({"seed": arguments.seed, "seconds": round(seconds), "counts": counts}), file=file)
    campaigns = [Counter(json.loads(line)["counts"]) for line in log.read_text().splitlines()]
    if len(campaigns) > 1:
        report(f"All {len(campaigns)} campaigns in {log}", sum(campaigns, Counter()))
    print(f"The corpus holds {len(list((folder / 'corpus').iterdir())):,} sketches.")
    return counts[FINDING] > 0


if __name__ == "__main__":
    sys.exit(main())
