"""dlt with a resource that yields Arrow, from Storage Read into local files. It prints them as a BATCH."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.baselines import clients

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
# Quicker than the default of 5,000. In a larger row group the replayed rows would repeat, and compress unfairly.
os.environ["DATA_WRITER__BUFFER_MAX_ITEMS"] = "100000"
STREAMS = 8


def main():
    import dlt

    config, table = clients.config_and_table()
    encoding, root = config["batch_config"]["encoding"], config["batch_config"]["storage"]["root"]

    @dlt.resource
    def rows():
        listed = clients.rest_client(config).list_rows(table)
        yield from listed.to_arrow_iterable(clients.read_client(config), max_stream_count=STREAMS)

    with tempfile.TemporaryDirectory() as work:
        destination = dlt.destinations.filesystem(root)
        pipeline = dlt.pipeline("copy", work, destination=destination, dataset_name="copied")
        pipeline.run(rows, loader_file_format=encoding["format"])
    files = Path(root.removeprefix("file://"), "copied", "rows").iterdir()
    print(json.dumps({"encoding": encoding, "manifest": [str(file) for file in files]}))


if __name__ == "__main__":
    main()
