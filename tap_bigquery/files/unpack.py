"""Takes the compression off a file."""

import contextlib
import posixpath
import re
import zipfile
from collections.abc import Generator
from dataclasses import dataclass
from typing import IO

from fsspec.compression import compr

from tap_bigquery.files.listing import is_hidden
from tap_bigquery.files.settings import FileSettings
from tap_bigquery.files.types import warn_once

_BY_SUFFIX = {".zip": "zip", ".bz2": "bz2", ".gz": "gzip", ".gzip": "gzip", ".lzma": "lzma", ".xz": "xz"}
_SUFFIXES = {
    "delimited": (".csv", ".tsv"),
    "jsonl": (".json", ".jsonl", ".ndjson"),
    "avro": (".avro",),
    "parquet": (".parquet",),
}
_DOCUMENT = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|notice|changelog)(\.txt)?$|\.(md|rst|pdf|html?|docx?|xml)$"
)


@dataclass(frozen=True, slots=True)
class Content:
    """A file's plain bytes, or those of one member of a zip archive."""

    name: str
    suffix: str
    """In lower case, and without the compression's own."""
    stream: IO[bytes]
    is_packed: bool


def contents(path: str, stream: IO[bytes], settings: FileSettings) -> Generator[Content]:
    suffix, compression = _suffix(path), settings.compression
    if compression == "detect":
        compression = _BY_SUFFIX.get(suffix, "none")
    if suffix in _BY_SUFFIX:
        suffix = _suffix(path[: -len(suffix)])
    if compression == "none":
        yield Content(path, suffix, stream, is_packed=False)
    elif compression == "zip":
        with zipfile.ZipFile(stream) as archive:
            members = _data_members(path, archive, settings)
            for member in members:
                name = path if len(members) == 1 else f"{path}/{member.filename}"
                with archive.open(member) as unpacked:
                    yield Content(name, _suffix(member.filename) or suffix, unpacked, is_packed=True)
    else:
        with contextlib.closing(compr[compression](stream, mode="rb")) as unpacked:
            if unpacked.peek(1):
                yield Content(path, suffix, unpacked, is_packed=True)


def _data_members(path: str, archive: zipfile.ZipFile, settings: FileSettings) -> list[zipfile.ZipInfo]:
    visible = [
        each
        for each in archive.infolist()
        if each.file_size and not is_hidden(posixpath.normpath(f"/{each.filename}"))
    ]
    members = [each for each in visible if not _DOCUMENT.search(each.filename)] or visible
    # With a delimiter given, any name can be data.
    if settings.delimited_delimiter == "detect":
        members = [
            each for each in members if _suffix(each.filename) in _SUFFIXES[settings.file_type]
        ] or members
    if others := {each.filename for each in visible} - {each.filename for each in members}:
        warn_once(f"{min(others)} is not taken for data, and is left out.", path)
    return members


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()
