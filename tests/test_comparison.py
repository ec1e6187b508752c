"""How INCREMENTAL finds changes behind the bookmark: by snapshots within its cost rule, or by digests."""

import json

import pytest

from tests.support.billing import GIB, HugeTable
from tests.support.command import entry, metadata
from tests.support.destination import Pipeline
from tests.support.http_server import failed_job

DAYS = """
CREATE TABLE $.t (id INT64, name STRING, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t SELECT n, 'a', TIMESTAMP_SUB(TIMESTAMP '2024-01-31', INTERVAL n DAY)
FROM UNNEST(GENERATE_ARRAY(0, 29)) AS n;
"""
VIEW = "CREATE VIEW $.v AS SELECT * FROM $.t;"


@pytest.fixture
def pipeline(tap):
    return Pipeline(tap)


def late(row, days):
    key = f"TIMESTAMP_SUB(TIMESTAMP '2024-01-31', INTERVAL {days * 24 + 12} HOUR)"
    return f"INSERT INTO $.t VALUES ({row}, 'late', {key});"


def test_a_rebuild_sends_its_changed_rows_or_if_they_could_only_be_appended_its_new_ones(pipeline, dataset):
    def rebuild(rows, changed):
        select = f"""SELECT id, IF(id <= {changed}, 'new', 'old') AS name, CURRENT_TIMESTAMP() AS built_at,
            DATE_ADD(DATE '2024-01-01', INTERVAL id DAY) AS created_at FROM UNNEST(GENERATE_ARRAY(1, {rows})) AS id"""
        dataset.execute(
            "".join(f"CREATE OR REPLACE TABLE $.{name} AS {select};" for name in ("keyed", "keyless"))
        )

    rebuild(700, 0)
    dataset.execute("CREATE VIEW $.v AS SELECT * FROM $.keyless")
    catalog = pipeline.tap.discover()
    metadata(entry(catalog, "keyed"), "built_at")["selected"] = False
    pipeline.options = {"catalog": catalog, "stream_options": {"*-keyed": {"primary_keys": ["id"]}}}
    pipeline.run()
    rebuild(701, 600)

    second = pipeline.run()

    assert second.column(stream=dataset.stream("keyed")) == [*range(1, 601), 701]
    assert (
        second.column(stream=dataset.stream("keyless")) == second.column(stream=dataset.stream("v")) == [701]
    )
    assert second.warnings.count("Deselect the column that changes on every rebuild") == 2


@pytest.mark.parametrize("exports", [False, True])
def test_in_a_log_of_versions_the_newest_still_comes_last(pipeline, dataset, bucket, exports):
    dataset.execute(DAYS + VIEW)
    pipeline.options = {
        "stream_options": {"*": {"primary_keys": ["id"]}},
        "google_storage_bucket": bucket if exports else None,
    }
    pipeline.run()
    dataset.execute(late(1, 3))

    second = pipeline.run()

    for stream in map(dataset.stream, "tv"):
        assert [(row["id"], row["name"]) for row in second.rows(stream)] == [(1, "late"), (1, "a")]


def test_digests_find_late_and_changed_rows_of_a_view_and_of_a_table_without_history(
    pipeline, dataset, servers
):
    dataset.execute(DAYS + VIEW + "CREATE TABLE $.guarded AS SELECT * FROM $.t")
    servers.history.row_policies.add("guarded")
    pipeline.run()
    changes = late(100, 2) + late(101, 20) + "UPDATE $.t SET name = 'b' WHERE id = 5;"
    dataset.execute(changes + changes.replace("$.t", "$.guarded"))
    servers.history.forget()

    second = pipeline.run()

    assert [second.column(stream=dataset.stream(name)) for name in ("v", "guarded", "t")] == [[5, 100]] * 3
    assert "Using digests, because the table's history is missing: " in second.warnings
    assert "inserts and updates down to 7 days below the bookmark" in second.log
    assert not pipeline.run().rows()


