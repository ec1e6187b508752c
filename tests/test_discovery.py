import json

from tap_bigquery.discovery import KIND, SHARDS
from tests.support.command import entry, metadata
from tests.support.http_server import refusal

DENIED = refusal(403, "accessDenied", "Access Denied: Permission bigquery.tables.list denied.")


def streams(catalog):
    return [each["stream"] for each in catalog["streams"]]


def test_an_entry_has_the_form_that_existing_users_rely_on(tap, dataset):
    dataset.execute("""
        CREATE TABLE $.`Order-Lines` (
          id INT64 NOT NULL OPTIONS (description = 'The line'), code STRING(5), born DATE, updated_at TIMESTAMP,
          o STRUCT<s STRING, b BOOL, t TIMESTAMP>, flags ARRAY<BOOL>, y ARRAY<BYTES>, n NUMERIC(10, 2), i INTERVAL,
          PRIMARY KEY (id) NOT ENFORCED) OPTIONS (description = 'All lines')
    """)

    (found,) = tap.discover()["streams"]

    name = dataset.stream("Order-Lines")
    assert {key: found[key] for key in found.keys() - {"schema", "metadata"}} == {
        "tap_stream_id": name,
        "stream": name,
        "table_name": "Order-Lines",
        "is_view": False,
        "key_properties": ["id"],
        "replication_method": "INCREMENTAL",
        "replication_key": "updated_at",
    }
    assert metadata(found) == {
        "inclusion": "available",
        "selected": True,
        "table-key-properties": ["id"],
        "forced-replication-method": "INCREMENTAL",
        "schema-name": dataset.name,
        "valid-replication-keys": ["born", "updated_at"],
    }
    assert [metadata(found, column)["inclusion"] for column in ("id", "born")] == ["automatic", "available"]
    stamp = {"type": ["string", "null"], "format": "date-time"}
    assert found["schema"]["description"] == "All lines"
    assert found["schema"]["properties"] == {
        "id": {
            "type": ["integer", "null"],
            "minimum": -(2**63),
            "maximum": 2**63 - 1,
            "description": "The line",
        },
        "code": {"type": ["string", "null"], "maxLength": 5},
        "born": {"type": ["string", "null"], "format": "date"},
        "updated_at": stamp,
        "o": {
            "type": ["object", "null"],
            "properties": {"s": {"type": ["string", "null"]}, "b": {"type": ["boolean", "null"]}, "t": stamp},
        },
        "flags": {"type": ["array", "null"], "items": {"type": ["boolean", "null"]}},
        "y": {"type": ["array", "null"], "items": {"type": ["string", "null"], "contentEncoding": "base16"}},
        "n": {"type": ["number", "null"]},
        "i": {"type": ["string", "null"], "format": "duration"},
    }


def test_the_key_is_the_named_column_then_the_best_ranked_name(tap, dataset):
    dataset.execute("""
        CREATE TABLE $.named (updated_at TIMESTAMP, Loaded DATE);
        CREATE TABLE $.ranked (created_at TIMESTAMP, last_modified DATETIME, modified_at DATE);
        CREATE TABLE $.wrong_type (loaded STRING, updated_at INT64, created_at TIMESTAMP);
        CREATE TABLE $.repeated (updated_at ARRAY<TIMESTAMP>, _sdc_batched_at TIMESTAMP);
        CREATE TABLE $.other (shipped_at TIMESTAMP);
    """)

    output = tap.run("--discover", replication_key_column="loaded")
    catalog = json.loads(output.stdout)

    assert {each["table_name"]: each.get("replication_key") for each in catalog["streams"]} == {
        "named": "Loaded",
        "ranked": "modified_at",
        "wrong_type": "created_at",
        "repeated": "_sdc_batched_at",
        "other": None,
    }
    assert entry(catalog, "other")["replication_method"] == "FULL_TABLE"
    assert metadata(entry(catalog, "other"))["valid-replication-keys"] == ["shipped_at"]
    assert "-wrong_type: replication key created_at." in output.log
    assert "-other: no replication key" in output.log


def test_every_kind_of_table_is_synced_by_a_route_that_serves_it(tap, dataset, servers):
    dataset.execute("""
        CREATE TABLE $.plain AS SELECT 1 AS id;
        CREATE VIEW $.seen AS SELECT id FROM $.plain;
        CREATE MATERIALIZED VIEW $.kept AS SELECT id FROM $.plain;
        CREATE SNAPSHOT TABLE $.snap CLONE $.plain;
        CREATE TABLE $.outside AS SELECT 1 AS id;
        CREATE TABLE $.streaming AS SELECT 1 AS id;
    """)
    servers.api.edit("GET .*/tables/outside$", lambda table: table.update(type="EXTERNAL"))
    servers.api.edit(
        "GET .*/tables/streaming$", lambda table: table.update(streamingBuffer={"estimatedRows": "1"})
    )
    catalog = tap.discover()

    output = tap.run(catalog=catalog)

    assert [each["table_name"] for each in catalog["streams"] if each["is_view"]] == ["kept", "seen"]
    assert output.records() == [{"id": 1}] * 6
    queried = {job["labels"]["stream"] for job in servers.jobs}
    assert queried == {dataset.stream(table) for table in ("kept", "outside", "seen", "streaming")}


