"""Warnings about `filter_tables` and `sharded_tables`, where they do not do what their author expects."""

import difflib
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from tap_bigquery.bigquery import shard_tables
from tap_bigquery.config.settings import Settings

logger = logging.getLogger(__name__)

_MANY_DATED_TABLES = 5


def warn_of_idle(settings: Settings, names: set[str]) -> None:
    for pattern in settings.filter_tables:
        if not _matches_any(pattern, names):
            logger.warning("filter_tables: '%s' matches no table. %s", pattern, _likely_cause(pattern, names))
    dated = shard_tables.dated(names)
    bases = {*dated, *(base.removesuffix(shard_tables.INTRADAY) for base in dated)}
    for pattern in _chosen_shard_patterns(settings):
        if not _matches_any(pattern, bases):
            cause = _likely_cause(pattern, bases, of_shards=True)
            logger.warning("sharded_tables: '%s' matches no tables named <base>_YYYYMMDD. %s", pattern, cause)


def suggest_sharding(dataset: str, single_tables: list[str], chosen: Sequence[str]) -> None:
    already = shard_tables.group(single_tables, chosen)
    for base, days in shard_tables.group(single_tables, ["*"]).items():
        if len(days) >= _MANY_DATED_TABLES and base not in already:
            logger.warning(
                "%s has %d tables named %s_YYYYMMDD, each a stream. Add '%s' to sharded_tables to make them one.",
                dataset,
                len(days),
                base,
                base,
            )


def warn_of_overridden(settings: Settings, tables: Sequence[str], bases: Sequence[str]) -> None:
    """Patterns steer discovery alone, so a catalog made before they were set selects what they would not."""
    remedy = "Run discovery again; in Meltano, add --refresh-catalog."
    wanted = settings.filter_tables or ["*"]
    # A pattern may name some of a base's shards, which a catalog does not list.
    undated = [*wanted, *(re.sub(r"_?[\d*?\[\]!-]+$", "", pattern) or "*" for pattern in wanted)]
    if outside := [
        name
        for names, patterns in ((tables, wanted), (bases, undated))
        for name in names
        if not any(fnmatchcase(name, pattern) for pattern in patterns)
    ]:
        more = f" and {len(outside) - 1} more" if outside[1:] else ""
        logger.warning(
            "filter_tables is overridden by the catalog, which selects %s%s. %s", outside[0], more, remedy
        )
    for pattern in _chosen_shard_patterns(settings):
        if shard_tables.group(tables, [pattern]):
            logger.warning(
                "sharded_tables: '%s' is overridden by the catalog, in which each shard is a stream. %s",
                pattern,
                remedy,
            )


def _chosen_shard_patterns(settings: Settings) -> Sequence[str]:
    return () if tuple(settings.sharded_tables) == Settings.sharded_tables else settings.sharded_tables


def _matches_any(pattern: str, names: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names)


def _likely_cause(pattern: str, names: Collection[str], *, of_shards: bool = False) -> str:
    """`names` are those that it was tried on."""
    for cause, corrected in _corrections(pattern, of_shards=of_shards):
        if corrected != pattern and _matches_any(corrected, names):
            return f"{cause}: write '{corrected}'."
    if "," in pattern:
        return "Give each name as an item of its own in the list."
    if other := next((name for name in sorted(names) if fnmatchcase(name.lower(), pattern.lower())), None):
        return f"Case matters: there is '{other}'."
    if close := difflib.get_close_matches(pattern, names, n=1, cutoff=0.8):
        return f"Did you mean '{close[0]}'?"
    return "Check filter_schemas, and that this identity can see the dataset."


def _corrections(pattern: str, *, of_shards: bool) -> Iterator[tuple[str, str]]:
    as_shell = pattern.replace(".*", "*").replace("%", "*").strip("^$")
    bare = pattern.rpartition(".")[2]
    if bare != "*":
        yield "It is matched without the dataset", bare
    yield "It is matched against the table's name, not the stream's", pattern.partition("-")[2]
    yield "It is a shell pattern, not SQL's or a regular expression", as_shell
    yield "It has spaces around it", pattern.strip()
    if of_shards:
        yield "It names the base, without the date", re.sub(r"_[\d*?YMD]*$", "", bare)
