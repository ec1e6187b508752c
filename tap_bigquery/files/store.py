"""Lists and opens files, on disk or in a bucket."""

import base64
import contextlib
import datetime as dt
import getpass
import hashlib
import itertools
import logging
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import fsspec

from tap_bigquery.errors import TapError, trying_to
from tap_bigquery.files import listing
from tap_bigquery.files.listing import ListedFile
from tap_bigquery.files.settings import FileSettings

logger = logging.getLogger(__name__)

_SCHEMES = {"file": ("file",), "s3": ("s3", "s3a"), "gcs": ("gs", "gcs")}
_REMEDIES = {
    "file": "Check file_path and the permissions there.",
    "s3": "Check file_path and that the credentials allow s3:ListBucket and s3:GetObject, or set "
    "s3_anonymous_connection for a public bucket.",
    "gcs": "Check file_path and that the identity has roles/storage.objectViewer.",
}
_PEEK_BYTES, _READ_BYTES = 1 << 20, 16 << 20
_DOWNLOADS_AT_ONCE = 16


def s3_keys(settings: FileSettings) -> dict[str, Any]:
    """Without either setting, AWS's own chain applies: the environment, a profile, a role."""
    if not (settings.AWS_ACCESS_KEY_ID or settings.AWS_SECRET_ACCESS_KEY):
        return {}
    keys = {}
    for option, name in (("key", "AWS_ACCESS_KEY_ID"), ("secret", "AWS_SECRET_ACCESS_KEY")):
        keys[option] = (getattr(settings, name) or os.environ.get(name, "")).strip()
        if not re.fullmatch(r"[!-~]+", keys[option]):
            raise TapError(f"{name} is missing or damaged. Give both halves of the key, or neither.")
    return keys


