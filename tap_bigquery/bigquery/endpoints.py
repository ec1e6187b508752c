"""Where each Google service is, and the rule that credentials never cross a network in plain text."""

import ipaddress
import urllib.parse
from dataclasses import dataclass
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter

from tap_bigquery.errors import TapError

CONNECT_SECONDS = 5
_CONNECTIONS = 32


@dataclass(frozen=True, slots=True)
class Endpoint:
    setting: str
    url: str

    @classmethod
    def parse(cls, setting: str, url: str) -> Self:
        try:
            parts = urllib.parse.urlsplit(url.strip())
            valid = (
                parts.scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
                and "@" not in parts.netloc
            )
        except ValueError:
            valid = False
        if not valid:
            raise TapError(f"{setting} must be a URL such as https://host:443, without a user name.")
        return cls(setting, parts.geturl().rstrip("/"))

    @property
    def is_plaintext(self) -> bool:
        return self.url.startswith("http://")

    @property
    def host_and_port(self) -> str:
        parts = urllib.parse.urlsplit(self.url)
        return parts.netloc if parts.port else f"{parts.netloc}:{80 if self.is_plaintext else 443}"

    def require_safe_for_credentials(self) -> Self:
        host = urllib.parse.urlsplit(self.url).hostname or ""
        if self.is_plaintext and not _is_loopback(host):
            raise TapError(
                f"{self.setting} is plain http to {host}, and credentials go over plain http only to loopback. "
                "Use https, or configure no credentials for anonymous access."
            )
        return self


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Adapter(HTTPAdapter):
    def __init__(self, timeout: float) -> None:
        super().__init__(pool_maxsize=_CONNECTIONS)
        self._timeout = (CONNECT_SECONDS, timeout)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        # Google's client sets no time-out on most requests.
        options["timeout"] = self._timeout
        if _is_loopback(urllib.parse.urlsplit(request.url or "").hostname or ""):
            options["proxies"] = {}  # a proxy would take the request off this machine
        return super().send(request, **options)


def with_timeouts(session: requests.Session, seconds: float) -> requests.Session:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(seconds))
    return session
