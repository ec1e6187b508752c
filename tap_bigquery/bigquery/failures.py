"""Which of Google's errors pass by themselves, and what to tell the user about the rest."""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterator

import requests
from google.api_core import exceptions, retry
from google.auth import exceptions as auth_exceptions

from tap_bigquery.errors import RunError, TapError

logger = logging.getLogger(__name__)

_PASSING_REASONS = {
    *("rateLimitExceeded", "backendError", "internalError", "badGateway"),
    *("jobRateLimitExceeded", "jobBackendError", "jobInternalError"),
}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_UNREACHABLE = (requests.ConnectionError, requests.Timeout, auth_exceptions.TransportError)
_CUT_SHORT = (
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
    requests.JSONDecodeError,
)

# The first pattern that a refusal matches gives its remedy.
_REMEDIES = {
    r"bigquery\.jobs\.create": "Grant roles/bigquery.jobUser on the project, or set billing_project.",
    r"bigquery\.readsessions": "Grant roles/bigquery.readSessionUser on the project that pays.",
    r"bigquery\.tables\.(create|update|delete)": "Grant roles/bigquery.dataEditor on the dataset that is written to.",
    r"storage\.(objects|buckets)|gs://": "Grant roles/storage.objectUser on the bucket.",
    r"Drive": "Set drive_access to true, and share the file with this identity.",
    r"policy tag": "Grant roles/datacatalog.categoryFineGrainedReader, or deselect the protected columns.",
    r"has not been used|is disabled|VPC Service Controls|[Bb]illing": "",
    r"": "Grant roles/bigquery.dataViewer on the dataset.",
}


class DeniedError(TapError):
    def __init__(self, message: str) -> None:
        remedy = next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, message))
        self.role = next(iter(re.findall(r"roles/\w+\.\w+", remedy)), None)
        super().__init__(f"{message} {remedy}")


class MissingError(TapError):
    pass


class RefusedError(TapError):
    """The request itself is one that BigQuery will not serve."""


class TooLargeError(TapError):
    """A query's sort or result is beyond BigQuery's limits. Such a query is not billed."""


class ExpiredError(TapError):
    """A read session, or the result that it reads, has outlived its time."""


def reason(error: BaseException) -> str | None:
    details = getattr(error, "errors", None)
    return details[0].get("reason") if details and isinstance(details[0], dict) else None


def is_passing(error: Exception) -> bool:
    if isinstance(error, auth_exceptions.RefreshError):
        return bool(error.retryable)
    if isinstance(error, exceptions.GoogleAPICallError):
        # BigQuery's rate limit is a 403, and its daily quotas do not pass in minutes.
        return reason(error) in _PASSING_REASONS or (
            error.code in _PASSING_STATUSES and reason(error) != "quotaExceeded"
        )
    return isinstance(error, _UNREACHABLE + _CUT_SHORT) and not isinstance(
        error, requests.exceptions.SSLError
    )


def retry_for(seconds: float) -> retry.Retry:
    """For the client's requests."""
    return retry.Retry(
        is_passing, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, timeout=seconds, on_error=_log_retry
    )


class Patience:
    """Growing pauses, for `seconds` from the first failure, however long the work ran before that."""

    def __init__(self, seconds: float, pause: Callable[[float], None] = time.sleep) -> None:
        self._seconds, self._pause = seconds, pause
        self._deadline: float | None = None
        self._delays = retry.exponential_sleep_generator(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)

    def wait(self, error: Exception) -> bool:
        """False once the time for retries is up."""
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if (left := self._deadline - time.monotonic()) <= 0:
            return False
        _log_retry(error)
        self._pause(min(next(self._delays), left))
        return True


def _log_retry(error: Exception) -> None:
    logger.warning("Retrying after: %s", summary(error))


def summary(error: BaseException) -> str:
    """The server's own words, without the URL, the SQL and the job's id that the client adds."""
    if isinstance(error, exceptions.GoogleAPICallError):
        text = re.sub(r"^[A-Z]+ https?://\S+: ", "", str(error.message)).split("\n\n")[0]
        text = re.sub(r"; reason: \w+,.*", "", text, flags=re.DOTALL)
        if is_passing(error):
            text = f"{reason(error) or int(error.code or 0)}: {text}"
    elif isinstance(error, requests.RequestException) and error.request is not None:
        server = re.sub(r"(//[^/]*).*", r"\1", error.request.url or "")
        text = f"cannot reach {server}, or the connection was lost ({type(error).__name__})"
    else:
        text = str(error.args[0] if error.args else type(error).__name__)
    return f"{' '.join(text.split())[:1000].rstrip('.')}."


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Raise Google's errors as the tap's own."""
    try:
        yield
    except exceptions.RetryError as error:
        cause = error.cause or error
        kind = RunError if isinstance(cause, _UNREACHABLE) else TapError
        raise kind(
            f"Gave up after retrying: {summary(cause)} Check the network, or raise retry_seconds."
        ) from error
    except (auth_exceptions.GoogleAuthError, exceptions.Unauthorized) as error:
        raise RunError(
            f"Google refused the credentials: {summary(error)} {_sign_in_remedy(str(error))}"
        ) from error
    except requests.RequestException as error:
        raise RunError(f"{summary(error)} Check the endpoint and its certificate.") from error
    except exceptions.GoogleAPICallError as error:
        raise _translate(error) from error


def _sign_in_remedy(message: str) -> str:
    if "impersonated" in message:
        return "Grant roles/iam.serviceAccountTokenCreator on the impersonated service account."
    if "invalid_scope" in message:
        return "Issue a refresh token with the scopes in docs/authentication.md."
    return "Check that the key or the refresh token is still valid."


def _translate(error: exceptions.GoogleAPICallError) -> TapError:
    text = summary(error)
    if reason(error) in ("resourcesExceeded", "responseTooLarge"):
        return TooLargeError(
            f"{text} Set google_storage_bucket or staging_dataset to read a result this large."
        )
    if reason(error) == "bytesBilledLimitExceeded":
        return TapError(f"{text} Raise maximum_bytes_billed, or select fewer columns.")
    if reason(error) == "quotaExceeded":
        return TapError(f"{text} Wait for the quota to refill, or raise it.")
    if "partition elimination" in text:
        return TapError(f"{text} Read it through a custom query that has such a filter.")
    if isinstance(error, exceptions.NotFound):
        return MissingError(f"{text} Check its name and location, and that it still exists.")
    if isinstance(error, exceptions.Forbidden):
        return DeniedError(text)
    return RefusedError(text)
