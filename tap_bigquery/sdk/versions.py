"""Table versions: how a FULL_TABLE run replaces the old copy, without removing rows that it could not send."""

import collections
import logging
import re
from collections.abc import Callable, Mapping

from singer_sdk.singerlib import ActivateVersionMessage, Message

from tap_bigquery.sdk.catalog import FULL_TABLE

logger = logging.getLogger(__name__)


def _table(alias: str) -> str:
    """Targets name a table after what follows the last dash, and several fold its case and punctuation."""
    return re.sub(r"\W", "_", alias.rpartition("-")[2].casefold())


class Versions:
    """Knows which streams may share a table in the destination, and activates a table once all are in.

    `aliases` has the output names of every stream in the catalog, and `methods` the streams of this run.
    """

    def __init__(
        self, aliases: Mapping[str, list[str]], methods: Mapping[str, str], write: Callable[[Message], None]
    ) -> None:
        self._aliases, self._methods, self._write = aliases, methods, write
        self._feeders: dict[str, dict[str, None]] = collections.defaultdict(dict)
        for stream, names in aliases.items():
            for alias in names:
                self._feeders[_table(alias)][stream] = None
        self._whole: dict[str, list[str]] = {}

    def mates(self, stream: str) -> list[str]:
        tables = map(_table, self._aliases.get(stream, []))
        return sorted({mate for table in tables for mate in self._feeders[table]} - {stream})

    def why_not_with_mates(self, stream: str) -> str | None:
        for mate in self.mates(stream):
            if (method := self._methods.get(mate)) != FULL_TABLE:
                return f"{mate} may share its table and is {method or 'not in this run'}"
        return None

    def warn_of_shared_names(self) -> None:
        """One alias for several streams is meant. One table name in two datasets may not be."""
        for table in self._feeders:
            aliases = {alias for stream in self._sending(table) for alias in self._of(stream, table)}
            if len(aliases) > 1:
                logger.warning(
                    "A target with one schema loads %s into one table, where their keys can collide. "
                    "To keep them apart, give each an __alias__ in stream_maps.",
                    " and ".join(sorted(aliases)),
                )

    def complete(self, stream: str, aliases: list[str], version: int) -> None:
        """Every row of a FULL_TABLE stream has been sent under `aliases`, with `version`."""
        self._whole[stream] = aliases
        for table in dict.fromkeys(map(_table, aliases)):
            if not self._awaited(table):
                sent = (alias for mate in self._feeders[table] for alias in self._whole.get(mate, []))
                self.activate([alias for alias in dict.fromkeys(sent) if _table(alias) == table], version)

    def activate(self, aliases: list[str], version: int) -> None:
        for alias in aliases:
            self._write(ActivateVersionMessage(alias, version))

    def explain_waiting(self) -> None:
        """At the end of the run."""
        for stream, aliases in self._whole.items():
            if awaited := [mate for alias in aliases for mate in self._awaited(_table(alias))]:
                logger.warning(
                    "%s: No ACTIVATE_VERSION, so old rows stay: %s may share its table and could not be activated.",
                    *(stream, awaited[0]),
                )

    def _of(self, stream: str, table: str) -> list[str]:
        return [alias for alias in self._aliases[stream] if _table(alias) == table]

    def _sending(self, table: str) -> list[str]:
        return [stream for stream in self._feeders[table] if stream in self._methods]

    def _awaited(self, table: str) -> list[str]:
        return [s for s in self._sending(table) if self._methods[s] == FULL_TABLE and s not in self._whole]
