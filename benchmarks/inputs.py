"""The config and the catalog that a tap is given for a case."""

import json
from dataclasses import replace

from benchmarks.shapes import KEY, SHAPES
from tests.support.command import Command, metadata

_METHODS = {"query": "INCREMENTAL", "unchanged": "INCREMENTAL", "difference": "LOG_BASED"}


class Inputs:
    def __init__(self, folder, endpoints, environment):
        """`endpoints` gives them as settings, for a round trip."""
        self._folder, self._endpoints, self._environment = folder, endpoints, environment
        self._catalogs = {}

    def config(self, case):
        base = SHAPES[case.dataset].shard_base
        config = self._endpoints(case.round_trip_ms) | {
            "auth_type": "oauth",
            **dict.fromkeys(["client_id", "client_secret", "refresh_token"], "replayed"),
            "project_id": case.project.id,
            "filter_schemas": [case.dataset],
            "sharded_tables": [base] if base else [],
            "retry_seconds": 0,
        }
        if case.route == "rest":
            del config["storage_read_endpoint"]
        return config

    def catalog(self, case):
        """The tables are all alike, so one is discovered and its entry copied."""
        config = self.config(replace(case, route="storage").sized(tables=1, request_ms=0))
        if case.dataset not in self._catalogs:
            discovered = Command(self._folder, config).start("--discover", env=self._environment)
            self._catalogs[case.dataset] = _only_entry(discovered)
        entry = json.loads(self._catalogs[case.dataset])
        if config["sharded_tables"]:
            metadata(entry)["selected"] = True
            return {"streams": [entry]}
        method = _METHODS.get(case.route, "FULL_TABLE")
        key = KEY if method == "INCREMENTAL" else None
        entry |= {"replication_method": method, "replication_key": key, "key_properties": ["id"]}
        root = metadata(entry) | {"replication-method": method, "table-key-properties": ["id"]}
        fields = [item for item in entry["metadata"] if item["breadcrumb"]]
        listed = replace(case.project, tables=max(case.project.tables, case.catalog_tables))
        streams = []
        for number, table in enumerate(listed.table_names(case.dataset)):
            name = f"{case.dataset}-{table}"
            own = {"breadcrumb": [], "metadata": root | {"selected": number < case.project.tables}}
            streams.append(
                entry
                | {"tap_stream_id": name, "stream": name, "table_name": table, "metadata": [*fields, own]}
            )
        return {"streams": streams}


def _only_entry(discovery):
    catalog, log = discovery.communicate()
    if discovery.returncode:
        raise RuntimeError(f"Discovery failed:\n{log.decode()}")
    (entry,) = (each for each in json.loads(catalog)["streams"] if not each["stream"].endswith("_intraday"))
    return json.dumps(entry)
