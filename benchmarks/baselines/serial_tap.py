"""The tap itself, made to describe one table at a time."""

from unittest import mock

from tap_bigquery.tap import TapBigQuery

if __name__ == "__main__":
    with mock.patch("tap_bigquery.bigquery.listing.AT_ONCE", 1):
        TapBigQuery.cli()
