"""Gives `table$partition` its documented meaning, in front of an emulator that has no decorators.

An extract reads that partition alone, and writes at least one file. A load with WRITE_TRUNCATE replaces that
partition alone, wholly or not at all, and fails on a row that belongs elsewhere. Without a decorator it replaces
the table. A load that may create its table takes the files' schema, and partitions it by ingestion time.
"""

import threading
import uuid

import pyarrow.parquet as pq
import requests

from tests.support.avro import avro_file
from tests.support.http_server import refusal

ID_FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}
AVRO_TYPES = {
    "INTEGER": "long",
    "STRING": "string",
    "BOOLEAN": "boolean",
    "NUMERIC": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
    "DATE": {"type": "int", "logicalType": "date"},
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-micros"},
}


class JobError(Exception):
    pass


class Decorators:
    def __init__(self, api, emulators, gcs, folder):
        self.files_per_export = 1
        self.before = lambda _partition, _configuration: None
        """May raise JobError, to fail the job."""
        self._emulators, self._gcs, self._folder = emulators, gcs, folder
        self._lock = threading.Lock()
        self.ingested = {}
        """The ids in each partition of a table that has no partitioning column."""
        api.on(r"POST .*/jobs$", self._insert)

    def _insert(self, request):
        job = request.json | {"status": {"state": "DONE"}}
        if "query" in job["configuration"]:
            return None
        (kind,) = job["configuration"].keys() - {"labels"}
        configuration = job["configuration"][kind]
        table = configuration["sourceTable" if kind == "extract" else "destinationTable"]
        name, _, partition = table["tableId"].partition("$")
        described = call(self._emulators, "GET", f"datasets/{table['datasetId']}/tables/{name}")
        if "error" in described:
            if configuration.get("createDisposition") != "CREATE_IF_NEEDED":
                return refusal(404, "notFound", f"Not found: Table {name}")
            described = {
                "tableReference": table | {"tableId": name},
                "timePartitioning": configuration["timePartitioning"],
            }
        try:
            self.before(partition, configuration)
            with self._lock:
                run = {"extract": self._extract, "load": self._load}[kind]
                job["statistics"] = {kind: run(configuration, described, partition)}
        except JobError as error:
            reason, message = error.args
            job["status"]["errorResult"] = {"reason": reason, "message": message}
        return job

    def _extract(self, configuration, table, partition):
        (uri,) = configuration["destinationUris"]
        file_format = configuration["destinationFormat"].removeprefix("NEWLINE_DELIMITED_")
        compression = configuration["compression"]
        is_avro = file_format == "AVRO"
        if is_avro and not configuration.get("useAvroLogicalTypes"):
            raise JobError("invalid", "Dates and times would become strings.")
        # The emulator would have to download an extension to write Avro.
        options = (
            "format = 'PARQUET'" if is_avro else f"format = '{file_format}', compression = '{compression}'"
        )
        for number in range(self.files_per_export):
            local = self._folder / uuid.uuid4().hex
            self._emulators.execute(
                f"EXPORT DATA OPTIONS (uri = '{local}', {options}) AS SELECT * FROM {_name(table)} "
                f"WHERE {_filter(table, partition)} AND MOD(id, {self.files_per_export}) = {number}"
            )
            content = _as_avro(local, table["schema"], compression) if is_avro else local.read_bytes()
            self._gcs.pipe_file(uri.replace("*", f"{number:012}"), content)
        return {"destinationUriFileCounts": [str(self.files_per_export)]}

    def _load(self, configuration, table, partition):
        by_ingestion = "field" not in table["timePartitioning"]
        paths = []
        for uri in configuration["sourceUris"]:
            content = self._gcs.cat_file(uri)
            paths.append(self._folder / (uuid.uuid4().hex + ".gz" * content.startswith(b"\x1f\x8b")))
            paths[-1].write_bytes(content)
        scratch = {"tableReference": table["tableReference"] | {"tableId": f"scratch_{uuid.uuid4().hex}"}}
        load = {
            "sourceUris": list(map(str, paths)),
            "destinationTable": scratch["tableReference"],
            "schema": configuration.get("schema") if by_ingestion else table["schema"],
            "sourceFormat": configuration["sourceFormat"],
            "useAvroLogicalTypes": configuration.get("useAvroLogicalTypes", False),
        }
        job = call(self._emulators, "POST", "jobs", {"configuration": {"load": load}})
        while job["status"]["state"] != "DONE":
            job = call(self._emulators, "GET", f"jobs/{job['jobReference']['jobId']}")
        if failure := job["status"].get("errorResult"):
            raise JobError(failure["reason"], failure["message"])
        if by_ingestion:
            return self._ingest(configuration, table, partition, scratch)
        in_partition = _filter(table, partition)
        if query(self._emulators, f"SELECT id FROM {_name(scratch)} WHERE NOT {in_partition}"):
            raise JobError("invalid", "Some rows belong to different partitions rather than the destination.")
        replaced = in_partition if configuration.get("writeDisposition") == "WRITE_TRUNCATE" else "FALSE"
        self._emulators.execute(
            f"DELETE FROM {_name(table)} WHERE {replaced}; "
            f"INSERT INTO {_name(table)} SELECT * FROM {_name(scratch)}; DROP TABLE {_name(scratch)}"
        )
        return {}

    def _ingest(self, configuration, table, partition, scratch):
        """Each partition can be loaded once."""
        tables = "datasets/{datasetId}/tables".format(**table["tableReference"])
        schema = call(self._emulators, "GET", f"{tables}/{scratch['tableReference']['tableId']}")["schema"]
        if "schema" not in table:
            table = call(self._emulators, "POST", tables, table | {"schema": schema})
            if "error" in table:
                raise JobError("duplicate", "Another job has created the table.")
        known = {field["name"] for field in table["schema"]["fields"]}
        for field in (field for field in schema["fields"] if field["name"] not in known):
            if "ALLOW_FIELD_ADDITION" not in configuration.get("schemaUpdateOptions", ()):
                raise JobError("invalid", f"Cannot add fields (field: {field['name']})")
            self._emulators.execute(f"ALTER TABLE {_name(table)} ADD COLUMN {field['name']} {field['type']}")
        names = ", ".join(field["name"] for field in schema["fields"])
        self._emulators.execute(f"INSERT INTO {_name(table)} ({names}) SELECT {names} FROM {_name(scratch)}")
        assert partition not in self.ingested
        self.ingested[partition] = [
            int(key) for (key,) in query(self._emulators, f"SELECT id FROM {_name(scratch)}")
        ]
        return {}


