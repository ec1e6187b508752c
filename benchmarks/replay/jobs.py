"""Query jobs. No SQL is run: a statement is only recognised as a probe, a census, an export or a read."""

import re
import time

import pyarrow as pa

from benchmarks.replay import rest_format
from benchmarks.replay.pool import pool_of
from benchmarks.replay.project import Project
from benchmarks.shapes import columns
from tap_bigquery.bigquery.request import IS_INSERT

_DATASET = re.compile(r"FROM (?:`[^`]+`\.)?`(\w+)`\.`\w+`")


class Job:
    def __init__(self, project_id, job_id, configuration):
        self.project, self._configuration = Project.from_id(project_id), configuration
        self.reference = {"projectId": project_id, "jobId": job_id, "location": "US"}
        self._sql = sql = configuration["query"]["query"]
        self._began = time.time()
        self._ends = self._began + (0 if configuration.get("dryRun") else self.project.job_ms / 1000)
        dataset = _DATASET.search(sql)  # a note in the journal reads none
        self.pool = pool_of(dataset[1] if dataset else "flat", is_difference=IS_INSERT in sql)
        self.is_sorted = "ORDER BY" in sql
        named = set(re.findall(r"\w+", sql))
        self.columns = [name for name in self.pool.batch.schema.names if name in named]
        self.exported = {}
        if uri := re.match(r'EXPORT DATA OPTIONS \(uri = "gs://([^"]+)"', sql):
            if self.is_sorted:
                raise NotImplementedError("The replay server sorts no export.")
            files = enumerate(self.pool.parquet_files(self.project.rows))
            self.exported = {uri[1].replace("*", f"{number:012}"): file for number, file in files}

    def wait(self):
        time.sleep(max(0, self._ends - time.time()))

    def resource(self):
        is_done = time.time() >= self._ends
        destination = {
            "projectId": self.reference["projectId"],
            "datasetId": "_results",
            "tableId": self.reference["jobId"],
        }
        scanned = str(self.project.rows * self.pool.row_bytes)
        query = {"totalBytesBilled": scanned, "totalBytesProcessed": scanned}
        if self.exported:
            query["exportDataStatistics"] = {"fileCount": len(self.exported), "rowCount": self.project.rows}
        times = {"creationTime": int(self._began * 1000)}
        return {
            "jobReference": self.reference,
            "configuration": self._configuration
            | {"query": self._configuration["query"] | {"destinationTable": destination}},
            "status": {"state": "DONE" if is_done else "RUNNING"},
            "statistics": times | ({"endTime": int(self._ends * 1000), "query": query} if is_done else {}),
        }

    def _answer(self):
        """The one row of a statement that asks about a table. None for a statement that reads it."""
        rows = self.project.rows
        now = pa.scalar(int(self._ends * 10**6), columns.TIMESTAMP)
        if "AS counted_at" in self._sql:
            return {"counted_at": now, "row_count": rows, "bad_key": pa.scalar(None, pa.string())}
        if "AS probed_at" not in self._sql:
            return None
        # As on a first run: every row is new, and no key is NULL or in the future.
        greatest = self.pool.greatest_key(rows)
        group = {"saved_cell": 0, "cell": 0, "is_new": True, "is_plain": True, "is_future": False}
        group |= {"row_count": rows, "saved_hashes": 0, "hashes": 0, "greatest_key": greatest}
        groups = pa.ListArray.from_arrays([0, 1], _one_row(group).to_struct_array())[0]
        return {"probed_at": now, "watermark": greatest, "key_groups": groups, "keys_repeat": False}

    def only_page(self):
        if (answer := self._answer()) is None:
            return None
        row = _one_row(answer)
        return {"schema": rest_format.schema(row.schema), "totalRows": "1", "rows": rest_format.rows(row)}


def _one_row(values):
    return pa.record_batch({name: pa.repeat(value, 1) for name, value in values.items()})
