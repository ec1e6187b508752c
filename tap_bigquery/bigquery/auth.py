"""Chooses the one identity that every client uses. A faulty choice fails; it never falls through to another."""

import importlib
import json
import os
import re
from pathlib import Path
from typing import Any

import google.auth
from google.auth import exceptions, impersonated_credentials
from google.auth.credentials import Credentials
from google.oauth2 import credentials as user_credentials
from google.oauth2 import service_account

from tap_bigquery.bigquery.endpoints import Endpoint
from tap_bigquery.config.settings import Settings
from tap_bigquery.errors import TapError

_SETTING = "google_application_credentials"
_SCOPE = "https://www.googleapis.com/auth/"
_TOKEN_URL = "https://oauth2.googleapis.com/token"  # noqa: S105
_OAUTH_SETTINGS = ("client_id", "client_secret", "refresh_token")
_REQUIRED_FIELDS = {
    "service_account": ("client_email", "private_key"),
    "authorized_user": _OAUTH_SETTINGS,
    "external_account": ("audience", "subject_token_type", "credential_source"),
    "external_account_authorized_user": (),
    "impersonated_service_account": ("source_credentials", "service_account_impersonation_url"),
}


def is_configured(settings: Settings) -> bool:
    """Whether the settings name an identity. Raises if they name half of one."""
    given = [name for name in _OAUTH_SETTINGS if getattr(settings, name)]
    if settings.auth_type == "oauth":
        if missing := [name for name in _OAUTH_SETTINGS if name not in given]:
            raise TapError(f"auth_type is oauth, but these settings are missing: {', '.join(missing)}.")
        return True
    if given:
        raise TapError(
            f"{', '.join(given)} would be ignored. Set auth_type to oauth, or remove the OAuth settings."
        )
    return bool(settings.google_application_credentials)


def load(settings: Settings, *, uses_gcs: bool) -> tuple[Credentials, str]:
    """The credentials, and words that name them in the log."""
    drive = [f"{_SCOPE}drive.readonly"] if settings.drive_access else []
    scopes = [f"{_SCOPE}cloud-platform", *drive]
    target = settings.impersonate_service_account
    source_scopes = scopes[:1] if target else scopes
    credentials: Credentials
    if settings.auth_type == "oauth":
        # A refresh token's grant cannot be widened, so ask for no more than is needed.
        narrow = [f"{_SCOPE}bigquery", *([f"{_SCOPE}devstorage.read_write"] if uses_gcs else []), *drive]
        info = {name: getattr(settings, name) for name in _OAUTH_SETTINGS}
        credentials = _user(info, settings, source_scopes if target else narrow)
        identity = f"the user of OAuth client {settings.client_id}"
    elif settings.google_application_credentials:
        info = _read_key(settings.google_application_credentials)
        credentials = _from_info(info, settings, source_scopes)
        identity = f"the configured {info['type'].replace('_', ' ')}"
    else:
        credentials = _ambient(source_scopes)
        identity = "Application Default Credentials"
    if not target:
        return credentials, identity
    override = None
    if settings.iam_endpoint:
        root = Endpoint.parse("iam_endpoint", settings.iam_endpoint)
        if root.is_plaintext:
            raise TapError("iam_endpoint must be an https URL.")
        override = f"{root.url}/v1/projects/-/serviceAccounts/{target}:generateAccessToken"
    impersonated = impersonated_credentials.Credentials(
        credentials, target, scopes, iam_endpoint_override=override
    )
    return impersonated, f"{identity} to impersonate a service account"


def _ambient(scopes: list[str]) -> Credentials:
    try:
        return google.auth.default(scopes=scopes)[0]
    except exceptions.DefaultCredentialsError:
        # Its message quotes GOOGLE_APPLICATION_CREDENTIALS, which people set to the key itself.
        raise TapError(
            f"No usable credentials. Set {_SETTING} or auth_type: oauth, point GOOGLE_APPLICATION_CREDENTIALS at a "
            "valid key file, or run `gcloud auth application-default login`."
        ) from None


