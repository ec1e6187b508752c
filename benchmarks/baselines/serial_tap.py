"""The tap itself, made to describe one table at a time and to start no stream ahead."""

from unittest import mock

from tap_bigquery.tap import TapBigQuery

if __name__ == "__main__":
    with (
        mock.patch("tap_bigquery.bigquery.listing._WORKERS", 1),
        mock.patch.object(TapBigQuery, "start_streams_after"),
    ):
        TapBigQuery.cli()
