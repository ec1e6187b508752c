"""The partitioned table: finding it, and what it takes to make another like it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from google.cloud import bigquery

from tap_bigquery import arrays
from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.errors import TapError

_KEPT_PROPERTIES = (
    "tableReference",
    "schema",
    "clustering",
    "description",
    "defaultCollation",
    "resourceTags",
)


def reference(project: str, dataset: str, table: str) -> bigquery.TableReference:
    # These would change the meaning of a URL, or name a decorator or a wildcard table.
    for option, name in (("--dataset", dataset), ("--table", table)):
        if not re.fullmatch(r"[^/?#%\\$@*.:\x00-\x1f]+", name):
            raise TapError(
                f"{option} has '{name[:80]}', but takes a bare name, with no project, path or $ decorator."
            )
    return bigquery.DatasetReference(project, dataset).table(table)


def partition_of(table: bigquery.TableReference, partition: str) -> bigquery.TableReference:
    return bigquery.DatasetReference(table.project, table.dataset_id).table(f"{table.table_id}${partition}")


def short_name(table: bigquery.TableReference) -> str:
    return f"{table.dataset_id}.{table.table_id}"


def find(google: Google, table: bigquery.TableReference) -> bigquery.Table | None:
    try:
        with failures.explained():
            return google.client.get_table(table, retry=google.retry)
    except failures.MissingError:
        return None


def origin(exported: dict[str, Any]) -> bigquery.TableReference:
    return bigquery.TableReference.from_api_repr(exported["tableReference"])


def like(exported: dict[str, Any], table: bigquery.TableReference) -> bigquery.Table:
    """`exported` may also be all that `bq show` prints."""
    resource = exported | {"tableReference": table.to_api_repr(), "type": "TABLE"}
    return bigquery.Table.from_api_repr(definition(bigquery.Table.from_api_repr(resource)))


def create(google: Google, table: bigquery.Table) -> bigquery.Table:
    with failures.explained():
        return google.client.create_table(table, exists_ok=True, retry=google.retry)


def partition_unit(table: bigquery.Table) -> str:
    relation, name = Relation.from_table(table), short_name(table.reference)
    if not relation.is_stored:
        raise TapError(f"{name} is {relation.why_not_direct}. Name a table that is partitioned by time.")
    if not (relation.partitioning and relation.partitioning.unit):
        state = "is partitioned by integer range" if relation.partitioning else "is not partitioned"
        raise TapError(f"{name} {state}. Name a table that is partitioned by hour, day, month or year.")
    return relation.partitioning.unit


def definition(table: bigquery.Table) -> dict[str, Any]:
    """Without expirations, which would drop restored rows, and foreign keys, which need other tables."""
    resource, relation = table.to_api_repr(), Relation.from_table(table)
    kept = {name: resource[name] for name in _KEPT_PROPERTIES if resource.get(name)}
    column = resource["timePartitioning"].get("field")
    kept["timePartitioning"] = {"type": partition_unit(table), **({"field": column} if column else {})}
    if relation.requires_partition_filter:
        kept["requirePartitionFilter"] = True
    if relation.primary_keys:
        kept["tableConstraints"] = {"primaryKey": {"columns": list(relation.primary_keys)}}
    if key := resource.get("encryptionConfiguration", {}).get("kmsKeyName"):
        # BigQuery reports the key's version, but takes only the key.
        kept["encryptionConfiguration"] = {"kmsKeyName": key.partition("/cryptoKeyVersions/")[0]}
    return kept


def schema_fields(resource: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Of a table's REST resource, at every depth, with their dotted paths."""

    def walk(holder: dict[str, Any], parent: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for field in holder.get("fields", ()):
            yield parent + field["name"], field
            yield from walk(field, f"{parent}{field['name']}.")

    return walk(resource.get("schema", {}), "")


def columns(fields: Iterable[pa.Field], parent: str = "") -> Iterator[tuple[str, pa.Field]]:
    """At every depth, with their dotted paths."""
    for field in fields:
        yield parent + field.name, field
        yield from columns(arrays.subfields(field), f"{parent}{field.name}.")
