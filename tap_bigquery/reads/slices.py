"""Reads a very large table in several sessions on one snapshot, so that none of them expires."""

import logging
import time
from dataclasses import replace

import pyarrow as pa

from tap_bigquery.bigquery.completeness import require
from tap_bigquery.bigquery.relation import KeyColumn
from tap_bigquery.bigquery.request import Instant, Request
from tap_bigquery.reads.extractor import Extractor
from tap_bigquery.reads.planner import MOST_UNPRUNED_SLICES, SESSION_ROWS
from tap_bigquery.reads.sessions import RowEvents, renewing, table_rows
from tap_bigquery.replication.window import EVERY_ROW, Window

_SESSION_SECONDS = 3 * 3600


def read_in_slices(
    extractor: Extractor, request: Request, key: KeyColumn, logger: logging.Logger
) -> RowEvents:
    """Each slice is sized by how fast the target took the one before."""
    relation = request.relation
    extractor.reader.open_table(relation, request.fields)  # fails for free if Storage Read cannot be used
    survey = extractor.survey(replace(request, primary_keys=()))
    request, arrived = replace(request, as_of=request.as_of or Instant(survey.now), rows=None), 0
    steps = max(len(survey.quantiles) - 1, 1)
    least = 1 if relation.is_partitioned_by(key) else -(-steps // MOST_UNPRUNED_SLICES)
    position, stride = 0, steps * SESSION_ROWS // relation.rows
    rest: Window | None = EVERY_ROW
    while rest is not None:
        stride = max(stride, least)
        position += stride
        cuts = relation.aligned(key, survey.quantiles[position : min(position + 1, steps)])
        window, *remainder = rest.split(cuts)
        if not remainder and position < steps:
            continue  # that quantile lies in a tie or a partition that is done
        began = time.monotonic()
        for event in renewing(
            lambda part: table_rows(extractor, part), replace(request, window=window), logger
        ):
            arrived += event.num_rows if isinstance(event, pa.RecordBatch) else 0
            yield event
        stride = int(stride * _SESSION_SECONDS / max(time.monotonic() - began, 1))
        rest = remainder[0] if remainder else None
    require(survey.rows, min(arrived, survey.rows))  # a slice that started over gave some rows twice
