"""Rows over the REST API, turned into Arrow a column at a time."""

import binascii
from collections.abc import Generator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import requests
from google.api_core import exceptions

from tap_bigquery import arrays
from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.conform import conform, decimals_from_text
from tap_bigquery.bigquery.types import bigquery_type
from tap_bigquery.concurrency import read_ahead

_PAGE_ROWS = 50_000


class _Cell(msgspec.Struct, gc=False):
    v: "str | _Row | list[_Cell] | None" = None


class _Row(msgspec.Struct, gc=False):
    f: list[_Cell]


class Page(msgspec.Struct, rename="camel"):
    rows: list[_Row] = []
    page_token: str | None = None
    total_rows: str | int | None = None


_decode_page = msgspec.json.Decoder(Page).decode


def fetch_page(google: Google, path: str, parameters: dict[str, Any]) -> Page:
    """One reply of `tabledata.list` or `jobs.getQueryResults`."""

    def fetch() -> Page:
        query = {"formatOptions.useInt64Timestamp": "true", "prettyPrint": "false", **parameters}
        # Google compresses a reply only for a client whose name says that it may.
        headers = {"User-Agent": "tap-bigquery (gzip)"}
        response = google.http.get(f"{google.api.url}/bigquery/v2{path}", params=query, headers=headers)
        if not response.ok:
            raise exceptions.from_http_response(response)
        try:
            return _decode_page(response.content)
        except msgspec.DecodeError as error:
            raise requests.exceptions.ContentDecodingError(request=response.request) from error

    with failures.explained():
        return google.retry(fetch)()


def read_pages(
    google: Google, path: str, parameters: dict[str, Any], sent: pa.Schema, wanted: pa.Schema
) -> Generator[pa.RecordBatch]:
    """`sent` describes the rows, whose cells have positions but no names."""

    def pages() -> Generator[pa.RecordBatch]:
        token = None
        while True:
            page = fetch_page(google, path, {"maxResults": _PAGE_ROWS, **parameters, "pageToken": token})
            if page.rows:
                yield to_batch(page, sent, wanted)
            if not (token := page.page_token):
                return

    return arrays.rebatch(read_ahead([pages()]))


def to_batch(page: Page, sent: pa.Schema, wanted: pa.Schema) -> pa.RecordBatch:
    return conform(pa.record_batch(_columns(page.rows, list(sent)), sent.names), wanted)


def _columns(rows: list[_Row], fields: list[pa.Field]) -> list[pa.Array]:
    cells = [cell.v for row in rows for cell in row.f]
    if len(cells) != len(rows) * len(fields):
        raise failures.RefusedError(
            "The rows do not match the table's schema. If it was just altered, run again."
        )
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
