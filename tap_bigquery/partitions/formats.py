"""The file formats that BigQuery both extracts and loads."""

import gzip
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from tap_bigquery.errors import TapError

_GZIP_MAGIC = b"\x1f\x8b"


def _json_row_counts(file: IO[bytes]) -> Iterator[int]:
    is_gzipped = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    file.seek(0)
    # gcsfs's own readline copies a whole block for each line.
    text = gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else io.BufferedReader(file)  # type: ignore[type-var]
    is_counted = False
    while piece := text.readline(io.DEFAULT_BUFFER_SIZE):
        if not (is_counted or piece.isspace()):
            is_counted = True
            yield 1
        is_counted = is_counted and not piece.endswith(b"\n")


def _parquet_row_counts(file: IO[bytes]) -> Iterator[int]:
    import pyarrow.parquet as pq

    yield pq.read_metadata(file).num_rows


def _avro_row_counts(file: IO[bytes]) -> Iterator[int]:
    import fastavro

    return (block.num_records for block in fastavro.block_reader(file))


def _parquet_columns(file: IO[bytes]) -> list[str]:
    import pyarrow.parquet as pq

    from tap_bigquery.partitions import tables

    return [path for path, _ in tables.columns(pq.read_schema(file))]


def _avro_columns(file: IO[bytes]) -> list[str]:
    import fastavro

    return list(_avro_paths(fastavro.block_reader(file).writer_schema, ""))


def _avro_paths(schema: Any, parent: str) -> Iterator[str]:
    if isinstance(schema, list):
        for branch in schema:
            yield from _avro_paths(branch, parent)
    elif isinstance(schema, dict):
        yield from _avro_paths(schema.get("items"), parent)
        for field in schema.get("fields", ()):
            yield parent + field["name"]
            yield from _avro_paths(field["type"], f"{parent}{field['name']}.")


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    api_name: str
    compressions: tuple[str, ...]
    row_counts: Callable[[IO[bytes]], Iterator[int]]
    """Of one part of a file after another, so that a reader may stop early."""
    columns: Callable[[IO[bytes]], list[str]] | None = None
    """Their dotted paths, at every depth, if files state them."""
    doubtful_types: frozenset[str] = frozenset()
    """Those that BigQuery is not known to both write in this format and load back."""

    def require_compression(self, compression: str) -> None:
        if compression not in self.compressions:
            raise TapError(
                f"BigQuery cannot write {self.name} with {compression}. "
                f"Set --compression to one of {', '.join(self.compressions)}."
            )

    def extension(self, compression: str) -> str:
        """Parquet and Avro are compressed inside the file."""
        return ".json.gz" if (self, compression) == (JSON, "gzip") else f".{self.name}"


JSON = Format("json", "NEWLINE_DELIMITED_JSON", ("none", "gzip"), _json_row_counts)
PARQUET = Format(
    "parquet",
    "PARQUET",
    ("none", "gzip", "snappy", "zstd"),
    _parquet_row_counts,
    _parquet_columns,
    frozenset({"JSON", "INTERVAL", "RANGE"}),
)
AVRO = Format(
    "avro",
    "AVRO",
    ("none", "deflate", "snappy"),
    _avro_row_counts,
    _avro_columns,
    frozenset({"DATETIME", "INTERVAL", "RANGE"}),
)
FORMATS = {each.name: each for each in (JSON, PARQUET, AVRO)}
COMPRESSIONS = list(dict.fromkeys(name for each in FORMATS.values() for name in each.compressions))


def format_of(path: str) -> Format:
    return FORMATS.get(path.rpartition(".")[2].lower(), JSON)
