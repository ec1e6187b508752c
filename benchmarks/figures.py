"""A measured figure, its target, and the Markdown that shows them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Figure:
    """One sample for each turn."""

    samples: Sequence[float]

    @property
    def median(self):
        return statistics.median(self.samples)

    def __truediv__(self, other):
        """Turn by turn, so that a slow spell of the machine cancels out."""
        divisors = other.samples if isinstance(other, Figure) else [other] * len(self.samples)
        return Figure([ours / theirs for ours, theirs in zip(self.samples, divisors, strict=True)])

    def text(self, pattern, unit=""):
        median, least, most = map(pattern.format, (self.median, min(self.samples), max(self.samples)))
        return f"{median}{unit} ({least}\N{EN DASH}{most})" if len(self.samples) > 1 else f"{median}{unit}"


@dataclass(frozen=True)
class Section:
    markdown: str
    bars: list = field(default_factory=list)
    """For the chart: a title, the ratio to a baseline, and its target."""


def section(title, note, header, rows, bars=()):
    table = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in table)
    return Section(f"## {title}\n\n{note}\n\n{lines}", list(bars))


def verdict(target, is_met):
    return target if is_met else f"{target}, **missed**"


def times(ratio):
    return ratio.text("{:.2f}" if ratio.median < 10 else "{:.1f}", "x")


def at_least(ratio, target):
    return [times(ratio), verdict(f"≥ {target}x", ratio.median >= target) if target else "none"]


def at_most(ratio, target):
    return [times(ratio), verdict(f"≤ {target}x", ratio.median <= target)]


def whole_number(figure):
    return f"{figure.median:,.0f}"


def seconds(figure):
    return figure.text("{:.2f}", " s")


def megabytes(figure):
    return f"{figure.median / 10**6:,.0f} MB"
