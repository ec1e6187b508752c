"""What the three kinds of BigQuery stream share."""

import abc
import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from singer_sdk.sql import SQLStream
from typing_extensions import override

from tap_bigquery.bigquery import failures
from tap_bigquery.connector import BigQueryConnector
from tap_bigquery.errors import TapError
from tap_bigquery.reads.extractor import Extractor, Request, Route
from tap_bigquery.sdk.catalog import Entry
from tap_bigquery.sdk.columnar_stream import ColumnarStream, Events
from tap_bigquery.sdk.columnar_tap import ColumnarTap
from tap_bigquery.units import spell_bytes

if TYPE_CHECKING:
    from tap_bigquery.bigquery.sql import Statement


@dataclass(frozen=True, slots=True)
class Intent:
    """What a sync would ask of BigQuery, as far as that is known without running a job."""

    requests: list[Request]
    probe: "Statement | None" = None
    bookmark: Any = None


class BigQueryStream(ColumnarStream, SQLStream):
    adds_columns = False
    """Whether rows need more than BigQuery gives them."""

    def __init__(self, tap: ColumnarTap, entry: Entry, connector: BigQueryConnector) -> None:
        super().__init__(tap, entry, catalog_entry=entry.raw, connector=connector)
        self.bigquery, self.settings = connector, connector.settings
        self.reader = connector.reader(self.name)

    @abc.abstractmethod
    def intent(self) -> Intent: ...

    @property
    def dataset_and_table(self) -> tuple[str, str]:
        """A stream's id cannot be split, since a table's name may hold dashes."""
        dataset, table = self.entry.root.get("schema-name"), self.entry.raw.get("table_name")
        if not (dataset and table):
            raise TapError(
                "Its catalog entry lacks table_name or schema-name. Make a new catalog with --discover."
            )
        return dataset, table

    @functools.cached_property
    def extractor(self) -> Extractor:
        folder, batches = self.settings.export_folder, self.tap.batch_options
        if not (folder and batches):
            return Extractor(self.reader, Route.QUERY)
        from tap_bigquery.bigquery.export import can_be_final

        untouched = all(projection.keeps_rows_whole for projection in self.shape.projections)
        if (
            batches.format == "parquet"
            and batches.in_gcs
            and not (batches.rows_per_file or self.adds_columns or self.decimals_as_text)
            and untouched
            and len(self.shape.projections) == 1  # a target deletes the files that it has loaded
            and not re.search(r"[*?#\[\]]|//", f"{batches.folder[1]}/{batches.prefix}")  # not text in a URI
            and can_be_final(self.shape.fields)
        ):
            compression = "GZIP" if batches.compression == "gzip" else "SNAPPY"
            return Extractor(
                self.reader, Route.FINAL_EXPORT, f"{batches.folder[1]}/{batches.prefix}", compression
            )
        return Extractor(self.reader, Route.EXPORT, f"{folder}/")

    @override
    def build_query(self, *, context: Any = None) -> Any:
        return self.extractor.build_query(self.intent().requests[0])

    @override
    def sample(self, fields: pa.Schema, rows: int) -> Events:
        """LIMIT does not cut a query's bill, so rows come only from `tabledata.list`, which is free."""
        for request in self.intent().requests[-1:]:
            relation = request.relation
            if relation.why_not_direct or request.key or self.extractor.exports:
                self.extractor.scanned_bytes(request)
            if relation.is_stored:
                try:
                    yield from self.complete(
                        self.reader.list_rows(relation, request.fields, rows), request, fields
                    )
                except (failures.DeniedError, failures.RefusedError):
                    self.extractor.scanned_bytes(request)  # row policies allow only queries

    def complete(self, events: Events, request: Request, fields: pa.Schema) -> Events:  # noqa: ARG002
        """Make whole rows of what `request` gave."""
        return events

    @override
    def summary(self) -> str:
        read = (
            f", about {spell_bytes(self.reader.read_bytes)} read directly" if self.reader.read_bytes else ""
        )
        return f"{super().summary()}, {spell_bytes(self.reader.query_bytes)} billed for queries{read}"
