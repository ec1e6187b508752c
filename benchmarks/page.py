"""Writes docs/benchmarks.md and its chart."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.bench import ROOT

_PACKAGES = ("singer-sdk", "google-cloud-bigquery", "grpcio", "pyarrow", "polars", "dlt")
_TEMPLATE = Path(__file__).with_name("page.md")


def write(sections, turns, folder=ROOT / "docs"):
    versions = [f"{package} {metadata.version(package)}" for package in _PACKAGES]
    page = _TEMPLATE.read_text().format(
        hardware=_hardware(),
        software=", ".join([platform.system(), f"Python {platform.python_version()}", *versions]),
        sections="\n\n".join(section.markdown for section in sections),
        turns=turns,
    )
    (folder / "benchmarks.md").write_text(page)
    _draw([bar for section in sections for bar in section.bars], folder / "benchmarks.svg")


def _hardware():
    described = Path("/proc/cpuinfo")
    model = described.exists() and re.search(r"model name\s*: (.+)", described.read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB of memory"
    )


def _draw(bars, path):
    titles, ratios, targets = zip(*bars, strict=True)
    medians = [ratio.median for ratio in ratios]
    figure = Figure(figsize=(10, 1.2 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.barh(titles, [median - 1 for median in medians], left=1, color="#7fb0dd")
    ranges = zip(*((min(ratio.samples), max(ratio.samples)) for ratio in ratios), strict=True)
    axes.hlines(range(len(bars)), *ranges, color="#24557f", label="Range of the turns")
    marks = [(target, row) for row, target in enumerate(targets) if target]
    axes.scatter(*zip(*marks, strict=True), marker="|", s=220, color="black", label="Target", zorder=3)
    axes.secondary_yaxis("right").set_ticks(range(len(bars)), [f"{median:.3g}x" for median in medians])
    axes.set(
        xlim=(0.5, None), ylim=(len(bars) - 0.5, -0.5), xlabel="Per CPU-second, as a multiple of the baseline"
    )
    figure.legend(loc="outside lower left", ncols=2)
    # Without these, the file would change even when no figure does.
    with mpl.rc_context({"svg.hashsalt": "benchmarks", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
