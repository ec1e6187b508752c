"""What the three kinds of BigQuery stream share."""

import abc
import contextvars
import functools
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from singer_sdk.sql import SQLStream
from typing_extensions import override

from tap_bigquery.bigquery import failures, shard_tables, user_sql
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.request import Clock, Request
from tap_bigquery.connector import BigQueryConnector
from tap_bigquery.errors import TapError
from tap_bigquery.events import Events
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.reads.plan import Plan, Route
from tap_bigquery.reads.planner import Planner
from tap_bigquery.reads.runner import Runner
from tap_bigquery.reads.strategy import Part, Situation, Strategy
from tap_bigquery.reads.whole import Whole
from tap_bigquery.replication.state_entry import fingerprint
from tap_bigquery.sdk import stream_options
from tap_bigquery.sdk.catalog import FULL_TABLE, INCREMENTAL, LOG_BASED, Entry
from tap_bigquery.sdk.columnar_stream import ColumnarStream
from tap_bigquery.sdk.host import Host

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tap_bigquery.bigquery.statement import Statement

# Not the SDK's `context`, which an override might not pass on.
_asked: contextvars.ContextVar[Request] = contextvars.ContextVar("request")


class BigQueryStream(ColumnarStream, SQLStream):
    """Joins a catalog entry to the strategy that replicates it, and writes each SELECT that the strategy runs.

    Override `build_query` or `apply_query_filters` to change which rows are read. Probes and comparisons
    go through them too, and such a stream is always read by a query.
    """

    methods = (FULL_TABLE, INCREMENTAL, LOG_BASED)
    adds_columns = False
    """Whether rows need more than BigQuery gives them."""

    def __init__(self, tap: Host, entry: Entry, connector: BigQueryConnector) -> None:
        super().__init__(tap, entry, catalog_entry=entry.raw, connector=connector)
        self.bigquery, self.settings = connector, connector.settings
        self.reader = connector.reader(self.name)
        self._strategy: Strategy | None = None
        self._source_rows: int | None = None

    @abc.abstractmethod
    def parts(self) -> list[Part]:
        """The relations to read."""

    @abc.abstractmethod
    def incremental(self, situation: Situation) -> Strategy: ...

    @abc.abstractmethod
    def source(self) -> object:
        """Where the rows come from. State that was made for another source is not used."""

    @property
    def where_clauses(self) -> list[str]:
        return stream_options.where_clauses(self.config, self.name)

    @property
    def source_fingerprint(self) -> str:
        return user_sql.source_fingerprint(self.source(), self.where_clauses)

    @property
    def is_cut(self) -> bool:
        """Whether `end_date` leaves out part of a whole copy."""
        return False

    def choose_strategy(self) -> Strategy:
        situation = Situation(
            self.runner, self.settings, self.saved_state, self.source_fingerprint, self.logger
        )
        if self.replication_method == INCREMENTAL:
            return self.incremental(situation)
        if self.replication_method == LOG_BASED:
            from tap_bigquery.streams.log_based import log_based

            situation = replace(situation, source=fingerprint(situation.source, self._own_filter()))
            return log_based(self, self.bigquery.jobs, situation, self.parts(), is_cut=self.is_cut)
        return Whole(situation, self.parts())

    def strategy(self) -> Strategy:
        if self._strategy is None:
            self._strategy = self.choose_strategy()
        return self._strategy

    def plan(self) -> Plan:
        return self.strategy().plan()

    @override
    def read(self, fields: pa.Schema) -> Events:
        self._strategy = None  # a program may sync again, from the state that it has by now
        if self.replication_method == INCREMENTAL and not self.shape.key_properties:
            self.logger.warning(
                "No primary key, so a target can only append changed rows. Set one with "
                'stream_options: {"%s": {"primary_keys": ["id"]}}, or use replication-method: LOG_BASED.',
                self.name,
            )
        return self.strategy().events()

    @override
    def read_some(self, fields: pa.Schema, rows: int) -> Events:
        for part in self.strategy().sample_parts():
            yield from part.events(
                self.runner.run([self.runner.planner.sample(replace(part.request, limit=rows))])
            )

    @override
    def sample(self, fields: pa.Schema, rows: int) -> Events:
        """LIMIT does not cut a query's bill, so rows come only from `tabledata.list`, which is free."""
        from tap_bigquery.reads.checks import Checker

        checker = Checker(self.runner.extractor)
        for step in self.plan().steps[-3:]:
            checker.resolve(step)
        for part in self.strategy().sample_parts()[-1:]:
            request = Request(part.relation, part.request.fields, pick=part.request.pick, limit=rows)
            step = self.runner.planner.sample(request)
            try:
                if step.route is Route.REST:
                    yield from part.events(self.runner.run([replace(step, fallbacks=())]))
            except (failures.DeniedError, failures.RefusedError):
                checker.resolve(step.fallbacks[0].steps[0])  # row policies allow only queries

    @override
    def build_query(self, *, context: Any = None) -> "sa.Select[Any]":
        from tap_bigquery.bigquery import sql

        request = self._request_in_hand()
        table = sql.table_of(request)
        return self.apply_query_filters(sql.select_fields(table, request), table, context=context)

    @override
    def apply_query_filters(
        self, query: "sa.Select[Any]", table: "sa.Table", *, context: Any = None
    ) -> "sa.Select[Any]":
        from tap_bigquery.bigquery import sql

        return sql.filtered(query, self._request_in_hand())

    def _request_in_hand(self) -> Request:
        return _asked.get(None) or self.strategy().sample_parts()[-1].request

    def _built(self, request: Request) -> "Statement":
        from tap_bigquery.bigquery.statement import Statement

        token = _asked.set(request)
        try:
            return Statement.of(self.build_query())
        finally:
            _asked.reset(token)

    def _select(self, request: Request) -> "Statement":
        from tap_bigquery.bigquery import sql

        if request.relation.is_copy:
            return sql.plain(request)
        if not request.relation.is_overridden:
            return self._built(request)
        # An override may drop the window or the order.
        inner = self._for_override(request)
        return sql.select_over(self._built(inner), inner.fields, request)

    def _for_override(self, request: Request) -> Request:
        """It may name any selected column."""
        selected = self._within(request.relation, self.shape.selected)
        fields = pa.schema(
            [*selected, *(field for field in request.fields if field.name not in selected.names)]
        )
        return replace(request, fields=fields, rewrites={}, limit=None).with_key()

    def _within(self, relation: Relation, fields: pa.Schema) -> pa.Schema:
        return shard_tables.to_read(fields, relation.fields) if self.adds_columns else fields

    def request_for(self, relation: Relation) -> Request:
        """All of the stream's rows in the relation, under its filter."""
        conditions = tuple(map(user_sql.condition, self.where_clauses))
        is_unstable = any(map(user_sql.is_unstable, conditions))
        relation = replace(relation, conditions=conditions, is_overridden=self._is_overridden)
        fields = self._within(relation, self.shape.fields)
        if self._is_overridden and relation.is_stored:
            text = self._built(self._for_override(Request(relation, fields, as_of=Clock()))).last
            source, marker, rest = text.partition("FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP()")
            is_unstable |= not marker or user_sql.is_unstable(rest) or "CURRENT_" in source
        if relation.is_stored and not (conditions or self._is_overridden):
            self._source_rows = relation.rows
        wanted = {key.casefold() for key in self.shape.key_properties}
        keys = tuple(name for name in fields.names if name.casefold() in wanted)
        return Request(replace(relation, has_unstable_filter=is_unstable), fields, primary_keys=keys)

    @property
    def _is_overridden(self) -> bool:
        hooks = ("build_query", "apply_query_filters")
        return any(
            getattr(getattr(self, name), "__func__", None) is not getattr(BigQueryStream, name)
            for name in hooks
        )

    def _own_filter(self) -> str:
        """What a subclass makes of the SELECT."""
        if not (self._is_overridden and (parts := self.parts())):
            return ""
        return self._built(self._for_override(parts[-1].request)).last.rpartition("AS _tap_row")[2]

    @property
    def dataset_and_table(self) -> tuple[str, str]:
        """A stream's id cannot be split, since a table's name may hold dashes."""
        dataset, table = self.entry.root.get("schema-name"), self.entry.raw.get("table_name")
        if not (dataset and table and isinstance(dataset, str) and isinstance(table, str)):
            raise TapError(
                "Its catalog entry lacks table_name or schema-name. Make a new catalog with --discover."
            )
        return dataset, table

    @functools.cached_property
    def runner(self) -> Runner:
        folder, batches = self.settings.export_folder, self.tap.batch_options
        route, extractor = Route.QUERY, Extractor(self.reader, self._select)
        if folder and batches:
            route, extractor = Route.EXPORT, replace(extractor, export_prefix=f"{folder}/")
            if self._exports_final_files():
                compression = "GZIP" if batches.compression == "gzip" else "SNAPPY"
                prefix = f"{batches.folder[1]}/{batches.prefix}"
                route, extractor = (
                    Route.DIRECT_EXPORT,
                    replace(extractor, export_prefix=prefix, compression=compression),
                )
        return Runner(extractor, Planner(route, can_stage=bool(self.settings.staging_dataset)), self.logger)

    def _exports_final_files(self) -> bool:
        from tap_bigquery.bigquery.export import can_be_final

        batches = self.tap.batch_options
        return bool(
            batches
            and batches.format == "parquet"
            and batches.in_gcs
            and not (batches.rows_per_file or self.adds_columns)
            and self.sends_rows_unchanged
            and not re.search(r"[*?#\[\]]|//", f"{batches.folder[1]}/{batches.prefix}")  # not text in a URI
            and can_be_final(self.shape.fields)
        )

    @override
    def facts(self) -> dict[str, Any]:
        strategy = self._strategy
        return {
            "guarantee": strategy and strategy.guarantee,
            "source_rows": self._source_rows,
            "bytes_billed": self.reader.billed_bytes,
            "routes": [route.value for route in self.runner.routes_taken] if strategy else [],
            **(strategy.changes if strategy and self.replication_method == LOG_BASED else {}),
        }

    @override
    def summary(self) -> str:
        parts = [super().summary(), self.reader.spell_bill()]
        if (strategy := self._strategy) and strategy.guarantee:
            changes = ", ".join(f"{count:,} {kind}" for kind, count in strategy.changes.items())
            routes = " and ".join(self.runner.routes_taken)
            parts += [changes, routes and f"by {routes}", f"guarantee: {strategy.guarantee}"]
        return ", ".join(filter(None, parts))
