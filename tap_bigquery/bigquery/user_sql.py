"""Checks the SQL that users write, so that it stays in its place inside the tap's own."""

import itertools
import re

from tap_bigquery.errors import TapError
from tap_bigquery.replication.state_entry import fingerprint

_COMMENT = r"--[^\n]*|\#[^\n]*|/\*.*?\*/"
_QUOTED = r"""(?P<quote>'''|\"\"\"|['"`])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)"""
_TOKEN = re.compile(rf"(?P<comment>{_COMMENT})|{_QUOTED}|/\*|\w+|\S", re.DOTALL)
_LONGEST_QUERY = 1_024_000  # BigQuery's own limit
# A subquery reads other tables, and these give another answer on each run.
_UNSTABLE = re.compile(
    r"SELECT|FROM|CURRENT_(DATE|TIME|DATETIME|TIMESTAMP)|RAND|GENERATE_UUID|SESSION_USER|LIMIT"
)


def single_select(text: str) -> tuple[str, str]:
    """Its WITH RECURSIVE list, if any, and the rest without a closing semicolon."""
    tokens = _tokens(text, "A custom query")
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    words = [token[0].upper() for token in tokens]
    if ";" in words or words[:1] not in (["SELECT"], ["WITH"], ["FROM"], ["("]):
        raise TapError("A custom query must be a single SELECT.")
    end = tokens[-1].end()
    if words[:2] == ["WITH", "RECURSIVE"]:
        for place, depth in enumerate(_depths(words)[:-1]):
            if not depth and words[place] == ")" and words[place + 1] != ",":
                return text[tokens[1].start() : tokens[place].end()], text[tokens[place].end() : end]
    return "", text[:end]


def condition(text: str) -> str:
    words = [token[0] for token in _tokens(text, "A where clause")]
    depths = _depths(words)
    if not words or min(depths) < 0 or depths[-1] or {";", "/*", "'", '"', "`"} & {*words}:
        raise TapError(
            f"The where clause {text!r:.200} must be one SQL condition, with its parentheses and quotes closed."
        )
    if words[0].upper() == "WHERE":
        raise TapError(f"Write the where clause {text!r:.200} without the word WHERE.")
    return text


def essence(text: str) -> list[str]:
    """Without its layout and comments."""
    return [token[0] for token in _tokens(text.removeprefix("\ufeff"), "A query") if token[0] != ";"]


def source_fingerprint(source: object, conditions: list[str]) -> str:
    """What a state is made for."""
    return fingerprint(source, [essence(each) for each in conditions])


def is_unstable(text: str) -> bool:
    """Whether it may choose other rows of the same snapshot next time."""
    words = [token[0].upper() for token in _tokens(text, "A query")]
    # FROM also stands in EXTRACT and IS DISTINCT FROM, but then no parenthesis opens with it.
    return any(
        _UNSTABLE.fullmatch(word) and (word != "FROM" or before == "(")
        for before, word in zip(["(", *words], words, strict=False)
    )


def _tokens(text: str, what: str) -> list[re.Match[str]]:
    if len(text) > _LONGEST_QUERY:
        raise TapError(f"{what} may have at most {_LONGEST_QUERY:,} characters.")
    return [token for token in _TOKEN.finditer(text) if not token["comment"]]


def _depths(words: list[str]) -> list[int]:
    return list(itertools.accumulate((word == "(") - (word == ")") for word in words))
