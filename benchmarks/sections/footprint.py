"""Memory, and the time that even the smallest sync takes."""

from dataclasses import replace

from benchmarks.cases import CASES
from benchmarks.figures import at_most, megabytes, seconds, section, verdict

_MOST_MEGABYTES = 500


def memory(bench):
    rows = []
    for name, count in (
        ("slow-target", 1_500_000),
        ("jsonl", 1_500_000),
        ("parquet", 1_500_000),
        ("difference", 1_500_000),
        ("export", 600_000),
        ("huge-text", 100),
        ("huge-sessions", 150),
    ):
        case = CASES[name]
        runs = bench.whole(("tap", case.sized(rows=count)), ("tap", case.sized(rows=3 * count)), turns=1)
        few, many = (each["peak_bytes"] for each in runs)
        is_met = max(few.median, many.median) < _MOST_MEGABYTES * 10**6
        peaks = [megabytes(few), megabytes(many), verdict(f"< {_MOST_MEGABYTES} MB", is_met)]
        rows.append([f"{case.title} (`{name}`)", f"{count:,}", *peaks, *at_most(many / few, 1.15)])
    header = ["Case", "Rows", "Peak", "At three times the rows", "Target", "Growth", "Target"]
    note = (
        "The peak resident size of the whole process, in one run. The smaller size is enough to fill the read streams' "
        "windows. The slow target takes 5 MB/s for four seconds, at a round trip of 100 ms."
    )
    return section("Memory", note, header, rows)


def startup(bench):
    small, wide = CASES["small"], CASES["catalog"]
    runs = bench.whole(
        ("tap", small), ("sdk", small), ("tap", wide), ("tap", replace(wide, catalog_tables=1))
    )
    ours, theirs, many, one = (each["wall"] for each in runs)
    among = f"From a catalog of {wide.catalog_tables:,} tables against one, {wide.title} (`catalog`)"
    rows = [
        ["Against the tuned SDK (`small`)", seconds(ours), seconds(theirs), *at_most(ours / theirs, 1)],
        [among, seconds(many), seconds(one), *at_most(many / one, 1.5)],
    ]
    note = "Wall time to sync 100 rows, start-up included."
    return section("Small syncs", note, ["Case", "Tap", "Baseline", "Ratio", "Target"], rows)
