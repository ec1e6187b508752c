"""What an incremental run tells the user, with the remedy where there is one."""

import logging

from tap_bigquery.replication.bookmark import Bookmark
from tap_bigquery.replication.policy import Scope
from tap_bigquery.replication.run import Run


def corrected(logger: logging.Logger, saved: Bookmark, usable: Bookmark) -> None:
    if usable.value is None:
        logger.warning(
            "The bookmark %s is in the future, so rows were being skipped. Starting afresh.", saved.value
        )
    else:
        logger.info(
            "The bookmarked day %s has not ended everywhere. Going back to %s.", saved.value, usable.value
        )


def before_reading(logger: logging.Logger, run: Run, key: str) -> None:
    repeats = "" if run.has_history else " They are sent on every run."
    if run.null_rows:
        logger.warning(
            "%d rows have a NULL %s.%s", run.null_rows, key, repeats or " They are sent when they change."
        )
    if run.future_rows:
        logger.warning(
            "%d rows have a future %s, up to %s, and are not bookmarked.%s",
            run.future_rows,
            key,
            run.greatest,
            repeats,
        )
    for gap in run.policy.gap(run.saved):
        logger.info("start_date has moved earlier, so reading %s up to %s too.", key, gap.upper)
    if new := ", ".join(run.columns.new):
        if run.scope is Scope.ALL:
            logger.info("Sending again the rows that have a value in: %s.", new)
        else:
            resync(logger, new, "older rows" if run.scope is Scope.RECENT else "rows that have been sent")


def before_digests(logger: logging.Logger, run: Run, key: str) -> None:
    if run.suspects.looks_rebuilt:
        rebuilt(logger)
    if cells := run.suspects.cells:
        logger.info("%d ranges of %s behind the bookmark have changed, and are read again.", len(cells), key)
    if rows := run.suspects.unchecked_rows:
        logger.warning(
            "%d rows are in ranges that lost rows, and were not checked for late ones. "
            "Set staging_dataset to compare a view exactly.",
            rows,
        )


def rebuilt(logger: logging.Logger) -> None:
    logger.warning(
        "Most old rows differ, and with no primary key they could only be appended. Sending only rows with new "
        "keys. Deselect the column that changes on every rebuild, or set stream_options.primary_keys."
    )


def resync(logger: logging.Logger, columns: str, rows: str) -> None:
    logger.warning(
        "Newly selected: %s. It would cost too much to fill that in for %s. To do it, run this stream once without "
        "its state, as `meltano run --full-refresh` does.",
        columns,
        rows,
    )
