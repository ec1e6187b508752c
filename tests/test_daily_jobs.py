"""Filters, backfills, samples and state that no longer fits."""

import pytest

from tests.support.destination import Pipeline
from tests.support.read_server import NO_ROLE

JANUARY = """
CREATE TABLE $.t (id INT64, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t SELECT n, TIMESTAMP_ADD(TIMESTAMP '2023-12-31', INTERVAL n DAY) FROM UNNEST(GENERATE_ARRAY(1, 31)) AS n;
CREATE VIEW $.v AS SELECT * FROM $.t;
"""
SHARDS = "".join(f"CREATE TABLE $.log_202401{day:02} AS SELECT {day} AS id;" for day in (1, 10, 20, 30))


@pytest.fixture
def january(tap, dataset):
    dataset.execute(JANUARY + SHARDS)
    tap.config["sharded_tables"] = ["log"]
    return Pipeline(tap)


def ids(output, dataset):
    return [sorted(output.column(stream=dataset.stream(name))) for name in ("t", "v", "log")]


def where(*clauses):
    return {"stream_options": {"*": {"custom_where_clauses": list(clauses)}}}


@pytest.mark.parametrize("route", ["incremental", "storage", "no read role", "export"])
def test_where_clauses_all_hold_on_every_route(january, dataset, servers, bucket, route):
    settings = {"google_storage_bucket": bucket} if route == "export" else {}
    if route != "incremental":
        settings["default_replication_method"] = "FULL_TABLE"
    if route == "no read role":
        servers.read.before_session = lambda _: NO_ROLE

    output = january.run(**where("id = 1 OR id >= 30 -- the ends", "id != 31"), **settings)

    assert ids(output, dataset) == [[1, 30]] * 3


def test_changed_clauses_or_an_edited_query_start_afresh_and_a_new_layout_does_not(january, dataset):
    def run(limit, gap=" "):
        sql = f"SELECT * FROM {dataset.name}.t{gap}WHERE id <= {limit} OR id = 31"
        queries = [{"name": "q", "sql": sql, "replication_key": "updated_at"}]
        return january.run(
            queries=queries,
            stream_options={"*-*": {"custom_where_clauses": [f"id <={gap}{limit} OR id > 29"]}},
        )

    run(1)
    widened = run(10)

    assert widened.column(stream="q") == [*range(1, 11), 31]
    assert ids(widened, dataset) == [[*range(1, 11), 30, 31]] * 2 + [[1, 10, 30]]
    assert widened.log.count("starts afresh") == 4
    assert not run(10, "\n  ").rows()


@pytest.mark.parametrize(
    "clause", ["id = 1) OR (TRUE", "TRUE; DROP TABLE t", "id = 1 /*", "WHERE id = 1", " "]
)
def test_a_clause_cannot_leave_its_place(january, servers, clause):
    assert "where clause" in january.tap.fail(filter_tables=["t"], **where(clause))
    assert not servers.jobs


def test_end_date_is_exclusive_and_an_earlier_start_date_reads_the_gap(january, dataset):
    first = january.run(start_date="2024-01-10", end_date="2024-01-20")
    rest = january.run(start_date="2024-01-10")
    frozen = january.run(start_date="2024-01-01", end_date="2024-01-03")
    gap = january.run(start_date="2024-01-01")

    assert ids(first, dataset) == [[*range(10, 20)]] * 2 + [[10]]
    assert (
        max(
            saved["replication_key_value"].replace("-", "")[:8] for saved in first.state["bookmarks"].values()
        )
        < "20240120"
    )
    assert ids(rest, dataset) == [[*range(20, 32)]] * 2 + [[20, 30]]
    assert ids(frozen, dataset) == [[1, 2], [1, 2], [1]]
    assert ids(gap, dataset)[:2] == [[*range(1, 10)]] * 2
    assert set(january.destination.values(dataset.stream("log"), "id")) == {(1,), (10,), (20,), (30,)}
    assert not january.run(start_date="2024-01-01").rows()


@pytest.mark.parametrize("method", ["FULL_TABLE", "LOG_BASED"])
def test_shards_that_end_date_cuts_activate_no_version(january, method):
    settings = {
        "default_replication_method": method,
        "emit_activate_version_messages": True,
        "filter_tables": ["log"],
    }

    cut = january.run(end_date="2024-01-20", keeps_state=False, **settings)

    assert (cut.column(), cut.of_type("ACTIVATE_VERSION")) == ([1, 10], [])
    assert january.run(**settings).of_type("ACTIVATE_VERSION")


@pytest.mark.parametrize("method", [None, "LOG_BASED"])
def test_a_sample_of_a_table_runs_no_job_and_leaves_no_trace(january, dataset, servers, method):
    output = january.run(max_record_count=3, default_replication_method=method)

    assert list(map(len, ids(output, dataset))) == [3, 3, 3]
    assert dataset.stream("t") not in {job["labels"]["stream"] for job in servers.jobs}
    assert not any(output.state["bookmarks"].values())
    assert not output.of_type("ACTIVATE_VERSION")