class Store:
    """Where the files are. It lists their versions, and vouches that what was read is the listed one."""

    def __init__(self, settings: FileSettings, open_gcs: Callable[[], fsspec.AbstractFileSystem]) -> None:
        self._settings, self._remedy = settings, _REMEDIES[settings.protocol]
        scheme, has_scheme, rest = settings.file_path.partition("://")
        if has_scheme and scheme not in _SCHEMES[settings.protocol]:
            raise TapError(
                f"file_path is a {scheme}:// URL, but protocol is {settings.protocol}. Change one."
            )
        root = rest if has_scheme else settings.file_path
        self._is_local = settings.protocol == "file"
        if self._is_local:
            self.root = fsspec.core.strip_protocol(f"file://{root}").rstrip("/")
        else:
            self.root = root.strip("/")
            self._bucket = open_gcs() if settings.protocol == "gcs" else _open_s3(settings)
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._downloader = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        self._downloads: dict[ListedFile, Future[Path]] = {}

    def list_files(self) -> list[ListedFile]:
        """Oldest first."""
        match = re.compile(self._settings.file_regex or "").match
        with trying_to(f"list {self.root}", self._remedy):
            found = dict.fromkeys(_walk(self.root)) if self._is_local else self._objects()
            paths = listing.data_paths(self.root, found)
            wanted = [path for path in paths if match(path) or match(path.removeprefix("/"))]
            files = sorted(filter(None, map(self._describe, wanted, map(found.get, wanted))))
        if not files:
            problem = f"No files found in {self.root}. Check file_path"
            if paths and self._settings.file_regex:
                problem = f"No files found: file_regex must match a full path such as {paths[0]}. Change it"
            if self._settings.fail_when_no_files_found:
                raise TapError(f"{problem}, or set fail_when_no_files_found to false.")
            logger.warning("%s, if files were expected.", problem)
        return files

    def _objects(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError):
            return self._bucket.find(self.root, detail=True)
        return {}

    def _describe(self, path: str, info: dict[str, Any] | None = None) -> ListedFile | None:
        """None if there is no regular file."""
        with contextlib.suppress(FileNotFoundError):
            if not self._is_local:
                info = info or self._bucket.info(path)
                modified = (info.get("LastModified") or info["mtime"]).astimezone(dt.UTC)
                tag = str(info.get("ETag") or info.get("generation") or "")
                return _listed(modified, path, info["size"], tag)._replace(
                    is_transcoded=info.get("contentEncoding") == "gzip"
                )
            if stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116  # a Path costs as much again
                return _listed(dt.datetime.fromtimestamp(status.st_mtime, dt.UTC), path, status.st_size)
        logger.warning("%s is gone or is not a regular file, so it is left out.", path)
        return None

    def fetch_ahead(self, files: Iterable[ListedFile], *, peek: bool = False) -> None:
        """Starts on the first few, since a small object takes longer to ask for than to download."""
        for file in () if self._is_local else itertools.islice(files, _DOWNLOADS_AT_ONCE):
            if 0 < file.size <= _READ_BYTES and not (
                file in self._downloads or self._streams(file, peek=peek)
            ):
                self._downloads[file] = self._downloader.submit(self._download, file, self._copy_of(file))

    @contextlib.contextmanager
    def open(self, file: ListedFile, *, peek: bool = False) -> Iterator[IO[bytes]]:
        """A `peek` at a header or footer is not worth downloading a large file for."""
        with trying_to(f"read {file.path}", self._remedy):
            if self._streams(file, peek=peek):
                opened = self._bucket.open(file.path, "rb", block_size=_PEEK_BYTES if peek else _READ_BYTES)
            else:
                opened = open(file.path if self._is_local else self._downloaded(file), "rb")  # noqa: PTH123, SIM115
        with opened:
            try:
                yield opened
            except TapError:
                self._check(file)  # a file that is being written looks damaged
                raise

    def check_unchanged(self, file: ListedFile) -> None:
        """For the middle of a read. A bucket's object is not asked about until the end."""
        if self._is_local:
            self._check(file)

    def _check(self, file: ListedFile) -> None:
        with trying_to(f"read {file.path}", self._remedy):
            now = self._describe(file.path)
        if now is None or (now.tag != file.tag if file.tag else now.version != file.version):
            raise TapError(
                f"{file.path} changed while it was being read, so the next run sends it from its start. "
                "Write files under a name that ends in .tmp, and rename them once they are whole."
            )

    def _streams(self, file: ListedFile, *, peek: bool) -> bool:
        if self._is_local or file.is_transcoded:
            return False
        if self._settings.caching_strategy == "none":
            return True
        return peek and file.size > _PEEK_BYTES and not self._copy_of(file).exists()

    def finish(self, file: ListedFile) -> None:
        """`file` has been read to its end. A copy was checked when it was made."""
        if self._is_local or self._streams(file, peek=False):
            self._check(file)
        if self._temporary:
            shutil.rmtree(self._copy_of(file).parent, ignore_errors=True)

    def close(self) -> None:
        self._downloader.shutdown(wait=False, cancel_futures=True)
        if self._temporary:
            self._temporary.cleanup()

    def _downloaded(self, file: ListedFile) -> Path:
        begun = self._downloads.pop(file, None)
        return begun.result() if begun else self._download(file, self._copy_of(file))

    def _download(self, file: ListedFile, copy: Path) -> Path:
        """Fsspec's caches write in place, so the half that a killed run left would pass for the file."""
        if not copy.exists():
            shutil.rmtree(copy.parent, ignore_errors=True)  # older versions
            copy.parent.mkdir(exist_ok=True)
            partial = copy.with_name(uuid.uuid4().hex)
            self._bucket.get_file(file.path, str(partial))
            self._check(file)
            partial.replace(copy)
        return copy

    def _copy_of(self, file: ListedFile) -> Path:
        if self._settings.caching_strategy == "persistent":
            cache = _private_folder()
        else:
            self._temporary = self._temporary or tempfile.TemporaryDirectory(
                prefix="tap-bigquery-files-", ignore_cleanup_errors=True
            )
            cache = Path(self._temporary.name)
        return cache / hashlib.sha256(file.path.encode()).hexdigest() / file.version


def _listed(modified: dt.datetime, path: str, size: int, tag: str = "") -> ListedFile:
    digest = hashlib.blake2b(os.fsencode(f"{path}\0{modified.timestamp()} {size} {tag}"), digest_size=9)
    return ListedFile(modified, path, size, tag, base64.urlsafe_b64encode(digest.digest()).decode())


def _walk(path: str) -> Iterator[str]:
    """Hidden folders are named but not entered. fsspec's walk would enter them, and is slower."""
    try:
        with os.scandir(f"{path}/") as scan:
            entries = list(scan)
    except NotADirectoryError:
        yield path
    except FileNotFoundError:
        return
    else:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield entry.path
            elif listing.is_hidden(f"/{entry.name}/"):
                yield f"{entry.path}/"
            else:
                yield from _walk(entry.path)


def _open_s3(settings: FileSettings) -> fsspec.AbstractFileSystem:
    options = {"anon": True} if settings.s3_anonymous_connection else s3_keys(settings)
    try:
        return fsspec.filesystem("s3", use_listings_cache=False, **options)
    except ImportError:
        raise TapError("protocol s3 needs an extra: install tap-bigquery[s3].") from None


def _private_folder() -> Path:
    """Its name can be guessed, so another user may have made it first."""
    folder = Path(tempfile.gettempdir()) / f"tap-bigquery-files-cache-{getpass.getuser()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if hasattr(os, "getuid") and folder.lstat().st_uid != os.getuid():
        raise TapError(
            f"The cache {folder} belongs to another user. Set TMPDIR, or caching_strategy to once."
        )
    return folder
