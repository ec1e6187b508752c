"""A week of a warehouse's traffic through docs/guides/mirror.md. Each day, PostgreSQL equals the source."""

from tests.pipelines.comparison import assert_same_rows
from tests.pipelines.guides import Guide

STATE_ID = "prod:tap-bigquery-to-target-postgres"
TABLES = ("orders", "customers", "clicks", "mart", "ledger", "big_spenders", "payments", "countries")


def numbers(last, first=1):
    return f"UNNEST(GENERATE_ARRAY({first}, {last})) AS n"


def shard(day, rows, revision=0):
    return f"""
        CREATE OR REPLACE TABLE $.events_2024010{day} AS
        SELECT DIV(n, 2) AS visitor, [STRUCT('page' AS key, IF(n = 4, {revision}, 0) AS value)] AS params
        FROM {numbers(rows)};"""


def mart():
    return """
        CREATE OR REPLACE TABLE $.mart AS
        SELECT customer, status, COUNT(*) AS orders, SUM(total) AS spent FROM $.orders GROUP BY customer, status;"""


BEFORE = f"""
CREATE TABLE $.orders (
  id INT64, customer INT64, status STRING, total NUMERIC, items ARRAY<STRUCT<sku STRING, quantity INT64>>,
  PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.orders SELECT n, MOD(n, 30), 'new', CAST(n AS NUMERIC) / 4, [STRUCT('tea', n)] FROM {numbers(200)};
CREATE TABLE $.customers (
  tenant STRING, id INT64, email STRING, address STRUCT<city STRING>, PRIMARY KEY (tenant, id) NOT ENFORCED);
INSERT INTO $.customers
  SELECT tenant, n, CONCAT('person', CAST(n AS STRING), '@example.com'), STRUCT('Oslo')
  FROM {numbers(30)}, UNNEST(['a', 'b']) AS tenant;
CREATE TABLE $.clicks AS SELECT MOD(n, 10) AS page, IF(MOD(n, 20) < 10, NULL, 'ad') AS source FROM {numbers(100)};
CREATE TABLE $.ledger (day DATE, amount FLOAT64) PARTITION BY day;
INSERT INTO $.ledger SELECT DATE_ADD(DATE '2023-01-01', INTERVAL MOD(n, 40) DAY), n / 8 FROM {numbers(120)};
CREATE TABLE $.payments (id INT64, amount NUMERIC, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.payments SELECT n, n, TIMESTAMP_ADD(TIMESTAMP '2023-12-31', INTERVAL n MINUTE) FROM {numbers(50)};
CREATE TABLE $.countries AS SELECT n AS code, 'old' AS name FROM {numbers(20)};
CREATE VIEW $.big_spenders AS
  SELECT customer, SUM(total) AS spent FROM $.orders GROUP BY customer HAVING SUM(total) > 160;
{mart()} {shard(1, 20)}
"""


def traffic(day):
    """What happens between two runs, on each day from the second."""
    return f"""
    MERGE $.orders AS kept USING (SELECT n * 11 + {day} AS id FROM {numbers(22)}) AS given ON kept.id = given.id
      WHEN MATCHED THEN UPDATE SET status = 'day {day}', total = total + 0.01
      WHEN NOT MATCHED THEN INSERT (id, customer, status, total) VALUES (given.id, {day}, 'new', 9.99);
    DELETE FROM $.orders WHERE customer = {day + 10};
    UPDATE $.orders SET id = id + 1000 WHERE id = {day + 20};
    DELETE FROM $.customers WHERE tenant = 'a' AND id = {day + 10};
    UPDATE $.customers SET email = NULL, address = NULL WHERE tenant = 'b' AND id = {day};
    DELETE FROM $.clicks WHERE page = {day} AND source IS NULL;
    INSERT INTO $.clicks VALUES ({day}, NULL), ({day}, NULL), (0, 'ad');
    DELETE FROM $.ledger WHERE day = DATE '2023-01-0{day}';
    INSERT INTO $.ledger VALUES (DATE '2023-01-0{day}', {day}.5), (DATE '2024-01-0{day}', 1.0);
    INSERT INTO $.payments VALUES
      ({day}00, 1, TIMESTAMP '2024-01-0{day} 12:00:00'), ({day}01, 2, TIMESTAMP '2023-12-31 00:0{day}:30');
    UPDATE $.payments SET amount = amount + 1 WHERE id = {day + 30};
    CREATE OR REPLACE TABLE $.countries AS SELECT n AS code, 'day {day}' AS name FROM {numbers(20, day)};
    {mart()} {shard(day, 20)} {shard(day - 1, 19 + day % 2 * 6, revision=day)}
    """


def test_postgresql_equals_the_source_on_each_day(meltano_for_guides, database, dataset, servers):
    meltano, staging = meltano_for_guides, f"{dataset.name}_scratch"
    dataset.execute(f"CREATE SCHEMA {staging}; {BEFORE}")
    guide = Guide(meltano, database, "mirror", shop=dataset.name, scratch=staging)
    meltano.merge(
        {"plugins": {"extractors": [{"name": "tap-bigquery", "config": {"report_path": "report.json"}}]}}
    )
    sent = {}

    for day in range(1, 8):
        if day > 1:
            dataset.execute(traffic(day))
        if day == 3:
            dataset.execute("UPDATE $.customers SET email = 'soon undone' WHERE id = 30")
            meltano.shell(f"meltano state get {STATE_ID} > saved.json")
        elif day == 4:
            dataset.execute("UPDATE $.customers SET email = 'person30@example.com' WHERE id = 30")
            meltano.shell(f"meltano state set --force {STATE_ID} --input-file saved.json")
        elif day == 6:
            servers.history.forget()

        log = guide.run().stderr

        for table in TABLES:
            assert_same_rows(database, dataset, table, [table])
        assert_same_rows(database, dataset, "events", [f"events_2024010{n}" for n in range(1, day + 1)])
        assert ("Making a fresh copy" in log) == (day == 6)
        sent[day] = meltano.report("report.json")["streams"][dataset.stream("customers")]["rows_sent"]

    assert sent == {1: 60, 2: 2, 3: 4, 4: 6, 5: 2, 6: 55, 7: 2}
    assert len(guide.query()) < len(database.rows(dataset.name, "orders"))
    (erased,) = (
        row for row in database.rows(dataset.name, "customers") if (row["tenant"], row["id"]) == ("a", 17)
    )
    assert (erased["email"], erased["address"]) == (None, None)
