"""Wall time, where the tap waits for a network or for Google."""

from dataclasses import replace

from benchmarks.cases import CASES, STREAM_CAP
from benchmarks.figures import Figure, at_least, seconds, section, times, verdict, whole_number

_ROUND_TRIPS = (1, 30, 100)
_RATE = "rows_per_second"


def _rates_over_networks(bench, *entries):
    """For each entry, its rate at each round trip."""
    runs = iter(
        bench.net(*((contender, case.over(ms)) for contender, case, trips in entries for ms in trips))
    )
    return [{ms: next(runs)[_RATE] for ms in trips} for _, _, trips in entries]


def network(bench):
    flat, parquet = CASES["flat"].sized(rows=3_500_000), CASES["parquet"].sized(rows=4_500_000)
    ours = (0, *_ROUND_TRIPS)
    records, polars, files, first_load, dlt = _rates_over_networks(
        bench,
        ("tap", flat, ours),
        ("polars", replace(flat.sized(rows=1_500_000), settings={"streams": 8}), _ROUND_TRIPS),
        ("tap", parquet, ours),
        ("tap", CASES["first-load"].sized(rows=parquet.project.rows), _ROUND_TRIPS),
        ("dlt", parquet.sized(rows=1_000_000), _ROUND_TRIPS),
    )
    rows = []
    for title, tap, peer, limit in (
        ("RECORD lines, against the polars script", records, polars, records[0]),
        ("Parquet, against dlt", files, dlt, files[0]),
        ("A first INCREMENTAL load into Parquet, against dlt", first_load, dlt, files[0]),
    ):
        for ms in _ROUND_TRIPS:
            ratio, share = tap[ms] / peer[ms], tap[ms] / limit
            is_met = ratio.median >= 2 or share.median >= 0.9
            rates = map(whole_number, (tap[ms], peer[ms]))
            rows.append(
                [title, f"{ms} ms", *rates, times(ratio), times(share), verdict("≥ 2x or ≥ 0.9x", is_met)]
            )
    header = ["Output", "Round trip", "Tap, rows a second", "Peer", "Ratio", "Of the tap's limit", "Target"]
    note = (
        f"The 12 columns, with each read stream capped at {STREAM_CAP} MB/s. The tap's limit is its rate "
        f"on a full table with no delay and no cap: {whole_number(records[0])} rows a second as RECORD lines, and "
        f"{whole_number(files[0])} as Parquet. The target is twice the peer's rate, or nine tenths of that limit."
    )
    return section("Over a network", note, header, rows)


def unchanged(bench):
    case = CASES["unchanged"]
    (tap,) = bench.whole(("tap", case))
    jobs, rate, wall = max(tap["jobs"].samples), max(tap["peak_request_rate"].samples), tap["wall"]
    rows = [
        ["Wall time, start-up included", seconds(wall), verdict("≤ 15 s", wall.median <= 15)],
        ["Jobs", f"{jobs}", verdict("0", not jobs)],
        [
            "`tables.get` requests in the busiest second",
            f"{rate}",
            verdict("≤ 100, Google's quota", rate <= 100),
        ],
    ]
    note = (
        f"A second INCREMENTAL run of {case.project.tables:,} tables that have not changed, at "
        f"{case.project.request_ms} ms a request (`unchanged`)."
    )
    return section(case.title, note, ["Measure", "Tap", "Target"], rows)


def _one_by_one(bench, contender, case, subset):
    """Scaled up from a few tables."""
    runs = bench.whole((contender, case.sized(tables=1)), (contender, case.sized(tables=subset)), turns=1)
    one, several = (each["wall"].median for each in runs)
    return Figure([one + (several - one) / (subset - 1) * (case.project.tables - 1)])


def tables(bench):
    rows, rates = [], []
    for name, contender, baseline, subset, target in (
        ("discovery", "serial", "the tap, one table at a time", 20, 8),
        ("tables", "sdk", "the tuned SDK", 3, None),
    ):
        case = CASES[name]
        (tap,) = bench.whole(("tap", case), turns=1)
        theirs = _one_by_one(bench, contender, case, subset)
        title = f"{case.title} (`{name}`), against {baseline}"
        rows.append([title, seconds(tap["wall"]), seconds(theirs), *at_least(theirs / tap["wall"], target)])
        rates += tap["peak_request_rate"].samples
    note = (
        "Wall time of one run, start-up included. The baselines are scaled up from a few tables. The busiest "
        f"second had {max(rates)} `tables.get` requests; {verdict('the quota is 100', max(rates) <= 100)}."
    )
    return section("Many tables", note, ["Case", "Tap", "Baseline", "Ratio", "Target"], rows)