def test_filters_apply_before_any_table_is_described(tap, dataset, servers):
    dataset.execute(
        "CREATE TABLE $.events_a (id INT64); CREATE TABLE $.events_b (id INT64); CREATE TABLE $.users (id INT64)"
    )

    output = tap.run("--discover", filter_tables=["events_*", "nothing*"])

    assert streams(json.loads(output.stdout)) == [dataset.stream("events_a"), dataset.stream("events_b")]
    assert not servers.api.seen("tables/users")
    assert "'nothing*' matches no table" in output.warnings


def test_a_denied_dataset_or_table_is_named_and_the_rest_are_discovered(tap, dataset, servers):
    names = [f"{dataset.name}_{number}" for number in range(5)]
    dataset.execute("".join(f"CREATE SCHEMA {name}; CREATE TABLE {name}.t (id INT64);" for name in names))
    dataset.execute(f"CREATE TABLE {names[0]}.locked (id INT64)")
    listed = [{"datasetReference": {"projectId": "demo-project", "datasetId": name}} for name in names]
    servers.api.on("GET .*/datasets$", {"datasets": listed})
    servers.api.on(f"GET .*/{names[2]}/tables$|tables/locked$", DENIED)
    servers.api.on(f"GET .*/{names[3]}/tables$", refusal(400, "invalid", "The linked dataset is unlinked"))

    output = tap.run("--discover", filter_schemas=[])

    assert streams(json.loads(output.stdout)) == [f"{name}-t" for name in names if name not in names[2:4]]
    assert f"Skipping dataset {names[2]}" in output.warnings
    assert f"Skipping dataset {names[3]}: The linked" in output.warnings
    assert f"Skipping {names[0]}-locked" in output.warnings


def test_nothing_readable_is_an_error(tap, servers):
    servers.api.on("GET .*/tables$", DENIED)

    assert "roles/bigquery.dataViewer" in tap.fail("--discover")


def test_a_misspelt_dataset_is_an_error(tap, dataset):
    output = tap.run("--discover", filter_schemas=[dataset.name, "shoop"], status=1)

    assert "'shoop'" in output.errors
    assert output.stdout == b""


def methods(output):
    found = json.loads(output.stdout)["streams"]
    return {each["stream"].rpartition("-")[2]: each["replication_method"] for each in found}


def test_the_default_method_applies_wherever_it_can(tap, dataset):
    dataset.execute("""
        CREATE TABLE $.keyed (updated_at TIMESTAMP); CREATE TABLE $.plain (id INT64);
        CREATE VIEW $.seen AS SELECT * FROM $.keyed; CREATE TABLE $.events_20240101 (id INT64);
        CREATE TABLE $.events_intraday_20240102 (id INT64)
    """)
    tap.config |= {"sharded_tables": ["events"], "queries": [{"name": "q", "sql": "SELECT 1 AS id"}]}
    everywhere = dict.fromkeys(("keyed", "plain", "seen", "events", "q"), "LOG_BASED")
    everywhere["events_intraday"] = "FULL_TABLE"

    unstaged = tap.run("--discover", default_replication_method="LOG_BASED")
    staged = tap.run("--discover", default_replication_method="LOG_BASED", staging_dataset=dataset.name)
    whole = tap.run("--discover", default_replication_method="FULL_TABLE")

    assert methods(unstaged) == everywhere | {"seen": "INCREMENTAL", "q": "FULL_TABLE"}
    assert unstaged.warnings.count("Set staging_dataset") == 2
    assert "-seen is a view" in unstaged.warnings
    assert (methods(staged), staged.warnings) == (everywhere, "")
    assert methods(whole) == dict.fromkeys(everywhere, "FULL_TABLE")
    assert b'"replication_key"' not in whole.stdout + staged.stdout


