"""Compares a loaded table with its source. Google's own client reads the source, so the tap has no say."""

import datetime as dt
import json
import math
from decimal import Decimal

from dateutil.relativedelta import relativedelta
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from tap_bigquery.commands.emulators import PROJECT

_INTERVALS = {"P1D": relativedelta(days=1)}


def _source(dataset, table):
    """The schema and the rows of a table or a view."""
    options = {"api_endpoint": dataset.emulators.api}
    with bigquery.Client(PROJECT, AnonymousCredentials(), client_options=options) as client:
        found = client.get_table(f"{PROJECT}.{dataset.name}.{table}")
        is_view = found.table_type == "VIEW"
        result = client.query_and_wait(f"SELECT * FROM `{found}`") if is_view else client.list_rows(found)
        return result.schema, [_without_non_finite(dict(row)) for row in result]


def live_rows(database, schema, table):
    return [row for row in database.rows(schema, table) if not row["_sdc_deleted_at"]]


def assert_same_rows(database, dataset, table, sources):
    """With no key to go by: each row of the `sources` is live in `table` just as many times."""
    schemas, parts = zip(*(_source(dataset, source) for source in sources), strict=True)
    expected = [row for part in parts for row in part]
    loaded = [
        _as_row({name: value for name, value in row.items() if not name.startswith("_sdc_")}, schemas[0])
        for row in live_rows(database, dataset.name, table)
    ]

    assert len(loaded) == len(expected) > 0, table
    for row in expected:
        assert row in loaded, table
        loaded.remove(row)


def assert_loaded(database, dataset, table):
    schema, source_rows = _source(dataset, table)
    source = {row["id"]: row for row in source_rows}
    rows = database.rows(dataset.name, table)
    loaded = {row["id"]: _as_row(row, schema) for row in rows}

    assert len(rows) == len(source) > 0
    for key, row in source.items():
        assert loaded.get(key) == row


def _without_non_finite(value):
    """JSON has no infinity and no NaN, so the tap sends null."""
    if isinstance(value, dict):
        return {name: _without_non_finite(child) for name, child in value.items()}
    if isinstance(value, list):
        return [_without_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_row(loaded, fields):
    assert loaded.keys() == {field.name for field in fields}
    return {
        field.name: [_as_value(item, field) for item in loaded[field.name]]
        if field.mode == "REPEATED"
        else _as_value(loaded[field.name], field)
        for field in fields
    }


def _as_value(loaded, field):
    """The Python value that Google's client would give for it."""
    if loaded is None:
        return None
    match field.field_type:
        case "RECORD":
            return _as_row(loaded, field.fields)
        case "RANGE":
            return {end: day and dt.date.fromisoformat(day) for end, day in loaded.items()}
        case "TIMESTAMP":
            # The target makes a column without a zone, which holds UTC.
            moment = dt.datetime.fromisoformat(loaded)
            return moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)
    return _PARSERS.get(field.field_type, lambda same: same)(loaded)


_PARSERS = {
    "FLOAT": float,
    "NUMERIC": Decimal,
    "BIGNUMERIC": Decimal,
    "BYTES": bytes.fromhex,
    "DATETIME": dt.datetime.fromisoformat,
    "DATE": dt.date.fromisoformat,
    "TIME": dt.time.fromisoformat,
    "JSON": json.loads,
    "INTERVAL": _INTERVALS.__getitem__,
}
