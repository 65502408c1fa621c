"""The race's main cases as a bar chart in SVG."""

from html import escape

from report import Findings, figure, machine, measures, titles, versions
from workloads import HEADLINE, WORKLOADS

COLOURS = {"oarlock": "#0b6bcb", "onnxruntime": "#8b949e", "openvino": "#d9a441"}
WIDTH, LEFT, LONGEST, BAR, GAP = 760, 270, 400, 13, 12  # pixels


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, runtime: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{COLOURS[runtime]}"/>'


def svg(findings: Findings) -> str:
    """Each case has its own scale, on which the slowest runtime's bar is the full length."""
    parts = [text(16, 24, "Milliseconds a call: shorter is better", 'font-weight="bold"')]
    for index, (runtime, title) in enumerate(zip(findings.runtimes, titles(findings))):
        parts += [box(LEFT + 30 + 130 * index, 14, BAR, runtime), text(LEFT + 48 + 130 * index, 24, title)]
    y = 42
    for case in (case for case in HEADLINE if case in findings.results):
        values = next(measures(findings, case)).values
        parts.append(text(LEFT - 10, y + BAR * len(values) / 2 + 3, WORKLOADS[case].title, 'text-anchor="end"'))
        for runtime, value in zip(findings.runtimes, values):
            length = LONGEST * value / max(values)
            parts += [box(LEFT, y, length, runtime), text(LEFT + length + 6, y + 10, figure(value), 'font-size="11"')]
            y += BAR
        y += GAP
    notes = [f"{machine()}. {versions(findings)}.", "Float32. oarlock on its defaults, each peer on its best settings."]
    parts += [text(16, y + 8 + 15 * line, note, 'font-size="11" fill="#57606a"') for line, note in enumerate(notes)]
    size = f'width="{WIDTH}" height="{y + 36}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} rx="6" fill="white"/>', *parts, "</svg>\n"])
