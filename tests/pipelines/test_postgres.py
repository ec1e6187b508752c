"""`tap-bigquery | target-postgres`: after each run, the database equals the source."""

import fcntl
import signal
from dataclasses import dataclass, field

import pytest

from tests.pipelines.comparison import assert_loaded
from tests.pipelines.postgres import Database
from tests.support.command import Command, finish
from tests.test_types import EVERY_TYPE

RECORD, BATCH = "record", "jsonl"


@dataclass
class Pipeline:
    """Keeps the state that the target confirms, as an orchestrator does."""

    tap: Command
    database: Database
    schema: str
    state: dict = field(default_factory=dict)

    def run(self, **settings):
        """Returns how many rows the tap sent."""
        output = self.tap.run(state=self.state, **settings)
        rows = len(output.rows())  # before the target deletes the files
        self.load(output.stdout)
        return rows

    def load(self, messages):
        self.state = self.database.load(messages, self.schema, self.tap.folder)


@pytest.fixture
def pipeline(tap, database, dataset, bucket, delivery):
    if delivery == "export":
        tap.config["google_storage_bucket"] = bucket
    elif delivery != RECORD:
        storage = {"root": f"file://{tap.folder}/batches"}
        tap.config["batch_config"] = {"encoding": {"format": delivery}, "storage": storage, "batch_size": 500}
    return Pipeline(tap, database, dataset.name)


@pytest.mark.parametrize(
    ("delivery", "decimals_as_text"),
    [(RECORD, False), (RECORD, True), (BATCH, False), (BATCH, True), ("export", False), ("parquet", False)],
)
def test_every_type(pipeline, dataset, database, decimals_as_text):
    dataset.execute(EVERY_TYPE)

    pipeline.run(use_singer_decimal=decimals_as_text)

    assert_loaded(database, dataset, "t")


@pytest.mark.parametrize("delivery", [RECORD, BATCH])
def test_an_update_and_a_late_row(pipeline, dataset, database):
    dataset.execute("""
        CREATE TABLE $.t (id INT64, total NUMERIC, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
        INSERT INTO $.t VALUES
          (1, 1.5, TIMESTAMP '2024-01-01'), (2, 2.5, TIMESTAMP '2024-02-01'),
          (3, 3, TIMESTAMP '2024-03-01 09:00:00')""")
    assert pipeline.run() == 3
    assert_loaded(database, dataset, "t")

    dataset.execute("UPDATE $.t SET total = NULL, updated_at = TIMESTAMP '2024-03-01 10:00:00' WHERE id = 2")
    assert pipeline.run() == 1
    assert_loaded(database, dataset, "t")

    dataset.execute("INSERT INTO $.t VALUES (4, 0.01, TIMESTAMP '2024-03-01 09:58:00')")
    assert pipeline.run() == 1
    assert_loaded(database, dataset, "t")

    assert pipeline.run() == 0


@pytest.mark.parametrize("delivery", [RECORD, BATCH])
def test_a_killed_run_resumes_and_loses_nothing(pipeline, dataset, database):
    rows, rows_per_key = 70_000, 7_000
    dataset.execute(f"""
        CREATE TABLE $.t (id INT64, name STRING, updated_at TIMESTAMP, PRIMARY KEY (id) NOT ENFORCED);
        INSERT INTO $.t SELECT n, CONCAT('row ', CAST(n AS STRING)), TIMESTAMP_SECONDS(DIV(n, {rows_per_key}))
        FROM UNNEST(GENERATE_ARRAY(0, {rows - 1})) AS n""")

    pipeline.load(killed_after_a_checkpoint(pipeline.tap.start()))
    loaded = len(database.rows(dataset.name, "t"))
    resent = pipeline.run()

    assert 0 < loaded < rows
    assert loaded % rows_per_key, "the kill should fall among rows that share a key"
    assert rows - loaded <= resent < rows
    assert_loaded(database, dataset, "t")


def killed_after_a_checkpoint(process):
    """What had come through the pipe by then."""
    if hasattr(fcntl, "F_SETPIPE_SZ"):
        # BATCH messages are so short that the tap could leave them all in the pipe, and end.
        fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    with open(process.stdout.fileno(), "rb", buffering=512, closefd=False) as pipe:
        lines = []
        for line in pipe:
            lines.append(line)
            if b"replication_key_value" in line:
                break
        lines.append(pipe.readline())
    process.kill()
    assert finish(process).status == -signal.SIGKILL
    return b"".join(lines)
