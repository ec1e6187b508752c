"""BigQuery's REST API."""

import json
import re
import time
import uuid

from isal import igzip

from benchmarks.replay.jobs import Job
from benchmarks.replay.pool import pool_of
from benchmarks.replay.project import Project
from tests.support.http_server import Reply, refusal

_LISTING_SIZE = 50


class RestApi:
    def __init__(self, http, jobs, bucket):
        self._jobs, self._bucket = jobs, bucket
        self.described_at = []
        """When each `tables.get` arrived."""
        self.keeps_waiting = True
        """False during a run that is not timed."""
        for method, path, handler in (
            ("GET", "datasets/*/tables", self._list_tables),
            ("GET", "datasets/*/tables/*", self._get_table),
            ("GET", "datasets/*/tables/*/data", self._list_rows),
            ("POST", "jobs", self._insert_job),
            ("GET", "jobs/*", self._get_job),
            ("POST", "queries", self._query),
            ("GET", "queries/*", self._get_results),
        ):
            self._route(http, f"^{method} /bigquery/v2/projects/*/{path}$".replace("*", "([^/]+)"), handler)

    def _route(self, http, pattern, handler):
        def reply(request):
            project_id, *names = re.match(pattern, f"{request.method} {request.path}").groups()
            project = Project.from_id(project_id)
            try:
                body = handler(request, project, *names)
            except Exception as error:  # noqa: BLE001
                # A client would retry a dropped connection for ten minutes.
                return refusal(400, "invalid", f"The replay server has no answer: {error!r}")
            time.sleep(project.request_ms / 1000 * self.keeps_waiting)
            if isinstance(body, Reply):
                return body
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            headers = {"Content-Type": "application/json"}
            if "gzip" in request.headers.get("accept-encoding", ""):
                return Reply(igzip.compress(content, 1), headers=headers | {"Content-Encoding": "gzip"})
            return Reply(content, headers=headers)

        http.on(pattern, reply)

    def _list_tables(self, request, project, dataset):
        start = int(request.query.get("pageToken", 0))
        end = start + int(request.query.get("maxResults", _LISTING_SIZE))
        tables = [_table(project, dataset, name) for name in project.table_names(dataset)[start:end]]
        return {"tables": tables} | ({"nextPageToken": str(end)} if end < project.tables else {})

    def _get_table(self, _request, project, dataset, name):
        self.described_at.append(time.monotonic())
        pool = pool_of(dataset)
        return _table(project, dataset, name) | {
            "schema": pool.schema,
            "location": "US",
            "numRows": str(project.rows),
            "numBytes": str(project.rows * pool.row_bytes),
            "lastModifiedTime": "1704067200000",
        }

    def _list_rows(self, request, project, dataset, _name):
        if "selectedFields" in request.query:
            raise NotImplementedError("The replay server's pages have every column.")
        return _page(pool_of(dataset), project.rows, request.query, {})

    def _insert_job(self, request, project):
        job_id = request.json.get("jobReference", {}).get("jobId") or uuid.uuid4().hex
        return self._start(project, job_id, request.json["configuration"]).resource()

    def _get_job(self, _request, _project, job_id):
        job = self._jobs.get(job_id)
        return job.resource() if job else refusal(404, "notFound", f"Not found: Job {job_id}")

    def _query(self, request, project):
        job = self._start(project, uuid.uuid4().hex, {"query": {"query": request.json["query"]}})
        return _results(job, request.json)

    def _get_results(self, request, _project, job_id):
        return _results(self._jobs[job_id], request.query)

    def _start(self, project, job_id, configuration):
        self._jobs[job_id] = job = Job(project.id, job_id, configuration)
        self._bucket.objects |= job.exported
        return job


def _table(project, dataset, name):
    return {
        "tableReference": {"projectId": project.id, "datasetId": dataset, "tableId": name},
        "type": "TABLE",
    }


def _results(job, parameters):
    job.wait()
    head = {"jobReference": job.reference, "jobComplete": True}
    if page := job.only_page():
        return head | page
    pool, rows = job.pool, job.project.rows
    is_unprepared = job.columns != pool.batch.schema.names or (job.is_sorted and rows > len(pool.batch))
    if is_unprepared and int(parameters.get("maxResults", 1)):
        raise NotImplementedError(
            "The replay server's pages have every column, and are sorted for one lap only."
        )
    return _page(pool, rows, parameters, head | {"schema": pool.schema})


def _page(pool, total, parameters, head):
    head = head | {"totalRows": str(total)}
    start = int(parameters.get("pageToken") or parameters.get("startIndex") or 0)
    if not (wanted := min(int(parameters.get("maxResults", total)), total - start)):
        return head
    count, rows = pool.page(start, wanted)
    if start + count < total:
        head["pageToken"] = str(start + count)
    return b'%b,"rows":[%b]}' % (json.dumps(head).encode()[:-1], rows)