def call(emulators, method, path, body=None):
    with requests.Session() as session:
        session.trust_env = False
        url = f"{emulators.api}/bigquery/v2/projects/{emulators.config['project_id']}/{path}"
        return session.request(method, url, json=body, timeout=120).json()


def query(emulators, sql):
    result = call(emulators, "POST", "queries", {"query": sql, "useLegacySql": False, "timeoutMs": 120_000})
    assert result.get("jobComplete"), result
    return [[cell["v"] for cell in row["f"]] for row in result.get("rows", [])]


def _as_avro(parquet, schema, compression):
    codec = "null" if compression == "NONE" else compression.lower()
    rows = pq.read_table(parquet).to_pylist()
    return avro_file(_avro_record("Root", schema["fields"]), rows, codec)


def _avro_record(name, fields):
    def avro_type(field):
        item = AVRO_TYPES.get(field["type"]) or _avro_record(field["name"], field["fields"])
        return {"type": "array", "items": item} if field.get("mode") == "REPEATED" else ["null", item]

    return {
        "type": "record",
        "name": name,
        "fields": [{"name": f["name"], "type": avro_type(f)} for f in fields],
    }


def _name(table):
    return "`{datasetId}`.`{tableId}`".format(**table["tableReference"])


def _filter(table, partition):
    if not partition:
        return "TRUE"
    column, id_format = table["timePartitioning"]["field"], ID_FORMATS[table["timePartitioning"]["type"]]
    if len(partition) != len(id_format) + 2 or not partition.isdigit():
        raise JobError("invalid", f"Invalid date partitioned partition key: {partition}")
    return f"(FORMAT_TIMESTAMP('{id_format}', CAST({column} AS TIMESTAMP)) = '{partition}')"
