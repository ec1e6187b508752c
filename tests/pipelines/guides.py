"""Runs a page of docs/guides from its own code blocks, in Meltano and into PostgreSQL."""

import re

import yaml

from tap_bigquery.commands.emulators import PROJECT
from tests.pipelines.meltano import ROOT
from tests.pipelines.postgres import TARGET

_ENVIRONMENT = ("default_environment", "environments")


class Guide:
    """`names` gives the test's own name for each dataset on the page."""

    def __init__(self, meltano, database, page, **names):
        self._meltano, self._database = meltano, database
        self._text = (ROOT / f"docs/guides/{page}.md").read_text()
        for name, own in (names | {"my-project": PROJECT}).items():
            self._text = re.sub(rf"(?<![\w-]){name}(?![^\W_])", own, self._text)
        # What the first guide has every reader do, with the loader defined here in place of by Meltano Hub.
        first = yaml.safe_load(_blocks((ROOT / "docs/guides/mirror.md").read_text(), "yaml")[0])
        loader = {"name": "target-postgres", "namespace": "target_postgres", "executable": str(TARGET)}
        meltano.merge({key: first[key] for key in _ENVIRONMENT})
        meltano.merge({"plugins": {"loaders": [loader | {"config": database.connection}]}})
        for block in _blocks(self._text, "yaml"):
            meltano.merge(yaml.safe_load(block))

    def run(self, heading="", status=0):
        """The first shell block after `heading`."""
        return self._meltano.shell(_blocks(self._text[self._text.index(f"# {heading}") :], "sh")[0], status)

    def query(self):
        (sql,) = _blocks(self._text, "sql")
        return self._database.query(sql)


def _blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
