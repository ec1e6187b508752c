"""Measures the tap against its baselines, and prints Markdown."""

import argparse
import contextlib
import shlex
import signal
import sys
import time

from benchmarks.bench import CONTENDERS, running_bench
from benchmarks.cases import CASES
from benchmarks.sections import SECTIONS


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all if none")
    parser.add_argument("--write", action="store_true", help="rewrite docs/benchmarks.md and its chart")
    parser.add_argument("--turns", type=int, default=5, metavar="N", help="take the median of N runs")
    profiling = parser.add_argument_group("profiling")
    profiling.add_argument(
        "--serve",
        nargs="+",
        choices=CASES,
        metavar="CASE",
        help=f"print each case's command and serve it until interrupted: {', '.join(CASES)}",
    )
    profiling.add_argument("--rows", type=int, help="rows in each served table")
    profiling.add_argument(
        "--round-trip", type=int, metavar="MS", help="serve over a network with this delay"
    )
    profiling.add_argument("--contender", choices=CONTENDERS, default="tap", help="whose command to print")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"no such section: {', '.join(unknown)}")
    if arguments.write and (arguments.sections or arguments.serve):
        parser.error("--write takes every figure from one whole run, so it goes with no section or case")
    return arguments


def serve(bench, arguments):
    environment = [f"{name}={value}" for name, value in bench.environment.items()]
    for name in arguments.serve:
        case = CASES[name]
        case = case.sized(rows=arguments.rows or case.project.rows).over(
            arguments.round_trip or case.round_trip_ms
        )
        command = ["env", *environment, *bench.command(arguments.contender, case)]
        print(f"# {name}\n{shlex.join(map(str, command))}", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        signal.pause()


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the temporary folder goes
    with running_bench(arguments.turns) as bench:
        if arguments.serve:
            serve(bench, arguments)
            return
        sections = []
        for name in arguments.sections or SECTIONS:
            began = time.monotonic()
            sections.append(SECTIONS[name](bench))
            print(f"{name} took {time.monotonic() - began:.0f} s.", file=sys.stderr)
            print(sections[-1].markdown, end="\n\n", flush=True)
        if arguments.write:
            from benchmarks import page

            page.write(sections, arguments.turns)


if __name__ == "__main__":
    main()
