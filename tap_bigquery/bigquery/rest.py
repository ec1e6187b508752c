"""Rows over the REST API, turned into Arrow a column at a time."""

import binascii
import decimal
import math
from collections.abc import Callable, Generator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import requests

from tap_bigquery import arrays
from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.conform import conform, decimals_from_text
from tap_bigquery.bigquery.types import arrow_schema, bigquery_type
from tap_bigquery.concurrency import read_ahead
from tap_bigquery.errors import TapError

_PAGE_ROWS = 50_000


class _Cell(msgspec.Struct, gc=False):
    v: "str | _Row | list[_Cell] | None" = None


class _Row(msgspec.Struct, gc=False):
    f: list[_Cell]


class _Schema(msgspec.Struct):
    fields: list[dict[str, Any]] = []


class Page(msgspec.Struct, rename="camel"):
    """One reply of `tabledata.list`, or of `jobs.getQueryResults`, which alone has the last two."""

    rows: list[_Row] = []
    page_token: str | None = None
    total_rows: int | None = None
    job_complete: bool = True
    schema: _Schema | None = None


_decode_page = msgspec.json.Decoder(Page, strict=False).decode


def fetch_page(google: Google, path: str, parameters: dict[str, Any], *, owes_rows: bool = False) -> Page:
    def decode(response: requests.Response) -> Page:
        try:
            page = _decode_page(response.content)
        except msgspec.DecodeError as error:
            raise failures.PartialReplyError("BigQuery's reply is cut short, or is not JSON") from error
        if not page.job_complete:
            raise failures.PartialReplyError("BigQuery says that a finished job is not complete")
        # To follow the token of an empty page could skip rows that a later bookmark then covers.
        if not page.rows and (page.total_rows is None or (owes_rows and page.page_token)):
            raise failures.PartialReplyError("BigQuery sent a page without its rows")
        return page

    return google.get(path, {"formatOptions.useInt64Timestamp": "true", **parameters}, decode)


def pages(google: Google, path: str, parameters: dict[str, Any], limit: int | None = None) -> Generator[Page]:
    token, left = None, math.inf if limit is None else limit
    while True:
        asked = {**parameters, "maxResults": min(left, _PAGE_ROWS), "pageToken": token}
        page = fetch_page(google, path, asked, owes_rows=left > 0)
        yield page
        left -= len(page.rows)
        if not (token := page.page_token) or left <= 0:
            return


def read_pages(
    source: Generator[Page], schema_of: Callable[[Page], pa.Schema], wanted: pa.Schema
) -> Generator[pa.RecordBatch]:
    """A row's cells have positions but no names, so `schema_of` must say what each page holds."""

    def batches() -> Generator[pa.RecordBatch]:
        for page in source:
            sent = schema_of(page)
            if page.rows:
                yield _to_batch(page, sent, wanted)

    return arrays.rebatch(read_ahead([batches()]))


def result_schema(page: Page) -> pa.Schema:
    if page.schema is None:
        raise TapError("BigQuery sent a query's result without its schema. Run again.")
    return arrow_schema(page.schema.fields)


def python_rows(page: Page) -> list[tuple[Any, ...]]:
    """Of a query's result."""
    if not page.rows:
        return []
    batch = _to_batch(page, sent := result_schema(page), sent)
    return list(zip(*(_unpadded(column.to_pylist()) for column in batch.columns), strict=True))


def _unpadded(value: Any) -> Any:
    """Arrow gives each decimal all the places of its type."""
    if isinstance(value, list):
        return [_unpadded(item) for item in value]
    return decimal.Decimal(f"{value:f}".rstrip("0")) if isinstance(value, decimal.Decimal) else value


def _to_batch(page: Page, sent: pa.Schema, wanted: pa.Schema) -> pa.RecordBatch:
    return conform(pa.record_batch(_columns(page.rows, list(sent)), sent.names), wanted)


def _columns(rows: list[_Row], fields: list[pa.Field]) -> list[pa.Array]:
    cells = [cell.v for row in rows for cell in row.f]
    if len(cells) != len(rows) * len(fields):
        raise TapError("BigQuery sent rows that do not match their schema. Run again.")
    return [_array(cells[index :: len(fields)], field, field.type) for index, field in enumerate(fields)]


def _array(values: list[Any], field: pa.Field, data_type: pa.DataType) -> pa.Array:
    if pa.types.is_list(data_type):
        edges = [0]
        items: list[_Cell] = []
        for value in values:
            items += value or ()
            edges.append(len(items))
        return pa.ListArray.from_arrays(
            edges, _array([item.v for item in items], field, data_type.value_type)
        )
    if pa.types.is_struct(data_type):
        blank = _Row([_Cell()] * data_type.num_fields)
        rows = [value and _range(value) for value in values] if bigquery_type(field) == "RANGE" else values
        children = _columns([row or blank for row in rows], list(data_type))
        return pa.StructArray.from_arrays(
            children, data_type.names, mask=pa.array([row is None for row in rows], pa.bool_())
        )
    if pa.types.is_binary(data_type):
        return pa.array(
            [None if value is None else binascii.a2b_base64(value) for value in values], data_type
        )
    return _parse(pa.array(values, pa.string()), data_type)


def _parse(texts: pa.StringArray, data_type: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(data_type):
        return decimals_from_text(texts, data_type)
    if pa.types.is_time(data_type):
        return pc.binary_join_element_wise("1970-01-01", texts, "T").cast(pa.timestamp("us")).cast(data_type)
    if pa.types.is_timestamp(data_type) and data_type.tz:
        return texts.cast(pa.int64()).cast(data_type)
    return texts.cast(data_type)


def _range(text: str) -> _Row:
    """`[start, end)`."""
    return _Row([_Cell(None if end in ("UNBOUNDED", "NULL") else end) for end in text[1:-1].split(", ")])
