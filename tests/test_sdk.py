"""The SDK's standard tap tests, and the private names that the tap depends on."""

import ast
import inspect
from pathlib import Path

import pytest
from singer_sdk import Stream, Tap
from singer_sdk.sql import SQLStream

import tap_bigquery
from tests.support.in_process import leaves_connections, rows_of_standard_suites


@leaves_connections
@pytest.mark.parametrize("limit", [None, 5], ids=["sync", "dry-run"])
@pytest.mark.parametrize("method", [None, "LOG_BASED"])
def test_the_sdks_standard_suites(emulators, dataset, limit, method):
    dataset.execute("""
        CREATE TABLE $.t (id INT64, ok BOOL, updated_at TIMESTAMP, o STRUCT<a STRING>, PRIMARY KEY (id) NOT ENFORCED);
        INSERT INTO $.t VALUES (1, TRUE, TIMESTAMP '2024-01-01', STRUCT('x')), (2, NULL, TIMESTAMP '2024-01-02', NULL)
    """)
    settings = emulators.config | {"filter_schemas": [dataset.name], "default_replication_method": method}

    assert len(rows_of_standard_suites(settings, limit)) == 2


def test_the_private_hooks_are_where_the_tap_expects_them():
    sync = inspect.getsource(Stream.sync)

    assert "self._sync_records(context=context)" in sync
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
