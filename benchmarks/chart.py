"""Draws the headline comparison as SVG."""

from collections.abc import Iterable

from benchmarks.figures import RATE, Figure
from benchmarks.report import number

_PANELS = {
    "Drain, synced": "Run no-op jobs, synced",
    "Drain, unsynced": "Run no-op jobs, unsynced",
    "Enqueue, synced": "Enqueue from one thread, synced",
    "Enqueue from 8 threads, synced": "Enqueue from 8 threads, synced",
}
_WIDTH, _HEIGHT, _BAR = 410, 175, 220
# It paints its own background, because a page's theme need not be the system's.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
.page { fill: #fff } .peer { fill: #9aa4af } .ours { fill: #2f7de1 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .peer { fill: #66707b }
}"""


def draw(figures: Iterable[Figure]) -> str | None:
    """None if the figures hold nothing of the comparison."""
    panels: dict[str, dict[str, float]] = {}
    for figure in figures:
        case, _, contender = figure.name.partition(": ")
        if case in _PANELS and figure.unit == RATE:
            panels.setdefault(_PANELS[case], {})[contender] = figure.median
    if not panels:
        return None
    width, height = _WIDTH * 2, _HEIGHT * ((len(panels) + 1) // 2) + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        f"<title>Jobs a second: litequeue and its peers</title><style>{_STYLE}</style>",
        f'<rect class="page" width="{width}" height="{height}" rx="8"/>',
    ]
    for n, (title, rates) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({n % 2 * _WIDTH + 20} {n // 2 * _HEIGHT + 30})">')
        parts.append(f'<text class="title">{title}</text>')
        for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda each: -each[1])):
            y, length = 14 + row * 25, _BAR * rate / max(rates.values())
            kind = "ours" if name == "litequeue" else "peer"
            parts += [
                f'<text y="{y + 14}">{name}</text>',
                f'<rect class="{kind}" x="100" y="{y}" width="{length:.1f}" height="18" rx="2"/>',
                f'<text x="{106 + length:.1f}" y="{y + 14}">{number(rate)}</text>',
            ]
        parts.append("</g>")
    caption = "Median jobs a second; longer is better. Each panel has its own scale."
    return "\n".join([*parts, f'<text x="20" y="{height - 14}">{caption}</text>', "</svg>\n"])