def _read_key(value: str) -> dict[str, Any]:
    """No message here may quote the value unless it is plainly a path."""
    content, where = value.encode(), _SETTING
    if not re.search(r"""^\W*\{|["']\s*:|PRIVATE KEY""", value):
        where = f"The key file {value}" if _is_plainly_a_path(value.strip()) else f"The {_SETTING} file"
        try:
            content = Path(value.strip()).expanduser().read_bytes()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "not a path")
            raise TapError(
                f"{where} cannot be read: {reason}. {_SETTING} takes a key's JSON or its path."
            ) from None
    try:
        # Not strict, because shells and .env files turn the key's \n into real line breaks.
        info = json.loads(content, strict=False)
    except ValueError as error:
        place = (
            f" (line {error.lineno}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise TapError(f"{where} is not valid JSON{place}. Give the whole key file, unchanged.") from None
    if not isinstance(info, dict):
        raise TapError(f"{where} must hold a JSON object. Give the whole key file, unchanged.")
    return {"type": "service_account", **info}


def _is_plainly_a_path(value: str) -> bool:
    """A token has dots and slashes too, but no folder on this machine and no ending of a key file."""
    if len(value) >= 300 or re.search(r'["\n\0]', value):
        return False
    folder = Path(os.path.expanduser(value)).parent  # noqa: PTH111  # which never raises
    return value.endswith((".json", ".p12", ".pem")) or (bool(folder.name) and os.path.isdir(folder))  # noqa: PTH112


def _from_info(info: dict[str, Any], settings: Settings, scopes: list[str]) -> Credentials:
    kind = info["type"]
    if not isinstance(kind, str) or kind not in _REQUIRED_FIELDS:
        raise TapError(f"The type of {_SETTING} must be one of {', '.join(_REQUIRED_FIELDS)}.")
    if missing := [name for name in _REQUIRED_FIELDS[kind] if not info.get(name)]:
        raise TapError(f"{_SETTING} is not a whole {kind} file: it lacks {', '.join(missing)}.")
    try:
        _require_safe_urls(info)
        if kind == "service_account":
            return service_account.Credentials.from_service_account_info(
                {"token_uri": _TOKEN_URL, **info}, scopes=scopes
            )
        if kind == "authorized_user":
            return _user(info, settings, scopes=None)
        if kind == "impersonated_service_account":
            return impersonated_credentials.Credentials.from_impersonated_service_account_info(
                info, scopes=scopes
            )
        module = kind if kind != "external_account" else _workload_module(info["credential_source"])
        return importlib.import_module(f"google.auth.{module}").Credentials.from_info(info, scopes=scopes)
    except (ValueError, TypeError, KeyError, AttributeError, exceptions.GoogleAuthError):
        damaged = "private_key" if kind == "service_account" else "content"
        raise TapError(
            f"The {damaged} of {_SETTING} cannot be used. Download the {kind} file again."
        ) from None


def _require_safe_urls(info: dict[str, Any]) -> None:
    for name in ("token_uri", "token_url", "service_account_impersonation_url"):
        if info.get(name):
            Endpoint.parse(f"The {name} of {_SETTING}", info[name]).require_safe_for_credentials()
    if source := info.get("source_credentials"):
        _require_safe_urls(source)


def _workload_module(source: dict[str, Any]) -> str:
    if str(source.get("environment_id", "")).startswith("aws"):
        return "aws"
    return "pluggable" if "executable" in source else "identity_pool"


def _user(info: dict[str, Any], settings: Settings, scopes: list[str] | None) -> Credentials:
    url = settings.token_endpoint or info.get("token_uri") or _TOKEN_URL
    return user_credentials.Credentials(
        None,
        token_uri=Endpoint.parse("token_endpoint", url).require_safe_for_credentials().url,
        scopes=scopes,
        quota_project_id=info.get("quota_project_id"),
        **{name: info[name].strip() for name in _OAUTH_SETTINGS},
    )
