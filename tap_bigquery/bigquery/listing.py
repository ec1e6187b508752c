"""Lists datasets and tables, and describes many tables at once within BigQuery's rate limit."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.concurrency import thread_pool

T = TypeVar("T")
R = TypeVar("R")

# BigQuery allows 100 requests a second for each user and method.
_REQUESTS_PER_SECOND = 95
_WORKERS = 24
_PAGE_SIZE = 1000


def list_datasets(google: Google) -> list[str]:
    with failures.explained():
        datasets = google.client.list_datasets(
            google.settings.project_id, retry=google.retry, page_size=_PAGE_SIZE
        )
        return sorted(dataset.dataset_id for dataset in datasets)


def list_tables(google: Google, dataset: str) -> list[str]:
    with failures.explained():
        tables = google.client.list_tables(google.dataset(dataset), retry=google.retry, page_size=_PAGE_SIZE)
        return sorted(table.table_id for table in tables if table.table_type != "MODEL")


def paced_map(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    lock = threading.Lock()
    next_turn = 0.0

    def paced(item: T) -> R:
        nonlocal next_turn
        with lock:
            turn = max(next_turn, time.monotonic())
            next_turn = turn + 1 / _REQUESTS_PER_SECOND
        time.sleep(max(0, turn - time.monotonic()))
        return request(item)

    with thread_pool(_WORKERS) as pool:
        return list(pool.map(paced, items))
