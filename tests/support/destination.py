"""A target that merges by key, honours deletes and versions, and keeps what it has been sent across runs."""

import collections

from tests.support.command import read_batch_file


class Destination:
    def __init__(self):
        self._tables = collections.defaultdict(dict)
        self._keys = {}

    def load(self, messages):
        for message in messages:
            stream, table = message.get("stream"), self._tables[message.get("stream")]
            if message["type"] == "SCHEMA":
                self._keys[stream] = message["key_properties"]
            elif message["type"] == "RECORD":
                self._merge(stream, message["record"], message.get("version"))
            elif message["type"] == "BATCH":
                for url in message["manifest"]:
                    for row in read_batch_file(url.removeprefix("file://"), message["encoding"]):
                        self._merge(stream, row, row.pop("_sdc_table_version", None))
            elif message["type"] == "ACTIVATE_VERSION":
                for key in [
                    key for key, (_, version) in table.items() if (version or 0) < message["version"]
                ]:
                    del table[key]

    def _merge(self, stream, row, version):
        table = self._tables[stream]
        key = repr([row[name] for name in self._keys[stream]]) if self._keys[stream] else object()
        if row.get("_sdc_deleted_at"):
            table.pop(key, None)
        else:
            table[key] = (row, version)

    def values(self, stream, *names):
        """The live rows as tuples, in a fixed order."""
        return sorted(
            (tuple(row.get(name) for name in names) for row, _ in self._tables[stream].values()), key=repr
        )


class Pipeline:
    """The tap into a Destination, with the state carried from run to run."""

    def __init__(self, tap, **options):
        self.tap, self.options = tap, options
        self.destination, self.state = Destination(), None

    def run(self, *, keeps_state=True, **options):
        output = self.tap.run(state=self.state, **self.options | options)
        self.destination.load(output.messages)
        if keeps_state:
            self.state = output.state
        return output
