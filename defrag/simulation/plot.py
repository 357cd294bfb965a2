"""Draws outcomes as SVG: a row of bar charts for each scheduler, on scales that the rows share."""

from collections.abc import Iterator, Mapping
from html import escape

from defrag.simulation.engine import Outcome
from defrag.simulation.fleet import Scheduler

Outcomes = Mapping[tuple[Scheduler, str], Outcome]
"""They are keyed by scheduler and strategy."""

_PANELS = {
    "gang_wait_median_minutes": "Median gang wait, min",
    "gang_wait_p95_minutes": "p95 gang wait, min",
    "gpu_utilisation_percent": "GPU utilisation, %",
    "evictions": "Evictions",
    "gpu_hours_lost": "GPU-hours lost",
}
_HEADINGS = {Scheduler.SPREAD: "Spreading scheduler", Scheduler.PACK: "Bin-packing scheduler"}
_COLOURS = {"none": "#8c959f", "priority-order": "#e69f00", "defrag": "#0072b2"}
_MARGIN, _LEFT, _TOP, _PANEL, _BAR, _LINE = 16, 120, 72, 176, 110, 24
_BLOCK = _LINE * (len(_COLOURS) + 1) + _MARGIN


def plot(outcomes: Outcomes, caption: str) -> str:
    width, height = _LEFT + _PANEL * len(_PANELS), _TOP + _BLOCK * len(_HEADINGS) - _MARGIN
    return "\n".join(
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" role="img">',
            f"<title>{escape(caption)}</title>",
            f'<rect width="{width}" height="{height}" fill="white"/>',
            _text(_MARGIN, _LINE, caption),
            *_charts(outcomes),
            "</svg>\n",
        )
    )


def _charts(outcomes: Outcomes) -> Iterator[str]:
    for column, title in enumerate(_PANELS.values()):
        yield _text(_LEFT + column * _PANEL, _TOP - _LINE + 4, title, "bold")
    for block, (scheduler, heading) in enumerate(_HEADINGS.items()):
        yield _text(_MARGIN, _TOP + block * _BLOCK + 4, heading, "bold")
        for line, (strategy, colour) in enumerate(_COLOURS.items(), 1):
            y = _TOP + block * _BLOCK + line * _LINE
            yield _text(_MARGIN, y, strategy)
            for column, figure in enumerate(_PANELS):
                x, value = _LEFT + column * _PANEL, getattr(outcomes[scheduler, strategy], figure)
                largest = max(getattr(outcome, figure) or 0 for outcome in outcomes.values())
                length = max(round(_BAR * (value or 0) / (largest or 1)), 1)
                yield f'<rect x="{x}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>'
                yield _text(x + length + 5, y, "-" if value is None else f"{value:g}")


def _text(x: int, y: int, content: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" font-weight="{weight}" fill="#1f2328">{escape(content)}</text>'
