"""The replication rules, through the real command. Each runs by query and by export."""

import datetime as dt
import json
import re
import signal

import pytest

from tests.support.command import entry, finish, metadata, parse, with_key

TEN = "2024-01-01T10:00:00.000000+00:00"


@pytest.fixture(params=["query", "export"])
def either(request, tap, bucket):
    if request.param == "export":
        tap.config["google_storage_bucket"] = bucket
    return tap


def table(dataset, key_type, *keys):
    dataset.execute(f"CREATE TABLE $.t (id INT64, updated_at {key_type})")
    add(dataset, key_type, 1, *keys)


def add(dataset, key_type, first_id, *keys):
    rows = [f"({row}, CAST({json.dumps(key)} AS {key_type}))" for row, key in enumerate(keys, first_id)]
    if rows:
        dataset.execute(f"INSERT INTO $.t VALUES {', '.join(rows)}")


def saved(dataset, value, key="updated_at", **extra):
    return {
        "bookmarks": {dataset.stream("t"): {"replication_key": key, "replication_key_value": value, **extra}}
    }


def parameters(job):
    given = job["query"].get("queryParameters", [])
    return {each["name"]: (each["parameterType"]["type"], each["parameterValue"]["value"]) for each in given}


def test_without_late_row_days_it_is_the_plain_query_and_a_quiet_run_costs_one_probe(
    either, dataset, servers
):
    either.config["late_row_days"] = 0
    table(dataset, "TIMESTAMP", "2024-01-01 10:00:00", "2024-01-01 09:00:00", "2024-01-01 10:00:00")
    first = either.run()
    servers.api.reset()
    quiet = either.run(state=first.state)
    probes = servers.queries
    add(dataset, "TIMESTAMP", 4, "2024-01-01 10:00:00.000001", "2024-01-01 10:00:00")
    third = either.run(state=quiet.state)

    assert (sorted(first.column()), first.bookmark) == ([1, 2, 3], TEN)
    assert (quiet.rows(), quiet.state) == ([], first.state)
    assert len(probes) == 1
    assert "`id`" not in probes[0]
    assert third.column() == [4]
    assert "`updated_at` > @bookmark" in servers.queries[-1]
    assert not re.search(">=|SYSTEM_TIME|MD5", "".join(servers.queries))
    assert parameters(servers.jobs[-1])["bookmark"] == ("TIMESTAMP", "2024-01-01 10:00:00.000000+00:00")
    assert ("watermark" in parameters(servers.jobs[-1])) == ("google_storage_bucket" in either.config)


def test_late_tied_and_changed_rows_arrive_once_and_nothing_else_does(either, dataset):
    table(
        dataset,
        "TIMESTAMP",
        "2024-01-01 09:59:30",
        "2024-01-01 10:00:00",
        "2023-01-01 00:00:00",
        "2023-01-02 00:00:00",
    )
    first = either.run()
    add(dataset, "TIMESTAMP", 5, "2024-01-01 09:59:40", "2024-01-01 10:00:00", "2020-01-01 00:00:00")
    add(dataset, "TIMESTAMP", 3, "2023-01-01 00:00:00")
    dataset.execute("UPDATE $.t SET updated_at = TIMESTAMP '2024-01-01 10:05:00' WHERE id = 1")
    second = either.run(state=first.state)

    assert sorted(second.column()) == [1, 3, 5, 6, 7]
    assert "guarantee: every insert and update" in second.log
    assert first.warnings.count("stream_options") == 1
    assert not either.run(state=second.state).rows()


def test_null_future_and_open_day_keys_are_not_bookmarked_and_repeat_only_without_history(either, dataset):
    today = dt.datetime.now(dt.UTC).date().isoformat()
    table(dataset, "DATE", "2024-01-01", "9999-12-31", None, None, today)
    dataset.execute("CREATE VIEW $.v AS SELECT * FROM $.t")
    first = either.run()
    add(dataset, "DATE", 6, "2024-01-02", today, None)
    second = either.run(state=first.state)

    assert {saved["replication_key_value"] for saved in first.state["bookmarks"].values()} == {"2024-01-01"}
    assert first.warnings.count("2 rows have a NULL updated_at") == 2
    assert "1 rows have a future updated_at" in first.warnings
    assert sorted(second.column(stream=dataset.stream("t"))) == [6, 7, 8]
    assert sorted(second.column(stream=dataset.stream("v"))) == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("keys", [(), (None,), ("0001-01-01 00:00:00",)], ids=["empty", "all-null", "least"])
def test_tables_with_no_usable_key(either, dataset, keys):
    table(dataset, "TIMESTAMP", *keys)

    first = either.run()
    second = either.run(state=first.state)

    assert len(first.rows()) == len(keys)
    assert not second.rows()


