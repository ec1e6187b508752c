"""The clients for one run, all on one identity."""

import dataclasses
import datetime as dt
import email.utils
import functools
import logging
import os
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import requests
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud import bigquery

from tap_bigquery.bigquery import auth, failures, retries, types
from tap_bigquery.bigquery.endpoints import Endpoint, with_timeouts
from tap_bigquery.bigquery.pace import Pace
from tap_bigquery.bigquery.relation import Relation
from tap_bigquery.bigquery.tokens import DiscreetCredentials
from tap_bigquery.config.settings import Settings
from tap_bigquery.errors import TapError

if TYPE_CHECKING:
    import fsspec

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Google:
    """Holds the identity, the endpoints and the retry policy that every request of a run shares."""

    def __init__(self, settings: Settings, *, uses_gcs: bool = False, uses_bigquery: bool = True) -> None:
        """Signs in at once, so that a faulty identity fails before anything is written."""
        self.settings = settings
        self.retry = retries.Retry(settings.retry_seconds)
        self.api = Endpoint.parse("api_endpoint", settings.api_endpoint or "https://bigquery.googleapis.com")
        self.gcs = Endpoint.parse("gcs_endpoint", settings.gcs_endpoint or "https://storage.googleapis.com")
        # Google's own Storage Read API does not know the tables of a custom endpoint.
        is_googles = self.api.url == "https://bigquery.googleapis.com"
        url = settings.storage_read_endpoint or (
            "https://bigquerystorage.googleapis.com" if is_googles else None
        )
        self.storage_read = Endpoint.parse("storage_read_endpoint", url) if url else None
        in_use = [
            *([self.api, self.storage_read] if uses_bigquery else []),
            *([self.gcs] if uses_gcs else []),
        ]
        self._is_configured = auth.is_configured(settings) or bool(settings.impersonate_service_account)
        self._token_request = Request(with_timeouts(requests.Session(), settings.request_timeout_seconds))
        self._token_lock = threading.Lock()
        self._describing, self.listing = Pace(), Pace()
        self._credentials: Credentials | None = None
        identity = "anonymous access, because the endpoint is plain http"
        if self._is_configured or not (self.api if uses_bigquery else self.gcs).is_plaintext:
            for endpoint in in_use:
                if endpoint and self._is_configured:
                    endpoint.require_safe_for_credentials()
            credentials, identity = auth.load(settings, uses_gcs=uses_gcs)
            self._credentials = DiscreetCredentials(credentials)
            with failures.explained():
                self.retry(self._credentials.refresh)(self._token_request)
            # The metadata server tells an account's email only with its first token.
            if account := getattr(credentials, "service_account_email", None):
                identity += f" ({account})"
        logger.info("Using %s.", identity)

    def credentials_for(self, endpoint: Endpoint) -> Credentials | None:
        if not self._is_configured:
            return None if endpoint.is_plaintext else self._credentials
        endpoint.require_safe_for_credentials()
        return self._credentials

    def authorization(self, endpoint: Endpoint, *, renew: bool = False) -> dict[str, str]:
        """The headers for a request that does not go through `http`."""
        headers: dict[str, str] = {}
        if credentials := self.credentials_for(endpoint):
            with self._token_lock:
                if renew:
                    credentials.refresh(self._token_request)
                credentials.before_request(self._token_request, "POST", endpoint.url, headers)
        return headers

    def new_session(self, endpoint: Endpoint) -> requests.Session:
        credentials = self.credentials_for(endpoint)
        session = (
            AuthorizedSession(credentials, auth_request=self._token_request)
            if credentials
            else requests.Session()
        )
        return with_timeouts(session, self.settings.request_timeout_seconds)

    @functools.cached_property
    def http(self) -> requests.Session:
        return self.new_session(self.api)

    @functools.cached_property
    def client(self) -> bigquery.Client:
        return bigquery.Client(
            project=self.settings.job_project,
            credentials=self.credentials_for(self.api) or AnonymousCredentials(),
            client_options={"api_endpoint": self.api.url},
            _http=self.http,
        )

    @functools.cached_property
    def filesystem(self) -> "fsspec.AbstractFileSystem":
        # Otherwise gcsfs asks the metadata server about this machine.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        from tap_bigquery.bigquery.gcs import CloudStorage

        self.credentials_for(self.gcs)  # refuses an unsafe endpoint before any work
        return CloudStorage(self.settings, self.gcs.url, functools.partial(self.authorization, self.gcs))

    def dataset(self, name: str) -> bigquery.DatasetReference:
        return bigquery.DatasetReference(self.settings.project_id, name)

    def describe(self, table: bigquery.TableReference) -> Relation:
        # The client puts names into its URLs as they are, and BigQuery allows none of these in one.
        if re.search(r"[/?#%\\]", table.dataset_id + table.table_id):
            raise TapError(f"'{table.dataset_id}.{table.table_id}' is not the name of a BigQuery table.")
        with self._describing.turn():
            resource, asked_at = self.get(table.path, {}, _description)
        if resource.get("type") == "VIEW" and (
            current := self._columns_of_view(table, resource.get("location"))
        ):
            stored = (resource.get("schema") or {}).get("fields") or []
            resource["schema"] = {"fields": types.annotated_like(current, stored)}
        return dataclasses.replace(
            Relation.from_table(bigquery.Table.from_api_repr(resource)), described_at=asked_at
        )

    def _columns_of_view(self, view: bigquery.TableReference, location: str | None) -> list[dict[str, Any]]:
        """A view's stored schema is that of the day it was made. A dry run, which is free, gives today's."""
        from tap_bigquery.bigquery.statement import table_path

        select = f"SELECT * FROM {table_path(view)} LIMIT 0"  # noqa: S608  # the names are quoted
        try:
            job = self.dry_run(select, bigquery.QueryJobConfig(), location)
        except (failures.DeniedError, failures.MissingError, failures.RefusedError) as error:
            # A query of fewer columns may work. If none does, the stream that needs it says so.
            logger.debug("%s keeps its stored schema: %s", view, error)
            return []
        return [field.to_api_repr() for field in job.schema or []]

    def dry_run(self, text: str, config: bigquery.QueryJobConfig, location: str | None) -> bigquery.QueryJob:
        config.dry_run, config.use_query_cache = True, False
        location = self.settings.location or location
        with failures.explained():
            job = self.client.query(text, config, location=location, retry=self.retry, job_retry=None)
            if job.error_result:
                raise failures.of_job(job.error_result)
        return job

    def get(self, path: str, parameters: dict[str, Any], decode: Callable[[requests.Response], T]) -> T:
        """A GET of BigQuery's REST API. It is made again if `decode` finds the reply incomplete."""

        def fetch() -> T:
            # Google compresses a reply only for a client whose name says that it may.
            response = self.http.get(
                f"{self.api.url}/bigquery/v2{path}",
                params={"prettyPrint": "false", **parameters},
                headers={"User-Agent": "tap-bigquery (gzip)"},
            )
            if not response.ok:
                raise exceptions.from_http_response(response)
            return decode(response)

        with failures.explained():
            return self.retry(fetch)()


def _description(response: requests.Response) -> tuple[dict[str, Any], dt.datetime | None]:
    if "tableReference" not in (resource := response.json()):
        raise failures.PartialReplyError("BigQuery's reply describes no table")
    return resource, _asked_at(response)


def _asked_at(response: requests.Response) -> dt.datetime | None:
    """By the server's clock, an instant no later than the request."""
    try:
        answered_at = email.utils.parsedate_to_datetime(response.headers.get("Date", ""))
    except ValueError:
        return None
    return answered_at.replace(tzinfo=answered_at.tzinfo or dt.UTC) - response.elapsed
