"""Relations that BigQuery serves only by a query, or only by a query of a certain form."""

import re

import pytest
from grpc import StatusCode

from tests.support.http_server import failed_job

COUNTING = (
    "WITH RECURSIVE r AS (SELECT 1 AS id UNION ALL SELECT id + 1 FROM r WHERE id < {}) SELECT id FROM r"
)


@pytest.mark.parametrize("exports", [False, True])
def test_a_recursive_query_stays_at_the_top_of_each_statement(tap, dataset, servers, bucket, exports):
    dataset.execute("CREATE TABLE $.base AS SELECT 3 AS top")
    sql = COUNTING.format(f"(SELECT top FROM {dataset.name}.base)")
    tap.config |= {
        "filter_tables": ["none"],
        "queries": [{"name": "q", "sql": sql, "replication_key": "id"}],
        "google_storage_bucket": bucket if exports else None,
    }
    first = tap.run()

    dataset.execute("UPDATE $.base SET top = 5 WHERE TRUE")
    second = tap.run(state=first.state)

    assert (sorted(first.column()), sorted(second.column()), second.bookmark) == ([1, 2, 3], [4, 5], 5)
    assert all(re.match(r"(EXPORT DATA OPTIONS .* AS\n)?WITH RECURSIVE", query) for query in servers.queries)
    assert any(query.startswith("EXPORT") for query in servers.queries) == exports


def test_an_external_table_gets_the_filter_on_its_hive_partitions_that_it_requires(tap, dataset, servers):
    dataset.execute("CREATE TABLE $.t AS SELECT 1 AS id, 'DE' AS country UNION ALL SELECT 2, NULL")
    hive = {"hivePartitioningOptions": {"requirePartitionFilter": True, "fields": ["country"]}}
    servers.api.edit(
        "GET .*/tables/t$", lambda table: table.update(type="EXTERNAL", externalDataConfiguration=hive)
    )
    refuse = failed_job(
        "invalidQuery", "Cannot query over t without a filter that can be used for partition elimination"
    )
    servers.api.on(
        "POST .*/jobs$",
        lambda request: None if re.search(rb"WHERE.*country", request.body) else refuse(request),
    )

    assert sorted(tap.run().column()) == [1, 2]


def test_a_table_with_upserts_that_may_not_be_applied_is_read_by_a_query(tap, dataset, servers):
    dataset.execute("CREATE TABLE $.declared AS SELECT 1 AS id; CREATE TABLE $.refused AS SELECT 2 AS id")
    servers.api.edit("GET .*/tables/declared$", lambda table: table.update(maxStaleness="0-0 0 0:15:0"))
    pending = (StatusCode.INVALID_ARGUMENT, "The table has un-applied upsert data that is not fresh enough")
    servers.read.before_session = lambda request: (
        pending if request.read_session.table.endswith("/refused") else None
    )

    output = tap.run()

    assert output.column() == [1, 2]
    assert len(servers.jobs) == 2
    assert not servers.api.seen("/data$")
    assert "un-applied upsert" in output.warnings