def test_a_run_killed_inside_a_tie_loses_nothing_and_resumes_near_its_end(tap, dataset):
    dataset.execute("""
        CREATE TABLE $.t AS
        SELECT id, TIMESTAMP_SECONDS(1700000000 + LEAST(id, 70000)) AS updated_at
        FROM UNNEST(GENERATE_ARRAY(1, 120000)) AS id
    """)
    process = tap.start()
    delivered, state, since_state = set(), None, 0
    with open(process.stdout.fileno(), "rb", closefd=False) as lines:
        while len(delivered) < 85_000:
            message = parse(lines.readline())
            if message["type"] == "STATE":
                state, since_state = message["value"], 0
            elif message["type"] == "RECORD":
                delivered.add(message["record"]["id"])
                assert (since_state := since_state + 1) <= 50_000
    process.send_signal(signal.SIGKILL)
    finish(process)
    resumed = tap.run(state=state).column()
    dataset.execute(f"INSERT INTO $.t VALUES (0, TIMESTAMP_SECONDS({1700000000 + min(resumed) - 5}))")

    assert delivered | set(resumed) == set(range(1, 120_001))
    assert min(resumed) > 35_000
    assert 0 in tap.run(state=state).column()


@pytest.mark.parametrize(
    ("key_type", "value", "bound", "expected"),
    [
        pytest.param("DATETIME", TEN, "2024-01-01 10:00:00.000000", [3], id="datetime-with-offset"),
        pytest.param(
            "TIMESTAMP", "2024-01-01T12:00:00+02:00", "2024-01-01 10:00:00.000000+00:00", [3], id="other-zone"
        ),
        pytest.param("TIMESTAMP", "2024-01-01", "2023-12-31 23:59:59.999999+00:00", [2, 3], id="was-a-date"),
        pytest.param("DATE", TEN, "2023-12-31", [2, 3], id="was-a-timestamp"),
    ],
)
def test_an_inherited_bookmark_is_bound_as_the_columns_type(
    tap, dataset, servers, key_type, value, bound, expected
):
    keys = ["2023-12-31 10:00:00", "2024-01-01 10:00:00", "2024-01-02 10:00:00"]
    table(dataset, key_type, *(key[:10] if key_type == "DATE" else key for key in keys))
    leftovers = {
        "replication_key_signpost": TEN,
        "starting_replication_value": None,
        "progress_markers": {"Note": "x"},
    }

    output = tap.run(state=saved(dataset, value, **leftovers))

    assert output.column() == expected
    assert parameters(servers.jobs[-1])["bookmark"] == (key_type, bound)


def test_an_inherited_bookmark_on_an_open_day_steps_back(tap, dataset):
    today = dt.datetime.now(dt.UTC).date().isoformat()
    table(dataset, "DATE", "2024-01-01", today)

    output = tap.run(state=saved(dataset, today))

    assert output.column() == [2]
    assert output.bookmark < today


def test_an_inherited_future_bookmark_is_dropped(tap, dataset):
    table(dataset, "TIMESTAMP", "2024-01-01 10:00:00")

    output = tap.run(state=saved(dataset, "2999-01-01T00:00:00+00:00"))

    assert (output.column(), output.bookmark) == ([1], TEN)
    assert "is in the future" in output.warnings


@pytest.mark.parametrize(
    ("value", "extra", "named"),
    [
        ("') OR 1=1 --", {}, "') OR 1=1 --"),
        (TEN, {"late_rows": {"format": 2}}, "newer tap-bigquery"),
        (TEN, {"late_rows": {"format": 1, "type": "TIMESTAMP"}}, "late_rows"),
        (TEN, {"changes": {"format": 3}}, "newer tap-bigquery"),
        (TEN, {"changes": {"format": 2, "kind": "key", "seen": 1}}, "changes entry is damaged"),
    ],
)
def test_unreadable_state_is_an_error_and_is_kept(tap, dataset, servers, value, extra, named):
    table(dataset, "TIMESTAMP", "2024-01-01 10:00:00")
    state = saved(dataset, value, **extra)

    output = tap.run(state=state, status=1)

    assert dataset.stream("t") in output.errors
    assert named in output.errors
    assert output.state == state
    assert not servers.jobs


def test_a_changed_key_starts_afresh_and_a_deselected_key_still_replicates(either, dataset):
    table(dataset, "TIMESTAMP", "2024-01-01 10:00:00")
    catalog = either.discover()
    metadata(entry(catalog, "t"), "updated_at")["selected"] = False

    output = either.run(catalog=catalog, state=saved(dataset, "2025-01-01T00:00:00Z", key="created_at"))

    assert (output.rows(), output.bookmark) == ([{"id": 1}], TEN)