def test_with_a_staging_dataset_a_view_is_compared_like_a_table(pipeline, dataset, servers):
    dataset.execute(DAYS + VIEW)
    pipeline.options = {"filter_tables": ["v"], "staging_dataset": dataset.name}
    pipeline.run()
    dataset.execute(late(101, 20) + "UPDATE $.t SET name = 'b' WHERE id = 25")

    assert pipeline.run().column() == [25, 101]
    assert (
        len({query.partition(" CLUSTER")[0] for query in servers.queries if query.startswith("CREATE OR")})
        == 1
    )


@pytest.mark.parametrize(("source", "days"), [("t", 1), ("v", 1), ("v", 20)])
def test_rows_that_vanish_after_the_probe_and_come_back_all_arrive(pipeline, dataset, servers, source, days):
    dataset.execute(DAYS + VIEW)
    pipeline.options = {"filter_tables": [source]}
    pipeline.run()
    load = f"""INSERT INTO $.t SELECT 1000 + n, 'new', TIMESTAMP_ADD(TIMESTAMP '2024-02-01', INTERVAL n * {days} MINUTE)
        FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS n"""
    dataset.execute(
        f"{load}; INSERT INTO $.t VALUES (99, 'kept', TIMESTAMP_ADD(TIMESTAMP '2024-02-01', INTERVAL {days} DAY))"
    )
    servers.api.on(
        "POST .*/jobs$",
        lambda request: (
            (b"ORDER BY" in request.body and dataset.execute("DELETE FROM $.t WHERE id > 1000")) or None
        ),
    )
    pipeline.run()
    servers.api.reset()
    dataset.execute(f"DELETE FROM $.t WHERE id > 1000; {load}")
    pipeline.run()

    assert len(set(pipeline.destination.values(dataset.stream(source), "id"))) == 1031


@pytest.mark.parametrize(
    ("layout", "gib", "cap", "guarantee", "expected"),
    [
        (None, 1, None, "every insert and update", [10, 700, 800, 801]),
        (None, 1, int(1.5 * GIB), "new keys down to 7 days", [800, 801]),
        ("partitioned", 0.4, None, "inserts and updates down to 7 days", [700, 800, 801]),
        ("partitioned", 1, None, "new keys down to 7 days", [800, 801]),
        ("clustered", 1, None, "new keys down to 7 days", [800, 801]),
    ],
)
def test_the_comparison_is_the_widest_that_the_cost_rule_allows(
    pipeline, dataset, servers, layout, gib, cap, guarantee, expected
):
    table = HugeTable(servers, dataset, range(720), layout=layout, gib=gib)
    pipeline.options = {"maximum_bytes_billed": cap}
    pipeline.run()
    dataset.execute("UPDATE $.t SET payload = 'changed' WHERE id IN (10, 700)")
    table.add(800, 718.5)
    table.add(801, 720)
    table.billed.clear()
    (planned,) = json.loads(pipeline.tap.run("--plan=json", state=pipeline.state, **pipeline.options).stdout)[
        "streams"
    ]

    second = pipeline.run()

    assert second.column() == expected
    assert planned["guarantee"].startswith(guarantee)
    assert f"guarantee: {guarantee}" in second.log
    assert sum(table.billed) <= min(planned["estimated_bytes"], max(256 << 20, 3 * table.plain_bytes(719)))


def test_a_tiny_table_that_becomes_huge_is_no_longer_probed_for_whole_rows(pipeline, dataset, servers):
    table = HugeTable(servers, dataset, range(720), layout="partitioned", gib=1)
    size, table.facts["numBytes"] = table.facts["numBytes"], "1000"
    pipeline.run()
    table.facts["numBytes"] = size
    table.add(800, 718.5)
    table.billed.clear()

    assert pipeline.run().column() == [800]
    assert table.billed[0] < table.plain_bytes(719 - 7 * 24) / 5


def test_a_comparison_too_large_to_sort_goes_in_two_parts_and_through_a_table(pipeline, dataset, servers):
    dataset.execute(DAYS)
    pipeline.run()
    dataset.execute(late(100, -3) + "UPDATE $.t SET name = 'b' WHERE id IN (3, 20)")
    too_large = failed_job("resourcesExceeded", "Resources exceeded during query execution.")
    servers.api.on(
        "POST .*/jobs$",
        lambda r: too_large(r) if b"_tap_earlier" in r.body and b"NULLS FIRST" in r.body else None,
    )

    assert pipeline.run().column() == [20, 3, 100]
    assert not pipeline.run(late_row_days=0).rows()


