import datetime as dt

import pytest

from tests.support.command import entry, metadata
from tests.support.read_server import BROKEN


@pytest.fixture
def events(tap):
    tap.config["sharded_tables"] = ["event*"]
    return tap


def shards(dataset, *days, base="events"):
    dataset.execute("".join(f"CREATE TABLE $.{base}_202401{day:02} AS SELECT {day} AS id;" for day in days))


def bare(dataset, value):
    return {"bookmarks": {dataset.stream("events"): {"replication_key_value": value}}}


def test_only_names_ending_in_a_date_are_shards(events, dataset):
    others = [
        "events_fresh_20240101",
        "events_20241301",
        "events_202401011",
        "users_20240101",
    ]
    shards(dataset, 2, 1)
    dataset.execute("".join(f"CREATE TABLE $.{name} AS SELECT 0 AS id;" for name in others))

    catalog = events.discover(filter_schemas=None, dataset_id=dataset.name)
    output = events.run(catalog=catalog)

    assert {each["table_name"] for each in catalog["streams"]} == {"events", *others}
    assert output.records(dataset.stream("events")) == [
        {"_sdc_shard_date": "2024-01-01", "id": 1},
        {"_sdc_shard_date": "2024-01-02", "id": 2},
    ]
    assert output.state["bookmarks"][dataset.stream("events")]["replication_key_value"] == "20240102"


def test_a_catalog_that_names_one_shard_still_works(events, dataset):
    shards(dataset, 1, 2)

    catalog = events.discover(sharded_tables=[], filter_tables=["events_20240102"])

    assert events.run(catalog=catalog).records() == [{"id": 2}]


@pytest.mark.parametrize("route", ["storage", "rest", "export"])
def test_ga360_drift_selection_and_visits_that_cross_midnight(tap, dataset, bucket, route):
    visit = "'7' AS fullVisitorId, 100 AS visitId"
    dataset.execute(f"""
        CREATE TABLE $.ga_sessions_20170630 AS SELECT {visit}, 100 AS visitStartTime, 'x' AS retired,
          [STRUCT(1 AS number, STRUCT('a' AS sku) AS product)] AS hits;
        CREATE TABLE $.ga_sessions_20170701 AS SELECT {visit}, 200 AS visitStartTime, 'c' AS clientId,
          [STRUCT(2 AS number, STRUCT('b' AS sku, 'SALE' AS coupon) AS product)] AS hits
    """)
    catalog = tap.discover()
    for path in (["visitStartTime"], ["hits", "product", "sku"]):
        metadata(entry(catalog, "ga_sessions"), *path)["selected"] = False
    settings = {"rest": {"storage_read_endpoint": None}, "export": {"google_storage_bucket": bucket}}.get(
        route, {}
    )

    output = tap.run(catalog=catalog, **settings)

    shared = {"fullVisitorId": "7", "visitId": 100}
    assert output.rows() == [
        shared
        | {
            "_sdc_shard_date": "2017-06-30",
            "visitStartTime": 100,
            "retired": "x",
            "clientId": None,
            "hits": [{"number": 1, "product": {"coupon": None}}],
        },
        shared
        | {
            "_sdc_shard_date": "2017-07-01",
            "visitStartTime": 200,
            "retired": None,
            "clientId": "c",
            "hits": [{"number": 2, "product": {"coupon": "SALE"}}],
        },
    ]
    assert output.of_type("SCHEMA")[0]["key_properties"] == ["fullVisitorId", "visitId", "visitStartTime"]
    later = tap.run(catalog=catalog, start_date="2017-07-01", **settings)
    assert later.rows() == output.rows()[1:]


def test_an_array_that_an_older_shard_lacks_is_empty(events, dataset):
    dataset.execute("""
        CREATE TABLE $.events_20240101 AS SELECT STRUCT('x' AS name) AS device;
        CREATE TABLE $.events_20240102 AS SELECT STRUCT('y' AS name, [1] AS codes) AS device, ['a'] AS tags
    """)

    output = events.run()

    assert output.column("tags") == [[], ["a"]]
    assert output.column("device") == [{"name": "x", "codes": []}, {"name": "y", "codes": [1]}]


def test_starting_afresh_without_a_catalog_finds_the_columns_of_old_shards(events, dataset):
    dataset.execute("CREATE TABLE $.events_20240101 AS SELECT 1 AS id, 'x' AS retired")
    shards(dataset, 20)
    filtered = events.run(stream_options={"*": {"custom_where_clauses": ["id > 1"]}})

    assert events.run(state=filtered.state).column("retired") == ["x", None]


def test_a_type_conflict_names_the_shard_and_field_unless_that_is_deselected(events, dataset):
    dataset.execute("""
        CREATE TABLE $.events_20240101 AS SELECT 1 AS id, STRUCT(1 AS code, 'x' AS name) AS device;
        CREATE TABLE $.events_20240102 AS SELECT 2 AS id, STRUCT('2' AS code, 'y' AS name) AS device
    """)
    catalog = events.discover()

    assert "'device.code' is INT64 in shard events_20240101 but STRING in events_20240102" in events.fail(
        catalog=catalog
    )
    metadata(entry(catalog, "events"), "device", "code")["selected"] = False
    assert events.run(catalog=catalog).column("device") == [{"name": "x"}, {"name": "y"}]


