"""Tables beyond one query's limits, against a server that enforces those limits and counts the bill."""

import itertools

import pytest

from tests.support.billing import HugeTable
from tests.support.command import entry, with_key
from tests.support.read_server import EXPIRED, NO_ROLE

MONTH = [None, *range(720)]
REPEATING = [place % 100 for place in range(len(MONTH))]


@pytest.fixture(autouse=True)
def only_t(tap):
    tap.config["filter_tables"] = ["t"]


def assert_complete(output, table):
    assert sorted(output.column("payload")) == sorted(f"v{place}" for place in range(len(table.keys)))
    assert output.bookmark == max(filter(None, table.keys)).isoformat(timespec="microseconds")


def assert_sorted(output):
    keys = [key or "" for key in output.column("updated_at")]
    assert keys == sorted(keys)


def checkpoints(output):
    return [
        message["value"] for message in output.of_type("STATE") if any(message["value"]["bookmarks"].values())
    ]


@pytest.mark.parametrize("layout", ["partitioned", "clustered"])
def test_windows_that_prune_are_sorted_and_cost_no_more(tap, dataset, servers, layout):
    table = HugeTable(servers, dataset, MONTH, layout=layout, ids=REPEATING)

    output = tap.run()

    assert_complete(output, table)
    assert_sorted(output)
    assert not table.refusals
    assert table.cost < 1.15
    assert len(checkpoints(output)) > 10


def test_windows_resume_one_by_one(tap, dataset, servers):
    table = HugeTable(servers, dataset, MONTH, layout="partitioned", gib=9)
    whole = tap.run()
    state = checkpoints(whole)[2]
    before = itertools.takewhile(lambda message: message.get("value") != state, whole.messages)

    resumed = tap.run(state=state)

    earlier = [message["record"]["id"] for message in before if message["type"] == "RECORD"]
    assert sorted(earlier + resumed.column()) == list(range(len(table.keys)))


@pytest.mark.parametrize("layout", [None, "clustered in vain"])
def test_windows_that_do_not_prune_are_read_directly(tap, dataset, servers, layout):
    table = HugeTable(servers, dataset, MONTH, layout=layout)

    output = tap.run()

    assert_complete(output, table)
    assert not table.refusals
    assert table.cost <= 2
    assert len(checkpoints(output)) > 1


def test_a_direct_window_that_outlasts_its_session_is_divided(tap, dataset, servers):
    HugeTable(servers, dataset, MONTH)
    servers.read.rows_per_message = 10
    servers.read.fail_at(100, EXPIRED, times=100)

    assert set(tap.run().column()) == set(range(len(MONTH)))


@pytest.mark.parametrize("is_view", [False, True], ids=["table-of-unknown-size", "view"])
def test_a_refused_query_is_divided_again(tap, dataset, servers, is_view):
    table = HugeTable(servers, dataset, MONTH, layout="partitioned", is_view=is_view, knows_size=False)

    output = tap.run()

    assert_complete(output, table)
    assert_sorted(output)
    assert len(table.refusals) > 1
    assert table.cost <= 2


def test_a_single_huge_tie_is_read_unsorted(tap, dataset, servers):
    hours = [*range(40), *[50] * 300, *range(60, 100)]
    table = HugeTable(
        servers, dataset, hours, layout="clustered", ids=[place % 350 for place in range(len(hours))]
    )

    output = tap.run()

    assert_complete(output, table)
    assert_sorted(output)
    assert table.cost <= 2


def test_repeating_primary_keys_that_cannot_be_sorted_cheaply_need_a_staging_dataset(tap, dataset, servers):
    table = HugeTable(servers, dataset, MONTH, ids=REPEATING)

    stopped = tap.run(status=1)
    spent_before_stopping = table.cost
    output = tap.run(staging_dataset=dataset.name)

    assert "Set staging_dataset" in stopped.errors
    assert not stopped.records()
    assert spent_before_stopping < 0.2
    assert_complete(output, table)
    assert_sorted(output)
    assert len(servers.api.seen("DELETE .*/tap_bigquery_")) == 1


