"""The results of scaling.py as Markdown tables, verdicts on the targets, and a chart."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from chart import text
from report import figure, table

BEGIN, END = "<!-- scaling: begin -->", "<!-- scaling: end -->"
MANY, SPEED_UP, LINEAR_SHARE, GPU_LEAD = 16, 11, 0.9, 1.5  # the targets
CHECKS = {
    "stress": f"The pool's stress tests pass on {MANY} cores",
    "soak": f"The soak passes on {MANY} cores",
    "gpu-tests": "The GPU's tests pass, from one thread and from five",
    "sanitizer": "compute-sanitizer finds nothing",
}
COLOURS = ["#0b6bcb", "#d9a441", "#2da44e", "#cf222e", "#8250df", "#1b7c83", "#57606a"]


class Outcome(NamedTuple):
    part: str
    case: str
    cores: int  # logical
    callers: int
    physical: int
    machine: str
    status: str
    output: str

    @property
    def key(self) -> tuple[str, str, int, int]:
        return self.part, self.case, self.cores, self.callers

    @property
    def title(self) -> str:
        crowd = f", {self.callers} callers" * (self.callers > 1)
        return f"{self.part} {self.case}".strip() + f" on {self.cores} core{'s' * (self.cores > 1)}{crowd}"

    @property
    def rows(self) -> list[list[str]]:
        """Of the table that the job printed, with its header first."""
        lines = [line for line in self.output.splitlines() if line.startswith("| ") and not line.startswith("| ---")]
        return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]

    @property
    def times(self) -> dict[str, float]:
        """Of a model's race, by runtime."""
        header, row = self.rows
        return dict(zip(header[1:], map(float, row[1:])))

    @property
    def lead(self) -> float | None:
        ours, *theirs = self.times.values()
        return min(theirs) / ours if theirs else None


def read(path: Path) -> list[Outcome]:
    """The last outcome of each job, though one that did not start displaces none that did."""
    outcomes: dict[tuple[str, str, int, int], Outcome] = {}
    for line in path.read_text().splitlines():
        outcome = Outcome(**json.loads(line))
        if outcome.key not in outcomes or outcome.status not in ("not reached", "cannot run"):
            outcomes[outcome.key] = outcome
    return list(outcomes.values())


def passed(outcomes: list[Outcome], part: str) -> list[Outcome]:
    return [each for each in outcomes if each.part == part and each.status == "passed"]


def series(outcomes: list[Outcome], part: str) -> dict[tuple[str, int], dict[int, Outcome]]:
    """By the call that was raced and the number of callers, and then by cores."""
    found: dict[tuple[str, int], dict[int, Outcome]] = {}
    for each in sorted(passed(outcomes, part), key=lambda each: each.callers):
        found.setdefault((each.rows[1][0], each.callers), {})[each.cores] = each
    return found


def speed_up(outcomes: list[Outcome], outcome: Outcome) -> float | None:
    """Over a lone caller on one core."""
    base = series(outcomes, "alone").get((outcome.rows[1][0], 1), {}).get(1)
    return base.times["oarlock"] / outcome.times["oarlock"] if base else None


def verdict(met: list[bool], is_whole: bool = True) -> str:
    return "**missed**" if not all(met) else "met" if met and is_whole else "not measured"


def check_targets(outcomes: list[Outcome]) -> Iterator[list[str]]:
    for part, title in CHECKS.items():
        if not (runs := [each for each in outcomes if each.part == part]):
            yield [title, "", verdict([])]
            continue
        run = max(runs, key=lambda each: each.cores)
        on_cpu = part in ("stress", "soak")
        last_line = run.output.strip().rpartition("\n")[2].replace("|", "/").strip("= ")
        said = f"{run.status}{f' on {run.cores} cores' * on_cpu}" + f": `{last_line}`" * bool(last_line)
        ended = [run.status == "passed"] * (run.status in ("passed", "failed"))
        yield [title, said, verdict(ended, run.cores >= MANY or not on_cpu)]


