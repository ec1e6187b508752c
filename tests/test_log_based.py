"""LOG_BASED through the real command: the destination equals the source, from only the changes."""

import json

import pytest

from tests.support.command import entry, metadata
from tests.support.destination import Pipeline
from tests.support.http_server import failed_job, refusal
from tests.support.read_server import BROKEN
from tests.support.time_travel import TruthfulMetadata

KEYED = "(id INT64, name STRING, PRIMARY KEY (id) NOT ENFORCED)"


@pytest.fixture
def mirror(tap):
    tap.config["default_replication_method"] = "LOG_BASED"
    return Pipeline(tap)


@pytest.fixture
def people(dataset):
    dataset.execute(f"CREATE TABLE $.t {KEYED}; INSERT INTO $.t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    return dataset.stream("t")


def versions(output, kind="ACTIVATE_VERSION"):
    return {message["version"] for message in output.of_type(kind)}


@pytest.mark.parametrize("route", ["records", "rest", "parquet", "export"])
def test_inserts_updates_and_deletes_arrive_once(mirror, dataset, bucket, route):
    dataset.execute("""
        CREATE TABLE $.keyed (id INT64, `the part` STRING, name STRING, o STRUCT<a INT64, tags ARRAY<STRING>>,
          j JSON, built_at TIMESTAMP, PRIMARY KEY (id, `the part`) NOT ENFORCED);
        INSERT INTO $.keyed SELECT id, 'p', 'a', STRUCT(1, ['x']), CAST(NULL AS JSON), CURRENT_TIMESTAMP()
          FROM UNNEST([1, 2, 3, 4, 5]) AS id;
        CREATE TABLE $.twins AS SELECT name FROM UNNEST(['a', 'a', 'a', 'b', 'c']) AS name
    """)
    mirror.options = {
        "rest": {"storage_read_endpoint": None},
        "parquet": {"batch_config": {"encoding": {"format": "parquet"}}},
        "export": {"google_storage_bucket": bucket},
    }.get(route, {}) | {"catalog": (catalog := mirror.tap.discover())}
    metadata(entry(catalog, "keyed"), "built_at")["selected"] = False
    keyed, twins = dataset.stream("keyed"), dataset.stream("twins")
    first = mirror.run()
    dataset.execute("""
        UPDATE $.keyed SET built_at = CURRENT_TIMESTAMP() WHERE TRUE;
        UPDATE $.keyed SET o = STRUCT(1, ['y']) WHERE id = 2;
        DELETE FROM $.keyed WHERE id IN (3, 4);
        INSERT INTO $.keyed VALUES (4, 'p', 'a', STRUCT(1, ['x']), JSON 'null', NULL);
        INSERT INTO $.keyed (id, `the part`, name) VALUES (6, 'p', 'new');
        CREATE OR REPLACE TABLE $.twins AS SELECT name FROM UNNEST(['a', 'a', 'b', 'b', 'd']) AS name
    """)
    second = mirror.run()

    assert sorted(second.column("id", keyed)) == [2, 3, 4, 6]
    (deleted,) = (row for row in second.rows(keyed) if row["_sdc_deleted_at"])
    assert [deleted[name] for name in ("id", "the part", "name", "o", "j")] == [3, "p", None, None, None]
    assert [row for row, _ in mirror.destination.values(keyed, "id", "name")] == [1, 2, 4, 5, 6]
    assert len(second.rows(twins)) == 4
    assert mirror.destination.values(twins, "name") == [("a",), ("a",), ("b",), ("b",), ("d",)]
    assert first.of_type("SCHEMA", twins)[0]["key_properties"] == ["_sdc_row_id"]
    assert len(first.of_type("ACTIVATE_VERSION")) == 2
    assert not second.of_type("ACTIVATE_VERSION")
    assert "1 inserts, 2 updates, 1 deletes" in second.log.partition("Summary:")[2]
    assert not mirror.run().rows()


def test_maps_and_flattening_keep_a_delete_and_a_change_of_them_makes_a_fresh_copy(mirror, dataset):
    dataset.execute("""
        CREATE TABLE $.t (email STRING, o STRUCT<a INT64>, PRIMARY KEY (email) NOT ENFORCED);
        INSERT INTO $.t VALUES ('a@example.com', STRUCT(1)), ('b@example.com', STRUCT(2))
    """)
    stream = dataset.stream("t")
    plain = mirror.run()
    mirror.options = {
        "stream_maps": {stream: {"email": "md5(email)"}},
        "flattening_enabled": True,
        "flattening_max_depth": 1,
    }
    masked = mirror.run()
    dataset.execute("DELETE FROM $.t WHERE o.a = 1")
    erased = mirror.run()
    dataset.execute("INSERT INTO $.t VALUES ('b@example.com', STRUCT(3))")
    repeated = mirror.run(status=1)

    assert max(versions(masked)) > max(versions(plain))
    assert "maps have changed" in masked.warnings
    assert versions(erased, "RECORD") == versions(masked)
    assert mirror.destination.values(stream, "o__a") == [(2,)]
    assert "example.com" not in erased.stdout.decode() + repeated.log


@pytest.mark.parametrize("row", ["(2, 'again')", "(NULL, 'none')"])
@pytest.mark.usefixtures("people")
def test_a_repeated_or_null_key_fails_before_any_row_and_keeps_the_state(mirror, dataset, row):
    state = mirror.run().state
    dataset.execute(f"INSERT INTO $.t VALUES (9, 'fine'), {row}")

    failed = mirror.run(status=1)

    assert f'{{"id":{row[1:].partition(",")[0].lower()}}}' in failed.errors
    assert not failed.rows()
    assert failed.state["bookmarks"] == state["bookmarks"]


def test_a_change_that_is_undone_after_a_lost_state_is_undone_in_the_destination(mirror, dataset, people):
    mirror.run()
    dataset.execute(
        "UPDATE $.t SET name = 'x' WHERE id = 1; DELETE FROM $.t WHERE id = 2; INSERT INTO $.t VALUES (4, 'd')"
    )
    mirror.run(keeps_state=False)
    dataset.execute(
        "UPDATE $.t SET name = 'a' WHERE id = 1; INSERT INTO $.t VALUES (2, 'b'); DELETE FROM $.t WHERE id = 4"
    )

    mended = mirror.run()

    assert mirror.destination.values(people, "id", "name") == [(1, "a"), (2, "b"), (3, "c")]
    assert sorted(mended.column()) == [1, 2, 4]
    assert not versions(mended)
    assert not mirror.run().rows()


def test_a_row_that_only_a_full_table_run_in_between_sent_is_not_left_behind(mirror, dataset, people):
    mirror.run()
    dataset.execute("INSERT INTO $.t VALUES (4, 'd')")
    mirror.run(default_replication_method="FULL_TABLE")
    dataset.execute("DELETE FROM $.t WHERE id = 4")

    mirror.run()

    assert mirror.destination.values(people, "id") == [(1,), (2,), (3,)]


def test_a_lost_fresh_copy_or_an_unreadable_attempt_forces_another(mirror, servers, people):
    mirror.run()
    mirror.run(keeps_state=False, stream_options={people: {"custom_where_clauses": ["id = 1"]}})
    again = mirror.run()
    servers.api.on(
        "GET .*/jobs/tap_bigquery_attempt_.*_1$", refusal(403, "accessDenied", "Access Denied: Job")
    )

    assert mirror.destination.values(people, "id") == [(1,), (2,), (3,)]
    assert versions(again)
    assert "an earlier run sent rows" in mirror.run().warnings


@pytest.mark.usefixtures("people")
def test_failures_are_not_missing_history_and_leave_no_attempt(mirror, dataset, servers):
    state = mirror.run().state
    dataset.execute("DELETE FROM $.t WHERE id = 1")
    faults = [
        failed_job(reason, "No.") for reason in ("bytesBilledLimitExceeded", "quotaExceeded", "accessDenied")
    ]
    servers.api.on("POST .*/jobs$", lambda r: faults.pop()(r) if faults and b"TEMP TABLE" in r.body else None)

    for _ in range(3):
        failed = mirror.run(status=1)
        assert (failed.rows(), failed.state["bookmarks"]) == ([], state["bookmarks"])

    assert not any("tap_bigquery_attempt" in query for query in servers.queries)
    assert mirror.run().column() == [1]


@pytest.mark.parametrize("cause", ["gap", "row policy", "count"])
def test_missing_history_makes_a_fresh_copy_and_says_why(mirror, dataset, servers, people, cause):
    first = mirror.run()
    dataset.execute("DELETE FROM $.t WHERE id = 1")
    if cause == "gap":
        servers.history.forget()
    elif cause == "row policy":
        servers.history.row_policies.add("t")
    else:
        saved = mirror.state["bookmarks"][people]["changes"]
        saved["seen"] = saved["seen"].removesuffix(":3") + ":2"

    second = mirror.run()

    assert mirror.destination.values(people, "id") == [(2,), (3,)]
    assert max(versions(second)) > max(versions(first))
    assert {
        "gap": "Invalid snapshot time",
        "row policy": "row access policies",
        "count": "no longer has the rows",
    }[cause] in second.warnings


@pytest.mark.usefixtures("people")
def test_a_fresh_copy_is_of_one_instant_and_replaces_nothing_unless_whole(mirror, dataset, servers):
    servers.read.rows_per_message = 1
    servers.read.fail_at(2, BROKEN)
    failed = mirror.run(status=1)
    servers.read.before_session = lambda _: dataset.execute("DELETE FROM $.t WHERE id = 2")
    whole = mirror.run()

    assert not versions(failed)
    assert sorted(whole.column()) == [1, 2, 3]
    assert mirror.run().column() == [2]


def test_a_row_that_leaves_the_filter_is_deleted(mirror, dataset, people):
    mirror.options = {"stream_options": {"*-t": {"custom_where_clauses": ["name < 'x' -- 100%", "id != 3"]}}}
    mirror.run()
    dataset.execute("UPDATE $.t SET name = 'z' WHERE id = 1")

    assert mirror.run().column() == [1]
    assert mirror.destination.values(people, "id") == [(2,)]


def test_views_queries_and_unstable_filters_are_compared_in_the_staging_dataset(
    mirror, dataset, servers, people
):
    dataset.execute("CREATE VIEW $.v AS SELECT name FROM $.t; CREATE SCHEMA " + f"{dataset.name}_staging")
    subquery = f"id < (SELECT MAX(id) FROM {dataset.name}.t)"
    mirror.options = {
        "queries": [{"name": "q", "sql": f"SELECT * FROM {dataset.name}.t", "primary_keys": ["id"]}],
        "stream_options": {people: {"custom_where_clauses": [subquery]}},
    }
    assert "Set staging_dataset" in mirror.run(status=1, keeps_state=False).errors
    mirror = Pipeline(mirror.tap, **mirror.options, staging_dataset=f"{dataset.name}_staging")
    first = mirror.run()
    dataset.execute("DELETE FROM $.t WHERE id = 3")

    second = mirror.run()

    assert mirror.destination.values(dataset.stream("v"), "name") == [("a",), ("b",)]
    assert mirror.destination.values("q", "id") == [(1,), (2,)]
    assert mirror.destination.values(people, "id") == [(1,)]
    assert len(second.rows()) == 3
    written = {
        query.partition(" OPTIONS")[0] for query in servers.queries if query.startswith("CREATE OR REPLACE")
    }
    assert len(written) == 3
    assert all("expiration_timestamp" in query for query in servers.queries if query.startswith("CREATE OR"))
    other = Pipeline(mirror.tap, **mirror.options).run()
    assert {saved["changes"]["staged_as"] for saved in other.state["bookmarks"].values()}.isdisjoint(
        saved["changes"]["staged_as"] for saved in first.state["bookmarks"].values()
    )


def test_shards_are_compared_one_by_one_and_an_expired_one_keeps_its_rows(mirror, dataset):
    def shard(day, *names):
        return (
            f"CREATE OR REPLACE TABLE $.log_2024010{day} AS SELECT name FROM UNNEST({list(names)}) AS name;"
        )

    dataset.execute(shard(1, "a") + shard(2, "a", "b"))
    mirror.options = {"sharded_tables": ["log"]}
    first = mirror.run()
    dataset.execute(shard(2, "a", "c") + shard(3, "a") + "DROP TABLE $.log_20240101")

    second = mirror.run()

    assert mirror.destination.values(dataset.stream("log"), "_sdc_shard_date", "name") == [
        ("2024-01-01", "a"),
        ("2024-01-02", "a"),
        ("2024-01-02", "c"),
        ("2024-01-03", "a"),
    ]
    assert len(second.rows()) == 3
    assert not versions(first)
    assert first.state["bookmarks"][dataset.stream("log")]["changes"]["seen"].count("=") == 1
    assert not mirror.run().rows()


def test_streams_that_share_a_table_copy_together_and_never_erase_each_other(mirror, dataset, people):
    dataset.execute(f"CREATE TABLE $.u {KEYED}; INSERT INTO $.u VALUES (7, 'g')")
    mirror.options = {"stream_maps": {"*": {"__alias__": "both"}}}
    mirror.run()
    mirror.options["stream_options"] = {people: {"custom_where_clauses": ["id > 1"]}}

    for _ in range(2):
        mirror.run()
        assert (7,) in mirror.destination.values("both", "id")

    assert mirror.destination.values("both", "id") == [(2,), (3,), (7,)]


@pytest.mark.parametrize("has_staging", [False, True])
def test_a_difference_too_large_for_one_result_is_read_from_a_table(
    mirror, dataset, servers, people, has_staging
):
    dataset.execute("CREATE TABLE $.twins AS SELECT name FROM $.t")
    mirror.options = {
        "staging_dataset": dataset.name if has_staging else None,
        "catalog": mirror.tap.discover(),
    }
    too_large = failed_job("responseTooLarge", "Response too large to return.")

    def refuse_results(request):
        last = request.json["configuration"]["query"]["query"].rpartition(";\n")[2]
        return too_large(request) if last.startswith("SELECT") and "_sdc_deleted_at" in last else None

    servers.api.on("POST .*/jobs$", refuse_results)
    mirror.run()
    dataset.execute("DELETE FROM $.t WHERE id = 1; DELETE FROM $.twins WHERE name = 'a'")

    assert len(mirror.run().rows()) == 2
    assert mirror.destination.values(people, "name") == [("b",), ("c",)]
    assert mirror.destination.values(dataset.stream("twins"), "name") == [("b",), ("c",)]


@pytest.mark.parametrize("method", ["LOG_BASED", None])
def test_an_unchanged_table_runs_no_job_and_keeps_up_with_the_history(tap, dataset, servers, method):
    names = ["still", "written", "streaming", "expiring"]
    dataset.execute(
        "".join(
            f"CREATE TABLE $.{name} AS SELECT 1 AS id, DATE '2024-01-01' AS updated_at;" for name in names
        )
    )
    tables = TruthfulMetadata(servers, dataset)
    tables.facts["streaming"] = {"streamingBuffer": {}}
    tables.facts["expiring"] = {
        "timePartitioning": {"type": "DAY", "field": "updated_at", "expirationMs": "9"}
    }
    pipeline = Pipeline(tap, default_replication_method=method, skip_unchanged_tables=True)
    first = pipeline.run()
    tables.write("written", "INSERT INTO $.written VALUES (2, DATE '2023-12-31')")
    servers.api.requests.clear()

    second = pipeline.run()

    still = dataset.stream("still")
    assert {job["labels"]["stream"] for job in servers.jobs} == set(map(dataset.stream, names[1:]))
    assert second.column() == [2]
    assert second.state["bookmarks"][still] == first.state["bookmarks"][still]
    assert max(len(json.dumps(saved)) for saved in second.state["bookmarks"].values()) < 1000

    def in_2100(request):
        reply = request.forward()
        reply.headers["Date"] = "Fri, 01 Jan 2100 01:00:00 GMT"
        return reply

    servers.api.on("GET .*/tables/still$", in_2100)
    moved = pipeline.run(filter_tables=["still"]).state["bookmarks"][still]["changes"]["seen"]
    assert int(moved.partition("=")[0]) / 1e6 == pytest.approx(4102444800 - 30, abs=30)