@pytest.mark.parametrize("method", ["FULL_TABLE", "INCREMENTAL"])
def test_a_large_view_goes_through_a_staging_dataset_or_the_bucket(tap, dataset, servers, bucket, method):
    table = HugeTable(servers, dataset, MONTH, is_view=True, gib=12)
    catalog = tap.discover()
    entry(catalog, "t")["replication_method"] = method

    assert "staging_dataset" in tap.fail(catalog=catalog)
    for way in ({"staging_dataset": f"demo-project.{dataset.name}"}, {"google_storage_bucket": bucket}):
        assert sorted(tap.run(catalog=catalog, **way).column()) == list(range(len(table.keys)))


def test_without_the_read_role_an_unsorted_query_serves_up_to_its_limit(tap, dataset, servers):
    table = HugeTable(servers, dataset, MONTH, gib=8)
    servers.read.before_session = lambda _: NO_ROLE

    assert_complete(tap.run(), table)
    assert table.cost < 1.15


def test_a_huge_export_is_sorted_only_if_it_must_be(tap, dataset, servers, bucket):
    table = HugeTable(servers, dataset, MONTH)

    assert_complete(tap.run(google_storage_bucket=bucket), table)
    assert table.cost < 1.15


PARTITIONINGS = {
    "column": ("day DATE", "day", "DATE '2020-01-01'"),
    "range": ("day INT64", "RANGE_BUCKET(day, GENERATE_ARRAY(0, 100, 10))", "5000"),
    "ingestion": ("day INT64", "_PARTITIONDATE", "1"),
}


@pytest.mark.parametrize("route", ["storage", "export"])
@pytest.mark.parametrize("kind", PARTITIONINGS)
def test_a_required_partition_filter_hides_no_row(tap, dataset, servers, bucket, kind, route):
    column, expression, old = PARTITIONINGS[kind]
    insert = "INSERT INTO $.t (id, day, updated_at) VALUES"
    dataset.execute(f"""
        CREATE TABLE $.t (id INT64, {column}, updated_at TIMESTAMP) PARTITION BY {expression}
        OPTIONS (require_partition_filter = true);
        {insert} (1, NULL, TIMESTAMP '2024-01-01 10:00:00'), (2, {old}, TIMESTAMP '2024-01-01 09:00:00')
    """)
    tap.config["google_storage_bucket"] = bucket if route == "export" else None
    catalog = tap.discover()
    first = tap.run(catalog=catalog)
    dataset.execute(f"{insert} (3, {old}, TIMESTAMP '2024-01-01 09:59:30')")
    late = tap.run(catalog=catalog, state=first.state)
    entry(catalog, "t")["replication_method"] = "FULL_TABLE"

    assert (sorted(first.column()), sorted(late.column())) == ([1, 2], [3])
    assert sorted(tap.run(catalog=catalog).column()) == [1, 2, 3]
    assert route == "export" or servers.read.sessions[-1].read_session.read_options.row_restriction


def test_partition_time_can_be_the_key(tap, dataset):
    dataset.execute(
        "CREATE TABLE $.t (id INT64) PARTITION BY _PARTITIONDATE; INSERT INTO $.t (id) VALUES (1)"
    )
    catalog = tap.discover()
    assert entry(catalog, "t")["metadata"][-1]["metadata"]["valid-replication-keys"] == ["_PARTITIONTIME"]

    first = tap.run(catalog=with_key(catalog, "_PARTITIONTIME"))
    quiet = tap.run(catalog=catalog, state=first.state)
    dataset.execute("INSERT INTO $.t (id) VALUES (2)")

    assert (first.records(), quiet.records()) == ([{"id": 1}], [])
    assert 2 in tap.run(catalog=catalog, state=first.state).column()


def test_the_probe_prunes_when_the_key_partitions_the_table(tap, dataset, servers):
    table = HugeTable(servers, dataset, MONTH, layout="partitioned", gib=1)

    state, first_probe = tap.run().state, table.billed[0]
    table.billed.clear()

    tap.run(state=state)

    assert table.billed[0] < first_probe * 0.3