def test_intraday_tables_are_one_stream(tap, dataset):
    dataset.execute("""
        CREATE TABLE $.events_20240101 (old INT64); CREATE TABLE $.events_20240102 (id INT64);
        CREATE TABLE $.logs_20240101 (id INT64); CREATE TABLE $.app_intraday_20240101 (id INT64);
        CREATE TABLE $.events_intraday_20240103 (id INT64);
        CREATE TABLE $.events_intraday_20240104 (id INT64, new_one DATE)
    """)
    tap.config["sharded_tables"] = ["events", "logs", "app"]

    catalog = tap.discover()

    assert streams(catalog) == [
        dataset.stream(name) for name in ("app_intraday", "events", "events_intraday", "logs")
    ]
    intraday = entry(catalog, "events_intraday")
    assert list(intraday["schema"]["properties"]) == ["_sdc_shard_date", "id", "new_one"]
    assert (intraday["replication_method"], metadata(intraday)[KIND]) == ("FULL_TABLE", SHARDS)


def test_shards_share_columns_of_any_case_and_end_date_bounds_them(tap, dataset, servers):
    dataset.execute("""
        CREATE TABLE $.logs_20240101 AS SELECT 1 AS ID, STRUCT('a' AS NAME) AS Who, [STRUCT(1 AS N)] AS Items;
        CREATE TABLE $.logs_20240102 AS SELECT 2 AS id, STRUCT('b' AS name, 3 AS age) AS who, [STRUCT(2 AS n)] AS items;
        CREATE TABLE $.logs_20240103 AS SELECT 3 AS id, 'x' AS too_late
    """)
    tap.config["sharded_tables"] = ["logs"]

    catalog = tap.discover(end_date="2024-01-03")
    assert not servers.api.seen("logs_20240103")
    dataset.execute("DROP TABLE $.logs_20240103")

    assert tap.run(catalog=catalog).records() == [
        {"_sdc_shard_date": "2024-01-01", "id": 1, "who": {"name": "a", "age": None}, "items": [{"n": 1}]},
        {"_sdc_shard_date": "2024-01-02", "id": 2, "who": {"name": "b", "age": 3}, "items": [{"n": 2}]},
    ]


def test_a_pattern_that_matches_nothing_gets_its_likely_cause(tap, dataset):
    dataset.execute(
        "CREATE TABLE $.orders (id INT64);"
        + "".join(f"CREATE TABLE $.logs_2024010{day} (id INT64);" for day in "12345")
    )
    causes = {
        "shop.orders": "without the dataset: write 'orders'",
        "shop-orders": "not the stream's: write 'orders'",
        "ord%": "write 'ord*'",
        "ord.*": "write 'ord*'",
        "ORDERS": "Case matters",
        "ordres": "Did you mean 'orders'",
        "orders,users": "an item of its own",
        "users": "Check filter_schemas",
        "logs_*": "without the date: write 'logs'",
    }

    output = tap.run("--discover", filter_tables=[*causes], sharded_tables=["logs_*"])

    for pattern, cause in causes.items():
        (line,) = (line for line in output.lines("WARNING") if f"'{pattern}' matches no" in line)
        assert cause in line
    assert "Add 'logs' to sharded_tables" in output.warnings
    assert not tap.run("--discover", filter_tables=["orders"]).warnings


def test_a_view_is_typed_as_it_is_today(tap, dataset, servers):
    dataset.execute("CREATE VIEW $.t AS SELECT STRUCT('first' AS a, 'second' AS b) AS s, 1 AS added")
    members = [{"name": "b", "type": "STRING", "description": "Kept"}, {"name": "a", "type": "STRING"}]
    stale = {"fields": [{"name": "s", "type": "RECORD", "fields": members}]}
    servers.api.edit("GET .*/tables/t$", lambda view: view.update(schema=stale))

    output = tap.run(storage_read_endpoint=None)

    assert output.records() == [{"s": {"a": "first", "b": "second"}, "added": 1}]
    assert output.schema()["s"]["properties"]["b"]["description"] == "Kept"

    servers.api.on("POST .*/jobs$", refusal(403, "accessDenied", "No bigquery.jobs.create permission"))
    assert list(entry(tap.discover(), "t")["schema"]["properties"]) == ["s"]


def test_patterns_that_a_catalog_overrides_are_named(tap, dataset):
    names = ("orders", "logs_20240101", "events_20240101")
    dataset.execute("".join(f"CREATE TABLE $.{name} AS SELECT 1 AS id;" for name in names))
    catalog = tap.discover(sharded_tables=["events"])

    agreeing = tap.run(catalog=catalog, filter_tables=["orders", "logs_*", "events_2024*"])
    overridden = tap.run(catalog=catalog, filter_tables=["orders"], sharded_tables=["logs"])

    assert "overridden" not in agreeing.warnings
    assert (
        "filter_tables is overridden by the catalog, which selects logs_20240101 and 1 more"
        in overridden.warnings
    )
    assert "sharded_tables: 'logs' is overridden" in overridden.warnings
