"""BigQuery's rules for history and scripts, which the emulator does not keep."""

import datetime as dt
import json
import re
import uuid

import grpc
import requests

from tap_bigquery.commands.emulators import PROJECT
from tests.support.http_server import Reply, ScriptedHttp, failed_job
from tests.support.read_server import ScriptedRead

_READ = re.compile(r"`[^`]+`\.`([^`]+)`\.`([^`]+)` AS \S+(?: FOR SYSTEM_TIME AS OF (@\w+|[A-Z_]+\(.*\)))?")
_HIDDEN = "_script"


class History:
    def __init__(self, emulators):
        self.emulators = emulators
        self.begins = dt.datetime.now(dt.UTC) - dt.timedelta(days=7)
        self.row_policies = set()
        """The tables that have, or have had, one."""

    def forget(self):
        """As after a gap longer than the history."""
        self.begins = dt.datetime.now(dt.UTC)

    def fault(self, dataset, table, instant):
        if table in self.row_policies:
            return f"Time travel on table {table} is forbidden as it has (or has had) row access policies"
        if instant and not self.begins <= instant <= dt.datetime.now(dt.UTC):
            return f"Invalid snapshot time {instant.timestamp() * 1000:.0f} for table {dataset}.{table}"
        url = f"{self.emulators.api}/bigquery/v2/projects/{PROJECT}/datasets/{dataset}/tables/{table}"
        with requests.Session() as session:
            session.trust_env = False
            kind = session.get(url, timeout=120).json().get("type")
        # BigQuery may ignore the clause on a view, which is worse than any error.
        assert kind not in ("VIEW", "MATERIALIZED_VIEW", "EXTERNAL"), f"FOR SYSTEM_TIME on a {kind}"
        return None


class StrictApi(ScriptedHttp):
    def __init__(self, history):
        super().__init__(history.emulators.api)
        self._history = history

    def reply_to(self, request):
        if request.method == "POST" and request.path.endswith("/jobs") and request.body.startswith(b"{"):
            job = request.json
            if query := job.get("configuration", {}).get("query"):
                if not job["configuration"].get("dryRun") and (fault := self._fault(query)):
                    self.requests.append(request)
                    return Reply(failed_job("invalidQuery", fault)(request))
                self._keep_temporary_result(request, job, query)
        return super().reply_to(request)

    def _fault(self, query):
        statements = query["query"].split(";\n")
        if len(statements) > 1 and "destinationTable" in query:
            return "configuration.query.destinationTable cannot be set for scripts"
        values = {
            f"@{each['name']}": each["parameterValue"]["value"] for each in query.get("queryParameters", [])
        }
        for statement in statements:
            if re.search(r"\(\s*WITH\s+RECURSIVE", statement, re.IGNORECASE):
                return "WITH RECURSIVE is only allowed at the top level of the SELECT"
            instants = {}
            for dataset, table, instant in _READ.findall(statement):
                instants.setdefault((dataset, table), set()).add(instant.partition("(")[0])
            for (dataset, table), (instant, *others) in instants.items():
                if others:
                    return f"Conflicting 'FOR SYSTEM_TIME AS OF' expressions for table '{dataset}.{table}'"
                moment = dt.datetime.fromisoformat(values[instant]) if instant in values else None
                if instant and (fault := self._history.fault(dataset, table, moment)):
                    return fault
        return None

    def _keep_temporary_result(self, request, job, query):
        """A script's temporary table outlives it, in a hidden dataset."""
        if "CREATE TEMP TABLE _tap_result" in query["query"]:
            hidden = f"{_HIDDEN}{uuid.uuid4().hex}"
            self._history.emulators.execute(f"CREATE SCHEMA {hidden}")
            query["query"] = query["query"].replace("TEMP TABLE _tap_result", f"TABLE {hidden}._tap_result")
            request.body = json.dumps(job).encode()


class SnapshotRead(ScriptedRead):
    def __init__(self, history):
        super().__init__(history.emulators.storage_read, history.emulators.api)
        self._history = history

    def _from_emulator(self, request, context):
        instant = request.read_session.table_modifiers.snapshot_time
        # A copy has no _PARTITIONTIME.
        if not instant or "_PARTITIONTIME" in request.read_session.read_options.row_restriction:
            return super()._from_emulator(request, context)
        _, project, _, dataset, _, table = request.read_session.table.split("/")
        if fault := self._history.fault(dataset, table, instant):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, fault)
        copy, restriction = f"s{uuid.uuid4().hex}", request.read_session.read_options.row_restriction
        self._history.emulators.execute(
            f"CREATE SCHEMA IF NOT EXISTS {_HIDDEN}; CREATE TABLE {_HIDDEN}.{copy} "
            f"AS SELECT * FROM {dataset}.`{table}` FOR SYSTEM_TIME AS OF TIMESTAMP '{instant.isoformat()}' "
            f"WHERE {restriction or 'TRUE'}"
        )
        of_the_copy = type(request)(request)
        of_the_copy.read_session.table = f"projects/{project}/datasets/{_HIDDEN}/tables/{copy}"
        session = super()._from_emulator(of_the_copy, context)
        self._history.emulators.execute(f"DROP TABLE {_HIDDEN}.{copy}")  # its rows have been read
        session.table = request.read_session.table
        return session


class TruthfulMetadata:
    """The emulator's metadata misses DML. `write` runs some, and moves the table's modification time."""

    def __init__(self, servers, dataset):
        self._dataset, self.facts = dataset, {}
        servers.api.edit("GET .*/tables/[^/]+$", self._edit)

    def write(self, table, sql):
        self._dataset.execute(sql)
        self.facts.setdefault(table, {})["lastModifiedTime"] = (
            f"{dt.datetime.now(dt.UTC).timestamp() * 1000:.0f}"
        )

    def _edit(self, resource):
        resource.update(self.facts.get(resource["tableReference"]["tableId"], {}))