@pytest.mark.parametrize(
    ("key_type", "keys", "bookmark"),
    [
        ("INT64", [-1, 0], 0),
        ("BIGNUMERIC", ["1", "1.000000000000000001"], "1.000000000000000001"),
        ("STRING", ["a", "b' OR TRUE --\\"], "b' OR TRUE --\\"),
    ],
)
def test_other_key_types_check_their_tie_and_ignore_start_date(tap, dataset, key_type, keys, bookmark):
    table(dataset, key_type, *keys)
    tap.config["start_date"] = "2030-01-01"
    catalog = with_key(tap.discover(), "updated_at")
    first = tap.run(catalog=catalog)
    add(dataset, key_type, 3, keys[-1])

    assert (first.column(), first.bookmark) == ([1, 2], bookmark)
    assert sorted(tap.run(catalog=catalog, state=first.state).column()) == [3]


@pytest.mark.parametrize(
    ("key", "named"), [("nowhere", "is not a column"), ("updated_at", "cannot be a replication key")]
)
def test_an_unusable_key_is_an_error(tap, dataset, key, named):
    table(dataset, "FLOAT64", 1)

    assert named in tap.fail(catalog=with_key(tap.discover(), key))


def test_start_date_is_inclusive_and_floors_rereads_but_yields_to_a_bookmark(tap, dataset):
    table(dataset, "TIMESTAMP", "2024-01-01 08:00:00", "2024-01-01 09:00:00", "2024-01-01 10:00:00")
    tap.config["start_date"] = "2024-01-01T09:00:00Z"
    first = tap.run()

    assert first.column() == [2, 3]
    assert tap.run(state=first.state, lookback_seconds=86_400).column() == [2, 3]
    assert tap.run(state=saved(dataset, "2024-01-01T07:00:00Z")).column() == [1, 2, 3]


def test_lookback_rereads_a_margin_and_the_check_can_be_turned_off(tap, dataset):
    table(dataset, "TIMESTAMP", "2024-01-01 09:00:00", "2024-01-01 09:59:00")

    output = tap.run(state=saved(dataset, TEN), lookback_seconds=120, late_row_days=0)

    assert output.column() == [2]
    assert output.bookmark == TEN


def test_a_view_that_computes_its_key_is_not_cut_off(either, dataset):
    dataset.execute("CREATE VIEW $.t AS SELECT 1 AS id, CURRENT_TIMESTAMP() AS updated_at")

    first = either.run()

    assert first.column() == either.run(state=first.state).column() == [1]


def test_a_row_that_lands_between_probe_and_read_is_not_lost(either, dataset, servers):
    table(dataset, "TIMESTAMP", "2024-01-01 10:00:00")

    def land_before_the_second_job(_):
        if len(servers.jobs) == 2:
            add(dataset, "TIMESTAMP", 2, "2024-01-01 11:00:00")

    servers.api.on("POST .*/jobs$", land_before_the_second_job)
    first = either.run()

    assert first.bookmark == TEN
    assert first.column() == [1]
    assert either.run(state=first.state).column() == [2]


def test_a_result_out_of_order_is_never_bookmarked(tap, dataset, servers):
    table(dataset, "TIMESTAMP", "2024-01-01 09:00:00", "2024-01-01 10:00:00")

    def reverse(request):
        job = request.json
        query = job["configuration"]["query"]
        query["query"] = query["query"].replace(" ASC ", " DESC ")
        return request.forward(job)

    servers.api.on("POST .*/jobs$", reverse)
    output = tap.run(status=1)

    assert "out of order" in output.errors
    assert output.bookmark is None


def test_a_large_first_load_into_files_is_sorted_only_if_primary_keys_repeat(tap, dataset, servers):
    for name, identity in (("unique", "n"), ("versions", "MOD(n, 1000)")):
        select = f"SELECT {identity} AS id, TIMESTAMP_SECONDS(n) AS updated_at"
        dataset.execute(f"CREATE TABLE $.`{name}` AS {select} FROM UNNEST(GENERATE_ARRAY(1, 200000)) AS n")
    servers.read.rows_per_message = 50_000

    output = tap.run(
        batch_config={"encoding": {"format": "arrow"}}, stream_options={"*": {"primary_keys": ["id"]}}
    )

    assert ["`versions`" in query for query in servers.queries if "ORDER BY" in query] == [True]
    assert output.log.count("200,000 rows in") == 2
    assert {saved["replication_key_value"][:19] for saved in output.state["bookmarks"].values()} == {
        "1970-01-03T07:33:20"
    }
