"""Keeps what a token server says out of the log: Google's library quotes whole replies in its errors."""

import json
import re
from typing import Any

from google.auth import exceptions
from google.auth.credentials import Credentials


class DiscreetCredentials(Credentials):
    """Any identity, whose failures to get a token say why and hold no secret."""

    def __init__(self, identity: Credentials) -> None:
        super().__init__()
        self._identity = identity
        self._quota_project_id = identity.quota_project_id

    def refresh(self, request: Any) -> None:
        watched = _Watched(request)
        try:
            self._identity.refresh(watched)
        except exceptions.TransportError as error:
            failure: Exception = error if watched.reply is None else _refusal(watched, error)
        except Exception as error:  # noqa: BLE001
            failure = _refusal(watched, error)
        else:
            token = self._identity.token
            # An HTTP library would quote a token that cannot be a header.
            if isinstance(token, str) and re.fullmatch(r"[!-~]+", token):
                self.token, self.expiry = token, self._identity.expiry
                return
            failure = _refusal(watched, ValueError())
        raise failure  # out here, so that no traceback shows the original


class _Watched:
    """A transport that remembers its last exchange."""

    def __init__(self, request: Any) -> None:
        self._request = request
        self.url, self.reply = "", None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)

    def __call__(self, url: str, *arguments: Any, **options: Any) -> Any:
        self.url, self.reply = url, None
        self.reply = self._request(url, *arguments, **options)
        return self.reply


def _refusal(watched: _Watched, error: Exception) -> exceptions.RefreshError:
    reply: Any = watched.reply
    if reply is None:
        # Nothing was sent, so a file or a program failed. What follows the first sentence is its output.
        own = str(error.args[0]) if isinstance(error, exceptions.GoogleAuthError) and error.args else ""
        return exceptions.RefreshError(re.split(r"[.:] |\n|\{", own)[0] or type(error).__name__)
    if reply.status == 200:
        return exceptions.RefreshError("the token server's reply holds no usable token")
    asked_for = "impersonated credentials" if "generateAccessToken" in watched.url else "a token"
    return exceptions.RefreshError(
        f"{_error_fields(reply.data) or f'HTTP {reply.status}'}, in reply to the request for {asked_for}",
        retryable=reply.status in (408, 429) or reply.status >= 500,
    )


def _error_fields(content: bytes) -> str:
    """Those of OAuth, or of Google's APIs."""
    try:
        body = json.loads(content)
        error = body["error"]
        fields = [error["message"]] if isinstance(error, dict) else [error, body.get("error_description")]
        return ": ".join(filter(None, fields)).rstrip(".")
    except (ValueError, TypeError, KeyError):
        return ""