def test_a_newly_selected_column_is_filled_in(pipeline, dataset):
    dataset.execute(DAYS + VIEW)
    pipeline.run()
    dataset.execute(
        "ALTER TABLE $.t ADD COLUMN note STRING; UPDATE $.t SET note = 'x' WHERE id IN (2, 25);"
        + VIEW.replace("CREATE", "CREATE OR REPLACE")
    )

    second = pipeline.run()

    assert second.column(stream=dataset.stream("t")) == second.column(stream=dataset.stream("v")) == [25, 2]
    assert not second.warnings.count("history")
    assert not pipeline.run().rows()


def test_a_new_field_inside_a_struct_sends_only_the_rows_that_have_it(pipeline, dataset):
    def rebuild(more):
        dataset.execute(f"""CREATE OR REPLACE TABLE $.t AS SELECT id, DATE '2024-01-01' AS created_at,
            STRUCT(1 AS a{more.format(2)}) AS o, [STRUCT(1 AS a{more.format(3)})] AS items
            FROM UNNEST([1, 2, 3]) AS id""")

    rebuild("")
    pipeline.run()
    rebuild(", IF(id = {}, 'x', NULL) AS b")

    second = pipeline.run()

    assert sorted(second.column()) == [2, 3]
    assert "have a value in: o.b, items.b." in second.log
    assert "history" not in second.warnings


@pytest.mark.parametrize(
    "rebuilds",
    [
        pytest.param(["* REPLACE (IF(id = 3, 7, NULL) AS name)"], id="retyped"),
        pytest.param(["* EXCEPT (name)", "*, IF(id = 3, 7, NULL) AS name"], id="dropped and added"),
    ],
)
def test_a_null_in_a_column_that_comes_back_replaces_the_old_value(pipeline, dataset, rebuilds):
    dataset.execute(DAYS + VIEW)
    pipeline.options = {"stream_options": {"*": {"primary_keys": ["id"]}}}
    pipeline.run()
    for columns in rebuilds:
        dataset.execute(
            f"CREATE OR REPLACE TABLE $.t AS SELECT {columns} FROM $.t;"
            + VIEW.replace("CREATE", "CREATE OR REPLACE")
        )
        pipeline.run()

    for stream in map(dataset.stream, "tv"):
        assert pipeline.destination.values(stream, "name") == [(7,), *[(None,)] * 29]
    assert not pipeline.run().rows()


def test_a_key_that_changes_type_starts_afresh(pipeline, dataset):
    dataset.execute(DAYS)
    pipeline.run()
    dataset.execute(
        late(100, 2)
        + "CREATE OR REPLACE TABLE $.t AS SELECT * REPLACE (DATETIME(updated_at) AS updated_at) FROM $.t"
    )

    second = pipeline.run()

    assert sorted(second.column()) == [*range(30), 100]
    assert "not for the DATETIME 'updated_at', so the stream starts afresh" in second.log


@pytest.mark.parametrize(
    ("size", "expected", "guarantee"), [(10**6, [5, 100], "inserts and updates"), (10**8, [100], "new keys")]
)
def test_a_table_that_is_dropped_and_made_again_is_checked_by_digests(
    pipeline, dataset, servers, size, expected, guarantee
):
    dataset.execute(DAYS)
    servers.api.edit("GET .*/tables/t$", lambda table: table.update(numBytes=str(size)))
    pipeline.run()
    dataset.execute("DROP TABLE $.t;" + DAYS + late(100, 2) + "UPDATE $.t SET name = 'b' WHERE id = 5")
    servers.history.forget()

    second = pipeline.run()

    assert second.column() == expected
    assert f"guarantee: {guarantee} down to 7 days" in second.log


def test_a_streaming_table_is_read_a_minute_behind_the_clock(tap, dataset, servers):
    dataset.execute(DAYS)
    servers.api.edit("GET .*/tables/t$", lambda table: table.update(streamingBuffer={}, creationTime="1000"))

    planned = tap.run("--plan", "--sql").stdout.decode()

    assert "FOR SYSTEM_TIME AS OF TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 60 SECOND)" in planned
