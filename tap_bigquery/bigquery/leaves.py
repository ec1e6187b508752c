"""A schema as the dotted paths of its leaves, since BigQuery adds fields inside a STRUCT as well as beside it."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tap_bigquery import arrays
from tap_bigquery.bigquery import types


def paths(fields: Iterable[pa.Field]) -> list[str]:
    return [_path(chain) for field in fields for chain in _chains(field)]


def signatures(fields: Iterable[pa.Field], *, typed: bool = True) -> dict[str, str]:
    """For each column, a line for each leaf: its path, a tab, and the types on the way.

    Shards go without types, since a column that no recent shard has is of none.
    """

    def line(chain: tuple[pa.Field, ...]) -> str:
        kinds = (types.bigquery_type(each) + "[]" * pa.types.is_list(each.type) for each in chain if typed)
        return f"{_path(chain)}\t{' '.join(kinds)}"

    return {field.name: "\n".join(map(line, _chains(field))) for field in fields}


def only(fields: Iterable[pa.Field], wanted: Iterable[str]) -> pa.Schema:
    """The leaves that are `wanted`, in that order. As in BigQuery, the case of a name is ignored."""
    by_name = {field.name.casefold(): field for field in fields}
    inside: dict[str, list[str]] = {}
    for name, _, rest in (path.casefold().partition(".") for path in wanted):
        inside.setdefault(name, []).extend(filter(None, [rest]))
    kept = []
    for field, rests in ((by_name[name], inside[name]) for name in inside if name in by_name):
        if not rests:
            kept.append(field)
        elif children := only(arrays.subfields(field), rests):
            kept.append(arrays.with_subfields(field, list(children)))
    return pa.schema(kept)


def outside(fields: Iterable[pa.Field], others: Iterable[str]) -> list[str]:
    """The paths of `fields` that are not among `others`."""
    known = {path.casefold() for path in others}
    return [path for path in paths(fields) if path.casefold() not in known]


def _chains(field: pa.Field) -> Iterator[tuple[pa.Field, ...]]:
    if not (children := arrays.subfields(field)):
        yield (field,)
    for child in children:
        yield from ((field, *chain) for chain in _chains(child))


def _path(chain: tuple[pa.Field, ...]) -> str:
    return ".".join(field.name for field in chain)