def core_targets(outcomes: list[Outcome]) -> Iterator[list[str]]:
    wide = [each for part in ("alone", "callers") for each in passed(outcomes, part) if each.cores == MANY]
    gains = [(each, gain) for each in wide if (gain := speed_up(outcomes, each))]
    shared = "".join({f", on {each.physical} physical cores" for each in wide if each.physical < MANY})
    for case in ("det", "rec", "resnet"):
        lone = [gain for each, gain in gains if (each.part, each.case) == ("alone", case)]
        said = "".join(f"{gain:.2f}x{shared}" for gain in lone)
        yield [f"{case} at batch 1 gains {SPEED_UP}x on {MANY} cores", said, verdict([x >= SPEED_UP for x in lone])]

    shares = [gain / MANY for each, gain in gains if each.callers >= MANY]
    asked = [each for each in outcomes if each.cores == MANY and each.callers >= MANY]
    said = f"{min(shares):.1%} to {max(shares):.1%}, in {len(shares)} of {len(asked)} races{shared}" if shares else ""
    met = verdict([share >= LINEAR_SHARE for share in shares], len(shares) == len(asked))
    yield [f"{MANY} callers or more get {LINEAR_SHARE:.0%} of linear throughput", said, met]

    races = [*series(outcomes, "alone").values(), *series(outcomes, "callers").values()]
    leads = [(each[2].lead, each[MANY].lead) for each in races if 2 in each and MANY in each]
    pairs = [(few, many) for few, many in leads if few and many]
    means = [geometric_mean(column) for column in zip(*pairs)]
    said = f"{means[1]:.2f}x against {means[0]:.2f}x, the geometric means of {len(pairs)} races" if pairs else ""
    met = verdict([means[1] >= means[0]] if pairs else [])
    yield [f"The lead over the best peer is no smaller on {MANY} cores than on two", said, met]


def gpu_targets(outcomes: list[Outcome]) -> Iterator[list[str]]:
    for case in ("segmentation", "det", "rec", "cls"):
        ratios = [row[3] for each in passed(outcomes, "gpu-race") if each.case == case for row in each.rows[1:]]
        met = [float(ratio.rstrip("x")) >= GPU_LEAD for ratio in ratios]
        yield [f"{case} on the GPU is {GPU_LEAD}x eager PyTorch", ", ".join(ratios), verdict(met)]


def model_tables(outcomes: list[Outcome]) -> Iterator[str]:
    def cell(outcome: Outcome | None) -> str:
        if not outcome:
            return ""
        ms, gain, lead = outcome.times["oarlock"], speed_up(outcomes, outcome), outcome.lead
        if outcome.part == "alone":
            return f"{figure(ms)}; {f'{gain:.1f}x' if gain else '-'}; {f'{lead:.2f}x' if lead else '-'}"
        return f"{1e3 / ms:.0f}; {f'{gain / outcome.cores:.0%}' if gain else '-'}; {f'{lead:.2f}x' if lead else '-'}"

    captions = {
        "alone": "One caller: ms; the speed-up over one core; and the lead over the best peer.",
        "callers": "Many callers: calls a second; their share of cores × one core's; and the lead over the best peer.",
    }
    for part, caption in captions.items():
        if found := series(outcomes, part):
            counts = sorted({count for each in found.values() for count in each})
            rows = [
                [call + f", {callers} callers" * (callers > 1), *(cell(each.get(count)) for count in counts)]
                for (call, callers), each in found.items()
            ]
            yield from (caption, table(["Cores", *map(str, counts)], rows, "---:"))


def other_tables(outcomes: list[Outcome]) -> Iterator[str]:
    for part, caption in {"native": "Native forks and loops:", "mixed": "The mixed request:"}.items():
        if runs := sorted(passed(outcomes, part), key=lambda each: each.cores):
            header = list(dict.fromkeys(name for each in runs for name in each.rows[0][1:]))
            rows = [
                [row[0], str(each.cores), *(dict(zip(each.rows[0], row)).get(name, "") for name in header)]
                for each in runs
                for row in each.rows[1:]
            ]
            order = [row[0] for row in rows]
            rows.sort(key=lambda row: order.index(row[0]))
            yield from (caption, table([runs[0].rows[0][0], "Cores", *header], rows, "---:"))
    if runs := passed(outcomes, "gpu-race"):
        yield next(line for line in runs[0].output.splitlines() if ". PyTorch " in line)
        yield table(runs[0].rows[0], [row for each in runs for row in each.rows[1:]], "---:")


