"""For a tap that runs in the test's own process."""

import contextlib
import signal

import pytest
from singer_sdk.testing import SuiteConfig, TapTestRunner, suites

from tap_bigquery.tap import TapBigQuery

# Such a tap leaves its connections to the garbage collector.
leaves_connections = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@contextlib.contextmanager
def signal_handlers_restored():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@signal_handlers_restored()
def rows_of_standard_suites(settings, limit=None):
    """Runs the SDK's standard tap tests on the only stream, and gives the records that they saw."""
    config = SuiteConfig(max_records_limit=limit)
    runner = TapTestRunner(TapBigQuery, settings, config)
    runner.sync_all()
    (stream,) = runner.new_tap().streams.values()

    for test in suites.tap_tests.tests:
        test().run(config, None, runner)
    for test in suites.tap_stream_tests.tests:
        test().run(config, None, runner, stream)
    for name, schema in stream.schema["properties"].items():
        for test in suites.tap_stream_attribute_tests.tests:
            if test.evaluate(stream, name, schema):
                test().run(config, None, runner, stream, name)
    return runner.records[stream.name]
