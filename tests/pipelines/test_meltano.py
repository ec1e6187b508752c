"""`meltano elt tap-bigquery target-jsonl`, with the repository's own meltano.yml."""

import importlib.metadata
from decimal import Decimal

from tests.support.command import parse
from tests.test_types import EVERY_TYPE, FULL_ROW, NULL_ROW

SHOP = """
CREATE TABLE $.orders (
  id INT64, status STRING, card STRING, items ARRAY<STRUCT<sku STRING, quantity INT64, cost NUMERIC>>,
  address STRUCT<city STRING, street STRING>, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.orders VALUES
  (1, 'new', '4111', [STRUCT('tea', 2, NUMERIC '1.5'), STRUCT('mug', 1, NUMERIC '4.25')],
   STRUCT('Leeds', 'Mill Lane'), TIMESTAMP '2024-03-01 09:00:00'),
  (2, 'new', '5500', [], NULL, TIMESTAMP '2024-03-01 10:00:00');
CREATE TABLE $.visits AS SELECT 1 AS id, 10 AS sequence UNION ALL SELECT 2, 20;
CREATE TABLE $.prices AS
  SELECT 1 AS id, TIMESTAMP '2024-01-01' AS updated_at, DATETIME '2024-01-01' AS checked
  UNION ALL SELECT 2, TIMESTAMP '2024-01-02', DATETIME '2024-01-02';
CREATE VIEW $.statuses AS SELECT DISTINCT status FROM $.orders;
"""


def ids(loaded, dataset):
    return {
        stream.removeprefix(dataset.stream("")): sorted(row["id"] for row in rows)
        for stream, rows in loaded.items()
    }


def test_invoke_prints_the_version(meltano):
    printed = meltano.run("invoke", "tap-bigquery", "--version").stdout

    assert f"tap-bigquery v{importlib.metadata.version('tap-bigquery')}" in printed


def test_every_type_arrives_without_any_rule(meltano, dataset):
    dataset.execute(EVERY_TYPE)

    rows = meltano.elt(dataset.name)[dataset.stream("t")]

    assert sorted(rows, key=lambda row: row["id"]) == [NULL_ROW, FULL_ROW]


def test_rules_choose_streams_fields_and_keys_and_a_second_run_resumes(meltano, dataset):
    dataset.execute(SHOP)
    orders, visits, prices = map(dataset.stream, ("orders", "visits", "prices"))
    meltano.add_to_extractor(
        select=[
            *(f"{stream}.*" for stream in (orders, visits, prices)),
            *(f"!{orders}.{field}" for field in ("card", "items.cost", "address.street")),
        ],
        metadata={
            visits: {"replication-method": "INCREMENTAL", "replication-key": "sequence"},
            prices: {"replication-method": "FULL_TABLE"},
        },
    )

    first = meltano.elt(dataset.name)
    dataset.execute("""
        UPDATE $.orders SET status = 'paid', updated_at = TIMESTAMP '2024-03-02' WHERE id = 1;
        INSERT INTO $.visits VALUES (3, 30)""")
    second = meltano.elt(dataset.name)

    assert ids(first, dataset) == {"orders": [1, 2], "visits": [1, 2], "prices": [1, 2]}
    assert ids(second, dataset) == {"orders": [1], "visits": [3], "prices": [1, 2]}
    assert second[orders] == [
        {
            "id": 1,
            "status": "paid",
            "items": [{"sku": "tea", "quantity": 2}, {"sku": "mug", "quantity": 1}],
            "address": {"city": "Leeds"},
            "updated_at": "2024-03-02T00:00:00.000000+00:00",
        }
    ]


def test_selecting_one_field_inside_an_array_sends_only_that(meltano, dataset):
    dataset.execute(SHOP)
    orders = dataset.stream("orders")
    meltano.add_to_extractor(select=[f"{orders}.items.cost"])

    (rows,) = meltano.elt(dataset.name).values()

    assert [row.get("items") for row in rows] == [[{"cost": Decimal("1.5")}, {"cost": Decimal("4.25")}], []]
    assert not rows[0].keys() & {"status", "card", "address"}


def test_a_rule_that_gives_only_a_replication_key_is_enough(meltano, dataset):
    """Discovery gives `visits` no key, and `prices` another."""
    dataset.execute(SHOP)
    visits, prices = map(dataset.stream, ("visits", "prices"))
    meltano.add_to_extractor(
        select=[f"{visits}.*", f"{prices}.*"],
        metadata={visits: {"replication-key": "sequence"}, prices: {"replication-key": "checked"}},
    )

    first = meltano.elt(dataset.name)
    dataset.execute("""
        INSERT INTO $.visits VALUES (3, 30);
        UPDATE $.prices SET checked = DATETIME '2024-02-01' WHERE id = 1""")
    second = meltano.elt(dataset.name)

    assert ids(first, dataset) == {"visits": [1, 2], "prices": [1, 2]}
    assert ids(second, dataset) == {"visits": [3], "prices": [1]}


def test_settings_of_every_kind_reach_the_tap(meltano, dataset, servers):
    dataset.execute(SHOP)
    orders = dataset.stream("orders")
    meltano.add_to_extractor(
        config={
            "auth_type": "service_account",
            "filter_tables": ["ord*"],
            "start_date": "2024-03-01T09:30:00Z",
            "job_labels": {"team": "data"},
            "stream_maps": {orders: {"card": "__NULL__", "items": "__NULL__"}},
            "flattening_enabled": True,
            "flattening_max_depth": 1,
        }
    )

    (rows,) = meltano.elt(dataset.name).values()

    assert [row["id"] for row in rows] == [2]
    assert rows[0].keys() == {"id", "status", "address__city", "address__street", "updated_at"}
    assert {job["labels"]["team"] for job in servers.jobs} == {"data"}


def test_a_failure_reaches_the_user_in_the_taps_words(meltano):
    meltano.add_to_extractor(config={"dataset_id": "misspelt"})

    log = meltano.run("elt", "tap-bigquery", "target-jsonl", status=1).stderr

    assert "misspelt" in log


def test_a_key_rule_beats_the_declared_key_and_the_log_names_the_stream(meltano, dataset):
    dataset.execute(f"{SHOP} CREATE TABLE $.rates AS SELECT CAST('nan' AS FLOAT64) AS rate")
    orders, rates = map(dataset.stream, ("orders", "rates"))
    meltano.add_to_extractor(
        select=[f"{orders}.id", f"{rates}.*"], metadata={orders: {"table-key-properties": ["id", "status"]}}
    )

    messages = [parse(line) for line in meltano.run("invoke", "tap-bigquery").stdout.splitlines()]
    log = meltano.run("elt", "tap-bigquery", "target-jsonl").stderr

    assert messages[0]["key_properties"] == ["id", "status"]
    assert messages[1]["record"]["status"] == "new"
    assert f"{rates}: 1 infinite or NaN" in log


def test_the_nulls_that_meltano_leaves_out_of_the_config_still_apply(meltano, dataset):
    dataset.execute(SHOP)
    orders, visits = map(dataset.stream, ("orders", "visits"))
    maps = {orders: {"card": None}, visits: {"id": "id", "__else__": None}, "__else__": None}
    meltano.add_to_extractor(config={"stream_maps": maps})

    loaded = meltano.elt(dataset.name)

    assert loaded.keys() == {orders, visits}
    assert loaded[orders][0].keys() == {"id", "status", "items", "address", "updated_at"}
    assert loaded[visits] == [{"id": 1}, {"id": 2}]
