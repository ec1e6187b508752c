"""What stream maps and flattening make of LOG_BASED's deletes."""

import hashlib

import pytest

from tests.support.command import cloned, entry, metadata
from tests.support.destination import Pipeline

PEOPLE = """
CREATE TABLE $.t (
  id INT64, email STRING, tags ARRAY<STRING>, address STRUCT<city STRING>, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t VALUES (1, 'a@example.com', ['x'], STRUCT('Oslo')), (2, 'b@example.com', [], NULL)
"""


@pytest.fixture
def catalog(tap, dataset):
    dataset.execute(PEOPLE)
    return tap.discover(default_replication_method="LOG_BASED")


@pytest.mark.parametrize("batch_config", [None, {"encoding": {"format": "parquet"}}], ids=["record", "batch"])
def test_a_delete_holds_its_key_and_nothing_else(tap, dataset, catalog, batch_config):
    catalog = cloned(catalog, ["masked", "keyless"])
    entry(catalog, "masked")["schema"]["required"] = ["email"]
    metadata(entry(catalog, "keyless"))["table-key-properties"] = []
    tap.config |= {
        "stream_maps": {
            "masked": {"id": "md5(str(id))", "email": "md5(email)", "old_id": "id", "source": "'crm'"},
            "keyless": {"tags": "tags", "__else__": None},
        },
        "flattening_enabled": True,
        "flattening_max_depth": 1,
        "batch_config": batch_config,
    }
    first = tap.run(catalog=catalog)
    dataset.execute("DELETE FROM $.t WHERE id = 1")

    second = tap.run(catalog=catalog, state=first.state)

    (erased,) = (row["_sdc_row_id"] for row in first.rows("keyless") if row["tags"] == '["x"]')
    for stream, key in {
        "masked": {"id": hashlib.md5(b"1").hexdigest()},
        "keyless": {"_sdc_row_id": erased},
    }.items():
        (row,), (announced,) = second.rows(stream), second.of_type("SCHEMA", stream)
        assert row.keys() == announced["schema"]["properties"].keys()
        assert (announced["key_properties"], announced["schema"].get("required")) == (list(key), None)
        assert row.pop("_sdc_deleted_at")
        row.pop("_sdc_table_version", None)
        assert {name: value for name, value in row.items() if value is not None} == key


def test_a_removed_column_is_neither_read_nor_compared_and_is_filled_in_when_it_returns(
    tap, dataset, servers, catalog
):
    catalog = cloned(catalog, ["keyless", "incremental"])
    metadata(entry(catalog, "keyless"))["table-key-properties"] = []
    metadata(entry(catalog, "incremental")).update(
        {"replication-method": "INCREMENTAL", "replication-key": "id"}
    )
    pipeline, removal = Pipeline(tap, catalog=catalog), {"*": {"email": None}}
    pipeline.run(stream_maps=removal)
    dataset.execute("UPDATE $.t SET email = 'c@example.com' WHERE id = 1")

    assert not pipeline.run(stream_maps=removal).rows()
    assert not any("email" in query for query in servers.queries)
    pipeline.run()
    for stream in ("keyless", "incremental"):
        assert pipeline.destination.values(stream, "email") == [("b@example.com",), ("c@example.com",)]


def test_a_map_that_could_strand_a_row_is_refused(tap, catalog):
    refused = {
        "filter": ({"__filter__": "id > 1"}, "stream_options.custom_where_clauses"),
        "computed": ({"id": "md5(email)"}, "stream_options.primary_keys"),
        "other": ({"__key_properties__": ["email"]}, "stream_options.primary_keys"),
        "flag": ({"_sdc_deleted_at": None}, "needs '_sdc_deleted_at'"),
    }
    maps = {stream: rules for stream, (rules, _) in refused.items()}

    output = tap.run(catalog=cloned(catalog, refused), stream_maps=maps, status=1)

    for stream, (_, remedy) in refused.items():
        assert remedy in output.failure(stream)
    assert not output.records()
    assert "Unset emit_activate_version_messages" in tap.fail(
        catalog=catalog, emit_activate_version_messages=False
    )
