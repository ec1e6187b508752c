"""Makes a small emulator table count as a huge one: bills its queries and enforces BigQuery's limits."""

import datetime as dt
import json
import re

from tests.support.http_server import failed_job

GIB = 2**30
START = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
_COLUMN_SHARES = {"id": 0.05, "updated_at": 0.05, "payload": 0.9}
READ_PRICE = 1.10 / 6.25


class HugeTable:
    """`t` has `id`, `updated_at` and `payload`, with one row for each of `hours` after START."""

    def __init__(
        self,
        servers,
        dataset,
        hours,
        *,
        layout=None,
        ids=None,
        gib=30,
        is_view=False,
        knows_size=True,
        hides_bytes=False,
    ):
        self.keys = [None if hour is None else START + dt.timedelta(hours=hour) for hour in hours]
        self.layout, self.size = layout, int(gib * GIB)
        self._dataset, self._first_added = dataset, len(self.keys)
        self.sort_limit, self.result_limit = 4 * GIB, 10 * GIB
        self.billed, self.read, self.refusals = [], [], []
        self._statistics, self._hides_bytes = {}, hides_bytes
        ids = ids or range(len(hours))
        rows = ", ".join(
            f"({row}, CAST({json.dumps(key and str(key))} AS TIMESTAMP), 'v{place}')"
            for place, (row, key) in enumerate(zip(ids, self.keys, strict=True))
        )
        stored = "base" if is_view else "t"
        dataset.execute(f"""
            CREATE TABLE $.{stored} (id INT64, updated_at TIMESTAMP, payload STRING, PRIMARY KEY (id) NOT ENFORCED);
            INSERT INTO $.{stored} VALUES {rows};
            {"CREATE VIEW $.t AS SELECT * FROM $.base" if is_view else ""}
        """)
        facts = {"numRows": str(len(hours)), "numBytes": str(self.size)} if knows_size and not is_view else {}
        if layout == "partitioned" and not is_view:
            facts["timePartitioning"] = {"type": "DAY", "field": "updated_at"}
        if layout in ("clustered", "clustered in vain"):
            facts["clustering"] = {"fields": ["updated_at"]}
        self.facts = facts
        servers.api.edit("GET .*/tables/t$", lambda table: table.update(facts))
        servers.api.edit("GET .*/tables/tap_bigquery_", lambda table: table.update(numBytes=str(self.size)))
        servers.api.edit("GET .*/jobs/", self._add_statistics)
        servers.api.on("POST .*/jobs$", self._insert)
        servers.read.after_session = self._estimate
        self._streams_read = servers.read.reads

    @property
    def cost(self):
        """Of everything after the probe, in plain queries."""
        opened = {read.read_stream for read in self._streams_read}
        direct = sum(size for stream, size in self.read if stream in opened)
        return (sum(self.billed[1:]) + direct * READ_PRICE) / self.size

    def add(self, row, hour):
        self.keys.append(key := START + dt.timedelta(hours=hour))
        self._dataset.execute(f"INSERT INTO $.t VALUES ({row}, TIMESTAMP '{key}', 'added')")

    def plain_bytes(self, hour):
        """Of the query for the keys above that hour."""
        return self._share(START + dt.timedelta(hours=hour), None, self.layout) * self.size

    def _insert(self, request):
        configuration = request.json["configuration"]
        query, is_dry = configuration["query"], configuration.get("dryRun")
        text = query["query"]
        bounds = {
            each["name"]: dt.datetime.fromisoformat(each["parameterValue"]["value"])
            for each in query.get("queryParameters", [])
        }
        scanned = sum(self._scanned(statement, bounds, is_dry) for statement in text.split(";\n"))
        gives_rows = not re.search("COUNT|_tap_earlier|APPROX_QUANTILES", text)
        share = self._share(bounds.get("bookmark"), bounds.get("watermark"), "clustered")
        result = gives_rows * share * self._width(text) * self.size
        if not is_dry:
            if scanned > int(query.get("maximumBytesBilled", scanned)):
                cap = query["maximumBytesBilled"]
                message = f"Query exceeded limit for bytes billed: {cap}. {scanned} or higher required."
                return failed_job("bytesBilledLimitExceeded", message)(request)
            if "ORDER BY" in text and result > self.sort_limit:
                self.refusals.append("resourcesExceeded")
                return failed_job("resourcesExceeded", "Resources exceeded during query execution.")(request)
            if text.startswith("SELECT") and result > self.result_limit:
                self.refusals.append("responseTooLarge")
                return failed_job("responseTooLarge", "Response too large to return.")(request)
            self.billed.append(scanned)
        self._statistics[request.json["jobReference"]["jobId"]] = scanned
        reply = request.forward()
        if reply.status == 200:
            self._add_statistics(reply.body, scanned)
        return reply

    def _scanned(self, statement, bounds, is_dry):
        """One statement's bytes: the columns that it names, in the part that its filter cannot prune."""
        if "`.`" not in statement:
            return 0
        names = (
            ("floor", "ceiling")
            if "@floor" in statement or "_tap_keys" in statement
            else ("bookmark", "watermark")
        )
        lower, upper = (bounds[name] if f"@{name}" in statement else None for name in names)
        if ">= _tap_lowest" in statement:
            # Tests change a table by `add`, so that is where the lowest change is.
            added = self.keys[self._first_added :]
            lower = min(added) - dt.timedelta(microseconds=1) if added else max(filter(None, self.keys))
        layout = "clustered" if re.search(r"FROM \S*tap_bigquery_", statement) else self.layout
        share = self._share(lower, upper, None if is_dry and layout == "clustered" else layout)
        width = self._width(statement) if "COUNT(*) AS row_count, CAST" not in statement else 0
        return int(share * width * self.size)

    @staticmethod
    def _width(text):
        return sum(share for name, share in _COLUMN_SHARES.items() if f"`{name}`" in text)

    def _add_statistics(self, job, scanned=None):
        scanned = str(self._statistics.get(job["jobReference"]["jobId"], 0) if scanned is None else scanned)
        job.setdefault("statistics", {}).setdefault("query", {}).update(
            totalBytesBilled=scanned, totalBytesProcessed=scanned
        )
        if self._hides_bytes:  # as under a row access policy
            for statistics in (job["statistics"], job["statistics"]["query"]):
                statistics.pop("totalBytesBilled", None)
                statistics.pop("totalBytesProcessed", None)

    def _share(self, lower, upper, layout):
        """The share of rows that a filter makes BigQuery read."""
        chosen = [
            key for key in self.keys if key and (not lower or key > lower) and (not upper or key <= upper)
        ]
        if layout == "partitioned":
            days = {key.date() for key in chosen}
            chosen = [key for key in self.keys if key and key.date() in days]
        return len(chosen) / sum(map(bool, self.keys)) if layout in ("partitioned", "clustered") else 1

    def _estimate(self, request, session):
        table = request.read_session.table.rpartition("/")[2]
        if (
            session.streams
            and (table == "t" or table.startswith("tap_bigquery_"))
            and "/_" not in request.read_session.table
        ):
            bounds = dict(
                re.findall(r'(>|<=) TIMESTAMP "([^"]+)"', request.read_session.read_options.row_restriction)
            )
            lower, upper = (
                bounds.get(side) and dt.datetime.fromisoformat(bounds[side]) for side in (">", "<=")
            )
            session.estimated_total_bytes_scanned = int(
                self._share(lower, upper, self.layout if table == "t" else "clustered") * self.size
            )
            self.read.append((session.streams[0].name, session.estimated_total_bytes_scanned))
