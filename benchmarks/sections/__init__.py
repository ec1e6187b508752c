"""What is compared with what, and against which target. Each section is a function of the bench."""

import contextlib
import importlib
import io

from benchmarks.figures import Section
from benchmarks.sections import footprint, rates, waits


def _standalone(module):
    """A benchmark that needs no replay server."""

    def run(_bench):
        with contextlib.redirect_stderr(io.StringIO()):  # the tests' `Command` prints the log of every run
            return Section(importlib.import_module(f"benchmarks.{module}").report().strip())

    return run


SECTIONS = {
    section.__name__: section
    for section in (
        rates.peers,
        waits.network,
        rates.incremental,
        rates.shapes,
        rates.features,
        footprint.memory,
        footprint.startup,
        waits.unchanged,
        waits.tables,
    )
} | {module: _standalone(module) for module in ("changes", "files", "partitions")}
