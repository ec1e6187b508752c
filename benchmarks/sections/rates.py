"""Work done per CPU-second."""

from benchmarks.cases import CASES
from benchmarks.figures import at_least, at_most, megabytes, section, times, whole_number

_RATE = "rows_per_cpu_second"
_HEADER = ["Tap, rows per CPU-second", "Baseline", "Ratio", "Target"]


def _compare(bench, comparisons, turns=None):
    """Each comparison is a title, two entries and a target. Gives the table's rows, the bars and the runs."""
    entries = [entry for _, *pair, _ in comparisons for entry in pair]
    distinct = [entry for index, entry in enumerate(entries) if entry not in entries[:index]]
    measured = bench.net(*distinct, turns=turns)
    runs = [measured[distinct.index(entry)] for entry in entries]
    pairs = list(zip(runs[::2], runs[1::2], strict=True))
    rows, bars = [], []
    for (title, *_, target), (ours, theirs) in zip(comparisons, pairs, strict=True):
        ratio = ours[_RATE] / theirs[_RATE]
        rows.append([title, whole_number(ours[_RATE]), whole_number(theirs[_RATE]), *at_least(ratio, target)])
        bars.append((title, ratio, target))
    return rows, bars, pairs


def _entry(contender, name, rows=None):
    """A baseline that is much slower gets fewer rows."""
    return contender, CASES[name].sized(rows=rows) if rows else CASES[name]


def _tap(name):
    return _entry("tap", name)


def peers(bench):
    flat = _tap("flat")
    rows, bars, pairs = _compare(
        bench,
        [
            ("RECORD lines, against the polars script", flat, _entry("polars", "flat"), 1.5),
            ("Parquet, against dlt", _tap("parquet"), _entry("dlt", "parquet", 1_500_000), 2),
            ("jsonl.gz, against dlt", _tap("jsonl"), _entry("dlt", "jsonl", 40_000), 25),
            ("RECORD lines, against the tuned SDK", flat, _entry("sdk", "flat", 50_000), 70),
            ("RECORD lines, against the default SDK", flat, _entry("sdk-default", "flat", 20_000), 70),
        ],
    )
    ours, theirs = (runs["written"] / runs["rows"] for runs in pairs[1])
    note = (
        "A full table of 12 mixed columns with some NULLs, through Storage Read (`flat`, `parquet`, `jsonl`). "
        "The tap's Parquet files are {} the size of dlt's (target: {})."
    ).format(*at_most(ours / theirs, 1.1))
    return section("Against the peers", note, ["Output", *_HEADER], rows, bars)


def incremental(bench):
    query = _tap("query")
    rows, bars, _ = _compare(
        bench,
        [
            ("INCREMENTAL, against the tuned SDK's INCREMENTAL", query, _entry("sdk", "query", 40_000), None),
            ("LOG_BASED, against the tap's INCREMENTAL", _tap("difference"), query, 0.8),
        ],
    )
    note = (
        "The 12 columns as RECORD lines, from a job's result. INCREMENTAL is a sorted first load (`query`). "
        "LOG_BASED is a later run in which every row is an update (`difference`)."
    )
    return section("Replication", note, ["Method", *_HEADER], rows, bars)


def shapes(bench):
    rows, bars = [], []
    for name in ("sparse", "deep", "ga4", "ga360", "text", "prose", "documents", "vectors", "small-messages"):
        ours, theirs = bench.net(_tap(name), _entry("polars", name))
        rates = [runs["bytes_per_cpu_second"] for runs in (ours, theirs)]
        ratio, title = rates[0] / rates[1], CASES[name].title
        by_rows = times(ours[_RATE] / theirs[_RATE])
        rows.append([f"{title} (`{name}`)", *map(megabytes, rates), *at_least(ratio, 1), by_rows])
        bars.append((f"{title}: bytes, against the polars script", ratio, 1))
    header = ["Shape", "Tap, bytes per CPU-second", "polars script", "Ratio", "Target", "Ratio of rows"]
    note = "Full tables through Storage Read, as RECORD lines. The tap writes more bytes for the same row."
    return section("Shapes", note, header, rows, bars)


def features(bench):
    comparisons = [
        (f"{CASES[name].title} (`{name}`)", _tap(name), _entry("sdk", same or name, rows), None)
        for name, same, rows in (
            ("bytes", None, 45_000),
            ("bignumeric", None, 30_000),
            ("rest", None, 10_000),
            ("export", "jsonl", 15_000),
            ("columns", None, 25_000),
            ("flatten", None, 10_000),
            ("expressions", None, 15_000),
        )
    ]
    rows, _, _ = _compare(bench, comparisons, turns=1)
    note = (
        "One turn, against the tuned SDK with the same settings, since the polars script can do none of these. "
        "For the export, the SDK writes jsonl.gz from Storage Read."
    )
    return section("Other types, routes and maps", note, ["Case", *_HEADER], rows)
