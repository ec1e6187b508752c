"""The SDK's standard tap tests, and the private names that the tap depends on."""

import ast
import inspect
import signal
from pathlib import Path

import pytest
from singer_sdk import Stream, Tap
from singer_sdk.sql import SQLStream
from singer_sdk.testing import SuiteConfig, TapTestRunner, suites

import tap_bigquery
from tap_bigquery.tap import TapBigQuery


@pytest.fixture
def runner(emulators, dataset):
    dataset.execute("""
        CREATE TABLE $.t (id INT64, ok BOOL, updated_at TIMESTAMP, o STRUCT<a STRING>, PRIMARY KEY (id) NOT ENFORCED);
        INSERT INTO $.t VALUES (1, TRUE, TIMESTAMP '2024-01-01', STRUCT('x')), (2, NULL, TIMESTAMP '2024-01-02', NULL)
    """)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield TapTestRunner(TapBigQuery, emulators.config | {"filter_schemas": [dataset.name]})
    for number, handler in handlers.items():
        signal.signal(number, handler)


# In-process taps leave their connections to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("limit", [None, 5], ids=["sync", "dry-run"])
def test_the_sdks_standard_suites(runner, limit):
    config = runner.suite_config = SuiteConfig(max_records_limit=limit)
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
    assert len(runner.records[stream.name]) == 2


def test_the_private_hooks_are_where_the_tap_expects_them():
    sync = inspect.getsource(Stream.sync)

    assert "self._sync_records(context=context)" in sync
    assert "self._stream_version =" in sync
    assert sync.index("_write_schema_message") < sync.index("_sync_records")
    assert "self._handle_termination" in inspect.getsource(Tap._setup_signal_handlers)  # noqa: SLF001
    assert "self._singer_catalog_entry" in inspect.getsource(SQLStream.metadata.fget)


def test_only_one_module_imports_private_sdk_names():
    importers = {
        path.name
        for path in Path(tap_bigquery.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("singer_sdk")
        if "._" in node.module or any(alias.name.startswith("_") for alias in node.names)
    }

    assert importers == {"private.py"}
