"""Streams of one relation: a table, a view or a custom query."""

import abc
import functools
from typing import TYPE_CHECKING

import pyarrow as pa
from typing_extensions import override

from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.errors import TapError
from tap_bigquery.reads.extractor import Request
from tap_bigquery.reads.whole import WholeRead
from tap_bigquery.sdk.columnar_stream import Events
from tap_bigquery.streams.base import BigQueryStream, Intent

if TYPE_CHECKING:
    from tap_bigquery.reads.incremental import IncrementalRead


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
    def read(self, fields: pa.Schema) -> Events:
        if self.replication_key:
            return self._incremental(self.replication_key).events()
        return WholeRead(self.extractor, self.relation, fields, self.shape.key_properties).events()

    @override
    def intent(self) -> Intent:
        if not self.replication_key:
            return Intent([Request(self.relation, self.shape.fields)])
        from tap_bigquery.bigquery import probes

        read = self._incremental(self.replication_key)
        saved, policy = read.saved, read.policy
        probe = probes.probe(self.relation, read.key, policy.question(saved))
        request = read.request(policy.plain_start(saved.value), read.key.type.greatest)
        return Intent([request], probe, None if saved.value is None else read.key.type.to_json(saved.value))

    def _incremental(self, key: str) -> "IncrementalRead":
        from tap_bigquery.reads.incremental import IncrementalRead

        return IncrementalRead(
            self.extractor,
            self.relation,
            self.shape.fields,
            self.relation.key(key),
            self.shape.key_properties,
            self.saved_state,
            self.logger,
        )


class TableStream(RelationStream):
    @override
    def describe(self) -> Relation:
        return self.bigquery.reflect(*self.dataset_and_table)


class QueryStream(RelationStream):
    @override
    def describe(self) -> Relation:
        from tap_bigquery.bigquery.custom_query import describe_query

        for query in self.settings.queries:
            if query["name"] == self.name:
                return describe_query(self.reader, query["sql"])
        raise TapError("The queries setting no longer has this name. Add it back, or run discovery again.")
