"""The file formats that BigQuery both extracts and loads."""

import gzip
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from tap_bigquery.errors import TapError

_GZIP_MAGIC = b"\x1f\x8b"


def _json_has_rows(file: IO[bytes]) -> bool:
    is_gzipped = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    file.seek(0)
    text = gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else file
    return any(chunk.strip() for chunk in iter(lambda: text.read(io.DEFAULT_BUFFER_SIZE), b""))


def _parquet_has_rows(file: IO[bytes]) -> bool:
    import pyarrow.parquet as pq

    return pq.read_metadata(file).num_rows > 0


def _avro_has_rows(file: IO[bytes]) -> bool:
    import fastavro

    return any(block.num_records for block in fastavro.block_reader(file))


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    api_name: str
    compressions: tuple[str, ...]
    has_rows: Callable[[IO[bytes]], bool]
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


JSON = Format("json", "NEWLINE_DELIMITED_JSON", ("none", "gzip"), _json_has_rows)
PARQUET = Format(
    "parquet",
    "PARQUET",
    ("none", "gzip", "snappy", "zstd"),
    _parquet_has_rows,
    frozenset({"JSON", "INTERVAL", "RANGE"}),
)
AVRO = Format(
    "avro",
    "AVRO",
    ("none", "deflate", "snappy"),
    _avro_has_rows,
    frozenset({"DATETIME", "INTERVAL", "RANGE"}),
)
FORMATS = {each.name: each for each in (JSON, PARQUET, AVRO)}
COMPRESSIONS = list(dict.fromkeys(name for each in FORMATS.values() for name in each.compressions))


def format_of(path: str) -> Format:
    return FORMATS.get(path.rpartition(".")[2].lower(), JSON)
