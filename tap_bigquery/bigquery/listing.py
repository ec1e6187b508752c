"""Lists datasets and tables, and describes many tables at once within BigQuery's rate limit."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from tap_bigquery.bigquery import failures
from tap_bigquery.bigquery.clients import Google
from tap_bigquery.bigquery.pace import AT_ONCE
from tap_bigquery.concurrency import thread_pool

T = TypeVar("T")
R = TypeVar("R")

_PAGE_SIZE = 1000


def list_datasets(google: Google) -> list[str]:
    with failures.explained():
        datasets = google.client.list_datasets(
            google.settings.project_id, retry=google.retry, page_size=_PAGE_SIZE
        )
        return sorted(dataset.dataset_id for dataset in datasets)


def list_tables(google: Google, dataset: str) -> list[str]:
    with failures.explained(), google.listing.turn():
        tables = google.client.list_tables(google.dataset(dataset), retry=google.retry, page_size=_PAGE_SIZE)
        return sorted(table.table_id for table in tables if table.table_type != "MODEL")


def paced_map(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """For requests that wait for their turn by themselves, as `describe` and `list_tables` do."""
    with thread_pool(AT_ONCE) as pool:
        return list(pool.map(request, items))
