"""EXPORT DATA to Cloud Storage as Parquet, and reading the files back."""

import contextlib
import logging
import re
import tempfile
import uuid
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tap_bigquery import arrays, signals
from tap_bigquery.bigquery import parquet, retries
from tap_bigquery.bigquery.completeness import Batches, counted, require
from tap_bigquery.bigquery.conform import conform
from tap_bigquery.bigquery.reader import Reader, Result, statistics
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.statement import Statement, string_literal
from tap_bigquery.bigquery.types import bigquery_type
from tap_bigquery.concurrency import read_ahead, thread_pool
from tap_bigquery.errors import TapError, trying_to
from tap_bigquery.events import FinishedFiles

logger = logging.getLogger(__name__)

# The types that a Parquet export refuses or blurs. `conform` restores them.
REWRITES = {
    "JSON": "IF({0} IS NULL, NULL, TO_JSON_STRING({0}))",
    "GEOGRAPHY": "ST_ASTEXT({0})",
    "INTERVAL": (
        "IF({0} IS NULL, NULL, STRUCT("
        "EXTRACT(YEAR FROM {0}) * 12 + EXTRACT(MONTH FROM {0}) AS months, EXTRACT(DAY FROM {0}) AS days, "
        "EXTRACT(HOUR FROM {0}) * 3600 + EXTRACT(MINUTE FROM {0}) * 60 + EXTRACT(SECOND FROM {0}) AS seconds, "
        "MOD(EXTRACT(MICROSECOND FROM {0}), 1000000) AS microseconds))"
    ),
    "BIGNUMERIC": "CAST({0} AS STRING)",
    "RANGE": "IF({0} IS NULL, NULL, STRUCT(RANGE_START({0}) AS `start`, RANGE_END({0}) AS `end`))",
}
# For files that go to the target untouched. An export does not mark a TIMESTAMP as UTC, so that is text.
FINAL_REWRITES = REWRITES | {
    "TIMESTAMP": "FORMAT_TIMESTAMP('%E4Y-%m-%dT%H:%M:%E6S+00:00', {0}, 'UTC')",
    "BYTES": "TO_HEX({0})",
    "ARRAY": "IFNULL({0}, [])",
    "FLOAT64": "IF(IS_INF({0}) OR IS_NAN({0}), NULL, {0})",
}
_FOOTERS_AT_ONCE = 8
_IF_FILES_ARE_GONE = "Check that no lifecycle rule or other job removes the exported files, and run again."


def can_be_final(fields: Iterable[pa.Field], *, nested: bool = False) -> bool:
    """Whether `FINAL_REWRITES` spell every value as the tap's own Parquet files would allow."""
    for field in fields:
        name, repeated = bigquery_type(field), pa.types.is_list(field.type)
        if (
            name in ("INTERVAL", "BIGNUMERIC", "RANGE")
            or (name == "FLOAT64" and repeated)  # an array cannot hold the null that stands for NaN
            or (name in ("DATE", "DATETIME", "TIME") and (nested or repeated))
            or not can_be_final(arrays.subfields(field), nested=True)
        ):
            return False
    return True


def export_statement(select: Statement, pattern: str, compression: str = "SNAPPY") -> Statement:
    uri = string_literal(f"gs://{pattern}")
    return select.prefixed(
        f"EXPORT DATA OPTIONS (uri = {uri}, format = 'PARQUET', compression = '{compression}') AS"
    )


@dataclass(frozen=True, slots=True)
class _Exported:
    paths: list[str]
    rows: int | None


