"""Cloud Storage as a file system, on the identity and the retry policy of the other services."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import aiohttp
import requests
from gcsfs.core import GCSFileSystem
from gcsfs.retry import HttpError
from google.api_core import exceptions

from tap_bigquery.bigquery import failures, retries
from tap_bigquery.bigquery.endpoints import CONNECT_SECONDS
from tap_bigquery.config.settings import Settings


class CloudStorage(GCSFileSystem):  # type: ignore[misc]
    """gcsfs tries six times in silence, and repeats a rejected token. It has no public hook for either.

    A missing role raises PermissionError, for the caller to name the role that its own work needs.
    """

    cachable = False

    def __init__(self, settings: Settings, url: str, authorization: Callable[..., dict[str, str]]) -> None:
        silence = aiohttp.ClientTimeout(
            sock_connect=CONNECT_SECONDS, sock_read=settings.request_timeout_seconds
        )
        super().__init__(
            project=settings.job_project or "",
            token="anon",  # noqa: S106
            endpoint_url=url,
            requests_timeout=silence,
            use_listings_cache=False,
        )
        self._url, self._retry_seconds, self._authorization = url, settings.retry_seconds, authorization

    async def _request(self, method: str, *arguments: Any, **options: Any) -> Any:
        with retries.briefly() if method == "DELETE" else contextlib.nullcontext():
            return await self._patiently(GCSFileSystem._request, (method, *arguments), options)  # noqa: SLF001

    async def _get_file_request(self, *arguments: Any, **options: Any) -> Any:
        return await self._patiently(GCSFileSystem._get_file_request, arguments, options)  # noqa: SLF001

    async def _patiently(self, method: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        once, patience, renew = inspect.unwrap(method), retries.Patience(self._retry_seconds), False
        with failures.explained():
            while True:
                try:
                    headers = {**(options.get("headers") or {}), **self._authorization(renew=renew)}
                    return await once(self, *arguments, **(options | {"headers": headers}))
                except Exception as raised:  # noqa: BLE001
                    error = self._in_common_terms(raised)
                    if not (renew := patience.deserves_new_token(error)):
                        await asyncio.sleep(patience.pause_after(error))

    def _in_common_terms(self, error: Exception) -> Exception:
        if isinstance(error, HttpError):
            common = exceptions.from_http_status(int(error.code or 0), f"Cloud Storage: {error.message}")
            return common if error.code == 401 or failures.is_passing(common) else error
        if isinstance(error, requests.exceptions.ProxyError):  # how gcsfs spells a 502
            return exceptions.BadGateway("Cloud Storage: bad gateway")
        if isinstance(error, aiohttp.ClientError | TimeoutError):
            cause = error if isinstance(error, aiohttp.ClientSSLError) else type(error).__name__
            return ConnectionError(f"cannot reach {self._url}, or the connection was lost ({cause})")
        if isinstance(error, OSError) and str(error).startswith("Forbidden"):
            words = " ".join(str(error).split())
            return (
                failures.DeniedError(words)
                if failures.is_beyond_data_roles(words)
                else PermissionError(words)
            )
        return error
