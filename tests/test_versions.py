"""When a FULL_TABLE run replaces the old copy. tests/pipelines/test_replacing.py shows it in PostgreSQL."""

import time

import pytest

from tests.support.command import cloned, entry, metadata

TABLE = "CREATE TABLE $.t AS SELECT id, DATE '2024-01-01' AS day FROM UNNEST([1, 2]) AS id"


def activated(output):
    return [message["stream"] for message in output.of_type("ACTIVATE_VERSION")]


def test_versions_are_milliseconds_and_rise_even_if_the_clock_does_not(tap, dataset):
    dataset.execute("CREATE TABLE $.empty (id INT64)")
    before = time.time() * 1000

    first = tap.run()
    ahead = first.state["table_version"] + 10**9
    second = tap.run(state=first.state | {"table_version": ahead})

    assert [message["type"] for message in first.messages] == ["SCHEMA", "ACTIVATE_VERSION", "STATE"]
    assert before <= first.messages[1]["version"] == first.state["table_version"] <= time.time() * 1000
    assert second.of_type("ACTIVATE_VERSION")[0]["version"] > ahead


def test_the_default_never_removes_rows_that_the_run_could_not_have_sent(tap, dataset):
    dataset.execute(TABLE)
    pairs = [f"{side}-{table}" for table in ("both", "failing", "incremental", "unselected") for side in "ab"]
    catalog = cloned(tap.discover(), [*pairs, "c-BOTH", "a-archive", "a-one", "a-two"])
    metadata(entry(catalog, "b-incremental")).update(
        {"replication-method": "INCREMENTAL", "replication-key": "day"}
    )
    metadata(entry(catalog, "b-unselected"))["selected"] = False
    maps = {
        "b-failing": {"id": "int(1 / (id - 2))"},
        "a-one": {"__alias__": "all"},
        "a-two": {"__alias__": "all"},
    }
    archive = {"replication_key": "day", "replication_key_value": "2023-01-01"}
    options = {"catalog": catalog, "stream_maps": maps, "state": {"bookmarks": {"a-archive": archive}}}

    default = tap.run(status=1, **options)
    insisting = tap.run(status=1, emit_activate_version_messages=True, **options)

    assert activated(default) == ["all", "a-both", "b-both", "c-BOTH"]
    assert set(activated(insisting)) == {*activated(default), "a-archive", "a-incremental", "a-unselected"}
    for stream, why in {
        "a-archive": "its state holds a bookmark",
        "a-incremental": "b-incremental may share its table and is INCREMENTAL",
        "a-unselected": "b-unselected may share its table and is not in this run",
        "a-failing": "b-failing may share its table",
    }.items():
        assert default.log.count(f"{stream}: No ACTIVATE_VERSION, so old rows stay: {why}") == 1
    assert default.state["bookmarks"]["a-archive"] == archive
    assert "a-both and b-both and c-BOTH into one table" in default.warnings
    assert "all" not in default.warnings.split()
    for table in ("all", "both"):
        sent = [m for m in default.messages if m.get("stream", "").lower().endswith(table) and "version" in m]
        assert [m["type"] for m in sent] == sorted((m["type"] for m in sent), reverse=True)
        assert len({m["version"] for m in sent}) == 1


def test_false_turns_it_off(tap, dataset):
    dataset.execute(TABLE)

    output = tap.run(emit_activate_version_messages=False)

    assert output.column() == [1, 2]
    assert b"version" not in output.stdout.lower()


@pytest.mark.parametrize("file_format", ["jsonl", "parquet"])
def test_batch_files_are_versioned_only_when_asked(tap, dataset, bucket, file_format):
    dataset.execute(TABLE)
    tap.config |= {"batch_config": {"encoding": {"format": file_format}}, "google_storage_bucket": bucket}

    default, asked = tap.run(), tap.run(emit_activate_version_messages=True)

    assert not activated(default)
    assert default.rows()[0].keys() == default.schema().keys() == {"id", "day"}
    assert [message["type"] for message in asked.messages] == ["SCHEMA", "BATCH", "ACTIVATE_VERSION", "STATE"]
    assert asked.column("_sdc_table_version") == [asked.messages[2]["version"]] * 2
    assert asked.rows()[0].keys() == asked.schema().keys()


def test_a_table_over_the_cap_is_not_activated(tap, dataset):
    dataset.execute(TABLE)

    assert not activated(tap.run(maximum_bytes_billed=1, status=1))


def test_rows_that_expire_in_the_source_are_kept_unless_asked(tap, dataset, servers):
    dataset.execute(f"{TABLE}; CREATE TABLE $.ga_sessions_20240101 AS SELECT 1 AS id")
    partitioning = {"type": "DAY", "field": "day", "expirationMs": "86400000"}
    servers.api.edit("GET .*/tables/t$", lambda table: table.update(timePartitioning=partitioning))
    tap.config["default_replication_method"] = "FULL_TABLE"

    default = tap.run()

    assert not activated(default)
    assert default.log.count("No ACTIVATE_VERSION") == 2
    assert len(activated(tap.run(emit_activate_version_messages=True))) == 2
