"""Every sync that is measured, by name. Row counts are chosen so that each takes about a second."""

from dataclasses import dataclass, field, replace

from benchmarks.replay.project import Project

STREAM_CAP = 30


@dataclass(frozen=True)
class Case:
    title: str
    dataset: str
    project: Project
    route: str = "storage"
    """`storage`, `rest` or `export` for FULL_TABLE, `query` for INCREMENTAL, and `difference` for LOG_BASED's second
    run. `unchanged` is INCREMENTAL's second run, which reads no rows. Nor does `discovery`."""
    settings: dict = field(default_factory=dict)
    catalog_tables: int = 1
    """Above one, the catalog is filled up with streams that are not selected."""
    round_trip_ms: int = 0
    has_slow_target: bool = False

    def sized(self, **project):
        return replace(self, project=replace(self.project, **project))

    def over(self, round_trip_ms):
        """Over a network, where each read stream is capped as well. 0 is no network."""
        return replace(self.sized(stream_cap=STREAM_CAP if round_trip_ms else 0), round_trip_ms=round_trip_ms)


_FLAT = Case("12 mixed columns", "flat", Project(3_000_000))
_STREAM = "flat-table_0000"
_PARQUET = {"encoding": {"format": "parquet", "compression": "none"}}
_JSONL = {"encoding": {"format": "jsonl", "compression": "gzip"}}


def _flat(title, rows=1_500_000, route="storage", **settings):
    return replace(_FLAT.sized(rows=rows), title=title, route=route, settings=settings)


CASES = {
    "flat": _FLAT,
    "jsonl": _flat("Batch files, jsonl.gz", 1_500_000, batch_config=_JSONL),
    "parquet": _flat("Batch files, Parquet", 3_000_000, batch_config=_PARQUET),
    "query": _flat("Incremental query", route="query"),
    "difference": _flat("LOG_BASED, every row updated", route="difference", skip_unchanged_tables=False),
    "first-load": _flat("A first INCREMENTAL load into Parquet", 3_000_000, "query", batch_config=_PARQUET),
    "rest": _flat("REST fallback", 120_000, "rest"),
    "export": _flat(
        "Export through a bucket, to jsonl.gz", 500_000, "export", google_storage_bucket="bucket"
    ),
    "small-messages": Case("The 12 columns, 500 rows a message", "small_messages", Project(1_000_000)),
    "ga4": Case("GA4 events", "ga4", Project(90_000)),
    "ga360": Case("GA360 sessions", "ga360", Project(9000)),
    "sparse": Case("700 sparse columns", "sparse", Project(18_000)),
    "deep": Case("Nested eight deep", "deep", Project(200_000)),
    "text": Case("Long text full of escapes", "text", Project(100_000)),
    "prose": Case("Long text in several scripts", "prose", Project(100_000)),
    "documents": Case("JSON documents in a STRING", "documents", Project(200_000)),
    "vectors": Case("Arrays of 256 floats", "vectors", Project(60_000)),
    "bytes": Case("BYTES", "bytes", Project(500_000)),
    "bignumeric": Case("BIGNUMERIC", "bignumeric", Project(800_000)),
    "columns": _flat(
        "A map that drops, renames and aliases",
        stream_maps={_STREAM: {"email": None, "state": "status", "status": None, "__alias__": "orders"}},
    ),
    "flatten": Case(
        "Flatten structs",
        "structs",
        Project(1_000_000),
        settings={"flattening_enabled": True, "flattening_max_depth": 3},
    ),
    "expressions": _flat(
        "A map with expressions",
        120_000,
        stream_maps={_STREAM: {"email": "md5(email) if email else None", "doubled": "quantity * 2"}},
    ),
    "slow-target": replace(_FLAT.over(100), title="RECORD lines behind a slow target", has_slow_target=True),
    "huge-text": Case("Rows of 3 MB of text", "huge_text", Project(40)),
    "huge-sessions": Case("GA360 sessions of 500 to 1,000 hits", "huge_sessions", Project(100)),
    "small": _flat("100 rows", 100),
    "catalog": Case("100 columns a table", "hundred", Project(100), catalog_tables=2000),
    "discovery": Case(
        "Discovery of 1,000 tables at 100 ms a request",
        "flat",
        Project(100, tables=1000, request_ms=100),
        route="discovery",
    ),
    "unchanged": Case(
        "Unchanged tables", "flat", Project(100, tables=1000, request_ms=100), route="unchanged"
    ),
    "tables": Case(
        "100 INCREMENTAL tables of 100 rows at 1 s a job",
        "flat",
        Project(100, tables=100, job_ms=1000),
        route="query",
    ),
}
