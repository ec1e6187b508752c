"""Streams of one relation: a table, a view or a custom query."""

import abc
import functools

import pyarrow as pa
from typing_extensions import override

from tap_bigquery.bigquery import user_sql
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.errors import TapError
from tap_bigquery.reads.strategy import Part, Situation, Strategy
from tap_bigquery.sdk.catalog import FULL_TABLE
from tap_bigquery.streams.base import BigQueryStream


class RelationStream(BigQueryStream):
    @abc.abstractmethod
    def describe(self) -> Relation: ...

    @functools.cached_property
    def relation(self) -> Relation:
        return self.describe()

    @override
    def live_fields(self) -> pa.Schema:
        return self.relation.fields

    @override
    def parts(self) -> list[Part]:
        return [Part(self.request_for(self.relation))]

    @override
    def incremental(self, situation: Situation) -> Strategy:
        from tap_bigquery.reads.by_key import ByKey

        request, key = self.request_for(self.relation), self.relation.key(str(self.replication_key))
        return ByKey(situation, request, key, into_files=self.tap.sends_batches)

    @override
    def why_not_activated(self) -> str | None:
        expires = self.replication_method == FULL_TABLE and self.relation.partitions_expire
        return "its partitions expire" if expires else None


class TableStream(RelationStream):
    @override
    def describe(self) -> Relation:
        return self.bigquery.reflect(*self.dataset_and_table)

    @override
    def source(self) -> object:
        return self.settings.project_id, self.dataset_and_table


class QueryStream(RelationStream):
    @override
    def describe(self) -> Relation:
        from tap_bigquery.bigquery.custom_query import describe_query

        return describe_query(self.reader, self._sql)

    @override
    def source(self) -> object:
        return user_sql.essence(self._sql)

    @property
    def _sql(self) -> str:
        for query in self.settings.queries:
            if query["name"] == self.name:
                return query["sql"]
        raise TapError("The queries setting no longer has this name. Add it back, or run discovery again.")