class Export:
    """One export, to a folder that nothing else uses."""

    def __init__(self, reader: Reader, parent: str) -> None:
        self._reader, self._filesystem = reader, reader.google.filesystem
        self._folder = f"{parent}tap-bigquery-{uuid.uuid4().hex}"
        self._kept: set[str] = set()

    @contextlib.contextmanager
    def downloaded(self, select: Statement, relation: Relation, fields: pa.Schema) -> Iterator[Result]:
        with (
            self._cleaned_up(),
            tempfile.TemporaryDirectory(prefix="tap-bigquery-", ignore_cleanup_errors=True) as staging,
        ):
            exported = self._run(select, relation, "SNAPPY")
            batches = arrays.rebatch(self._read(exported.paths, Path(staging), fields))
            with contextlib.closing(counted(batches, exported.rows)) as checked:
                yield Result(exported.rows, checked)

    @contextlib.contextmanager
    def left_in_place(self, select: Statement, relation: Relation, compression: str) -> Iterator[Result]:
        with self._cleaned_up():
            exported = self._run(select, relation, compression)

            def files() -> Generator[FinishedFiles]:
                # BigQuery leaves empty files, which not every target takes.
                rows = self._rows_by_file(exported)
                filled = [path for path in exported.paths if rows[path]]
                self._kept.update(filled)
                yield FinishedFiles([f"gs://{path}" for path in filled], sum(rows.values()))

            yield Result(exported.rows, files())

    def _run(self, select: Statement, relation: Relation, compression: str) -> _Exported:
        # Named by job, so that the files of a try that failed half-way are not taken for this one's.
        job = self._reader.run(
            lambda job_id: export_statement(select, f"{self._folder}/{job_id}-*.parquet", compression),
            relation,
        )
        # A script's are on the job of its last statement. The API calls them experimental, so they may be absent.
        reports = (
            statistics(each).get("exportDataStatistics") for each in (job, *self._reader.child_jobs(job))
        )
        report: dict[str, str] = next(filter(None, reports), {})
        files, rows = (int(report[name]) if name in report else None for name in ("fileCount", "rowCount"))
        with self._explained("list"):
            sizes = {path: size for path, size in self._listing().items() if f"/{job.job_id}-" in path}
        exported = _Exported(sorted(path for path, size in sizes.items() if size), rows)
        numbers = [int(number) for path in sizes for number in re.findall(r"-(\d+)\.parquet$", path)]
        has_gap = max(numbers, default=-1) >= len(numbers)
        if rows is None and (has_gap or len(sizes) < (1 if files is None else files)):
            raise TapError(
                f"BigQuery did not count the export's rows, and files are missing. {_IF_FILES_ARE_GONE}"
            )
        # Whether fileCount includes empty files is unknown, so only the rows decide. They are counted before
        # any is sent, since a bookmark would pass over those of a missing file.
        if has_gap or not files == len(sizes) == len(exported.paths):
            self._rows_by_file(exported)
        return exported

    def _rows_by_file(self, exported: _Exported) -> dict[str, int]:
        with self._explained("read"), thread_pool(_FOOTERS_AT_ONCE) as pool:
            rows = dict(zip(exported.paths, pool.map(self._rows_in, exported.paths), strict=True))
        require(exported.rows, sum(rows.values()), _IF_FILES_ARE_GONE)
        return rows

    def _listing(self) -> dict[str, int]:
        try:
            entries = self._filesystem.ls(self._folder, detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"]: entry["size"] for entry in entries if entry["type"] == "file"}

    def _rows_in(self, path: str) -> int:
        with self._filesystem.open(path, "rb", cache_type="none") as file:
            return pq.read_metadata(file).num_rows

    def _read(self, paths: list[str], staging: Path, fields: pa.Schema) -> Batches:
        def downloads() -> Generator[Path]:
            for number, path in enumerate(paths):
                with self._explained("download"):
                    self._filesystem.get_file(path, str(staging / str(number)))
                yield staging / str(number)

        with contextlib.closing(read_ahead([downloads()])) as local_files:
            for local in local_files:
                with self._explained("decode"):
                    for batch in parquet.batches(local):
                        yield conform(batch, fields)
                local.unlink()

    @contextlib.contextmanager
    def _cleaned_up(self) -> Iterator[None]:
        try:
            yield
        finally:
            with signals.deferred(), retries.briefly():
                try:
                    with self._explained("delete"):
                        for path in self._listing().keys() - self._kept:
                            self._filesystem.rm_file(path)
                except TapError as error:
                    logger.warning("%s", error)

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        action = f"{action} the export in gs://{self._folder}/"
        with trying_to(action, "Run again."):
            try:
                yield
            except PermissionError as error:
                if error.errno:
                    raise  # of the local disk
                raise TapError(
                    f"Cannot {action}: {error}. Grant roles/storage.objectUser on the bucket."
                ) from error
            except FileNotFoundError as error:
                raise TapError(f"Cannot {action}: {error} is gone. {_IF_FILES_ARE_GONE}") from error