def test_rewritten_and_late_days_are_read_again_and_unchanged_ones_are_not(events, dataset):
    shards(dataset, 1, 10, 12, 13)
    first = events.run()
    quiet = events.run(state=first.state)
    dataset.execute(
        "".join(f"CREATE OR REPLACE TABLE $.events_202401{day:02} AS SELECT {-day} AS id;" for day in (1, 10))
    )
    shards(dataset, 11, 14)
    third = events.run(state=quiet.state)

    assert (first.column(), quiet.column()) == ([1, 10, 12, 13], [])
    assert (third.column(), third.bookmark) == ([-10, 11, 14], "20240114")
    assert events.run(state=third.state).column() == []


def test_a_rewritten_day_sends_only_its_new_rows_and_an_unchanged_one_runs_no_job(events, dataset, servers):
    def rewrite(rows):
        select = f"SELECT MOD(n, 50) AS id FROM UNNEST(GENERATE_ARRAY(1, {rows})) AS n"
        dataset.execute(f"CREATE OR REPLACE TABLE $.events_20240102 AS {select}")

    events.config["skip_unchanged_tables"] = True
    shards(dataset, 1)
    rewrite(100)
    first = events.run()
    rewrite(105)
    servers.api.reset()
    second = events.run(state=first.state)

    assert sorted(second.column()) == [1, 2, 3, 4, 5]
    assert not any("events_20240101" in query for query in servers.queries)


def test_intraday_tables_are_one_stream_that_outlives_them(events, dataset):
    shards(dataset, 1)
    shards(dataset, 2, base="events_intraday")
    catalog, stream = events.discover(), dataset.stream("events_intraday")
    first = events.run(catalog=catalog)
    dataset.execute("DROP TABLE $.events_intraday_20240102")

    second = events.run(catalog=catalog, state=first.state)

    assert (first.column(stream=stream), second.column(stream=stream)) == ([2], [])
    assert second.of_type("ACTIVATE_VERSION", stream)


def test_a_bare_bookmark_begins_with_its_own_shard(events, dataset):
    shards(dataset, 1, 2, 3)

    first = events.run(state=bare(dataset, "20240102"), start_date="2024-01-03")

    assert first.column() == [2, 3]
    assert events.run(state=events.run(state=bare(dataset, "20240102")).state).column() == []
    assert "'yesterday' is not a date" in events.fail(state=bare(dataset, "yesterday"))


def test_a_half_read_shard_starts_over(events, dataset, servers):
    shards(dataset, 1)
    dataset.execute("CREATE TABLE $.events_20240102 AS SELECT id FROM UNNEST(GENERATE_ARRAY(2, 3001)) AS id")
    servers.read.fail_at(2000, BROKEN)

    failed = events.run(status=1)

    assert (len(failed.records()), failed.bookmark) == (2001, "20240101")
    assert events.run(state=failed.state).column() == list(range(2, 3002))


def test_a_future_shard_is_sent_but_not_bookmarked(events, dataset):
    shards(dataset, 1)
    dataset.execute("CREATE TABLE $.events_99991231 AS SELECT 9 AS id")

    output = events.run()

    assert (output.column(), output.bookmark) == ([1, 9], "20240101")


def test_ten_years_of_shards_sync_a_new_day_without_describing_them_all(events, dataset, servers):
    shards(dataset, *range(1, 11))
    state = events.run().state
    shards(dataset, 11)
    days = (dt.date(2024, 1, 11) - dt.timedelta(age) for age in range(3650))
    reference = {"projectId": "demo-project", "datasetId": dataset.name}
    servers.api.reset()
    servers.api.on(
        "GET .*/tables$",
        {"tables": [{"tableReference": reference | {"tableId": f"events_{day:%Y%m%d}"}} for day in days]},
    )

    assert events.run(state=state).column() == [11]
    assert len({request.path for request in servers.api.seen("GET .*/tables/")}) == 9


@pytest.mark.parametrize("file_format", ["jsonl", "parquet"])
def test_a_struct_that_no_recent_shard_has_still_flattens(events, dataset, file_format):
    dataset.execute(
        "CREATE TABLE $.events_20240101 AS SELECT 1 AS id, STRUCT(1 AS a, [STRUCT(2 AS c)] AS b) AS old"
    )
    shards(dataset, 2)
    catalog = events.discover()
    settings = {"flattening_enabled": True, "flattening_max_depth": 2, "start_date": "2024-01-02"}

    (row,) = events.run(
        catalog=catalog, batch_config={"encoding": {"format": file_format}}, **settings
    ).rows()

    assert (row["id"], row["old__a"], row["old__b"]) == (2, None, None)