def gaps(outcomes: list[Outcome]) -> Iterator[str]:
    models = ["ONNX Runtime", "OpenVINO"]
    peers = {"alone": models, "callers": models, "native": ["oneTBB", "Rayon"], "mixed": ["ONNX Runtime"]}
    for part, names in peers.items():
        runs = passed(outcomes, part)
        if runs and (absent := [name for name in names if not any(name in str(each.rows) for each in runs)]):
            yield f"- `{part}` ran without {' or '.join(absent)}: not installed, or wrong in its answers."
    if any("seeded" in call for part in ("alone", "callers") for call, _ in series(outcomes, part)):
        yield "- The trained MiniLM was not to hand, so a network of its sizes with seeded weights stands in."
    if any(each.case.startswith("resnet") and each.status == "passed" for each in outcomes):
        yield "- ResNet-50 always has seeded weights."
    for part, status in dict.fromkeys((each.part, each.status) for each in outcomes if each.part not in CHECKS):
        jobs = [each for each in outcomes if (each.part, each.status) == (part, status)]
        if status == "cannot run":
            yield f"- `{part}` cannot run: `{jobs[0].output}`"
        elif status == "not reached":
            yield f"- `{part}` had no time for {len(jobs)} of its races."
        elif status != "passed":
            yield from (f"- {each.title}: {status}." for each in jobs)


def markdown(outcomes: list[Outcome]) -> str:
    machines = [f"{machine}." for machine in dict.fromkeys(each.machine for each in outcomes)]
    targets = [*check_targets(outcomes), *core_targets(outcomes), *gpu_targets(outcomes)]
    verdicts = table(["Target", "Measured", "Verdict"], targets, "---")
    paragraphs = [*machines, verdicts, *model_tables(outcomes), *other_tables(outcomes), "\n".join(gaps(outcomes))]
    return "\n\n".join(filter(None, paragraphs))


def svg(outcomes: list[Outcome]) -> str | None:
    """A lone caller's speed-up against cores, if that has been measured."""
    curves = {call: each for (call, _), each in series(outcomes, "alone").items() if 1 in each and len(each) > 1}
    if not curves:
        return None
    counts = sorted({count for each in curves.values() for count in each})
    lines = {"linear": {count: float(count) for count in counts}}
    lines |= {call: {n: speed_up(outcomes, each[n]) or 0 for n in sorted(each)} for call, each in curves.items()}
    highest = max(gain for line in lines.values() for gain in line.values())

    def place(cores: float, gain: float) -> tuple[float, float]:
        return 50 + 480 * cores / counts[-1], 340 - 295 * gain / highest

    parts = [text(16, 24, "Speed-up of one call, against cores", 'font-weight="bold"')]
    for count in counts:
        x, y = place(count, count)
        parts.append(f'<path d="M50 {y:.0f}H530M{x:.0f} 45V340" stroke="#eaeef2"/>')
        parts += [text(x, 356, str(count), 'text-anchor="middle"'), text(44, y + 4, f"{count}x", 'text-anchor="end"')]
    for index, ((call, line), colour) in enumerate(zip(lines.items(), ["#afb8c1", *COLOURS])):
        points = " ".join("{:.0f},{:.0f}".format(*place(*point)) for point in line.items())
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(550, 55 + 20 * index, call, f'fill="{colour}"'))
    parts.append(text(16, 380, next(iter(curves.values()))[1].machine, 'font-size="11" fill="#57606a"'))
    size = 'width="810" height="392"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} rx="6" fill="white"/>', *parts, "</svg>\n"])
