"""Which of Google's errors pass by themselves, and what to tell the user about the rest."""

import contextlib
import re
from collections.abc import Iterator, Mapping

import requests
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions

from tap_bigquery.errors import RunError, TapError

_PASSING_REASONS = {
    *("rateLimitExceeded", "backendError", "internalError", "badGateway", "tableUnavailable"),
    *("jobRateLimitExceeded", "jobBackendError", "jobInternalError"),
}
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# A quota that refills as we wait, and a job that one of Google's servers has not yet heard of.
_PASSING_WORDS = re.compile(r"quota for [\w. ]+ per (second|minute)|Not found: Job")
_UNREACHABLE = (requests.ConnectionError, requests.Timeout, auth_exceptions.TransportError, ConnectionError)
_BROKEN_CALLS = (exceptions.Aborted, exceptions.Cancelled, exceptions.Unknown)
_CUT_SHORT = (requests.exceptions.ChunkedEncodingError, requests.exceptions.ContentDecodingError)
_WRONG_TLS = re.compile(r"CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER|doesn't match")

# What BigQuery will not serve by this route or at this instant. These come with any status.
_REFUSALS = re.compile(
    r"time travel.*forbidden|Invalid (snapshot time|time travel timestamp)|un-?applied upsert", re.IGNORECASE
)
# A script can report its statement's failure under another reason, so the words count too.
_LIMITS = {
    "bytesBilledLimitExceeded": r"exceeded limit for bytes billed",
    "resourcesExceeded": r"Resources exceeded during",
    "responseTooLarge": r"Response too large",
    "quotaExceeded": r"Quota exceeded:|Custom quota exceeded",
}
_LIMIT_REMEDIES = {
    "bytesBilledLimitExceeded": "Raise maximum_bytes_billed, or select fewer columns.",
    "billingTierLimitExceeded": "The query takes too much CPU for its bytes. Store its result in a table.",
    "quotaExceeded": "Wait for the quota to refill, or raise it.",
    "timeout": "Read less at a time, or raise the project's default_query_job_timeout_ms.",
    "stopped": "Find out who or what cancelled the job, and run again.",
}
_BEYOND_DATA_ROLES = {
    r"(?i)insufficient authentication scopes|scope\(s\) are not authorized|Insufficient Permission": (
        "No role mends this. Give the token, or the VM, the scopes in docs/authentication.md."
    ),
    r"serviceusage\.services\.use": "Grant roles/serviceusage.serviceUsageConsumer on that project.",
    r"has not been used|is disabled|VPC Service Controls|[Bb]illing (has|account)": "",
}
# The first pattern that a denial matches gives its remedy. Where none does, no role is known to help.
_REMEDIES = {
    r"\bDrive\b": "Set drive_access to true, and share the file with this identity.",
    **_BEYOND_DATA_ROLES,
    r"bigquery\.jobs\.create": "Grant roles/bigquery.jobUser on the project, or set billing_project.",
    r"bigquery\.readsessions": "Grant roles/bigquery.readSessionUser on the project that pays.",
    r"bigquery\.tables\.(create|update|delete)": "Grant roles/bigquery.dataEditor on the dataset that is written to.",
    r"storage\.(objects|buckets)|gs://": "Grant roles/storage.objectUser on the bucket.",
    r"policy tag": "Grant roles/datacatalog.categoryFineGrainedReader, or deselect the protected columns.",
    r"bigquery\.(tables\.(get|list|export)|datasets\.get)|permission to query|Denied: (Table|Dataset)": (
        "Grant roles/bigquery.dataViewer on the dataset."
    ),
}


class DeniedError(TapError):
    def __init__(self, message: str) -> None:
        remedy = next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, message)), "")
        self.role = next(iter(re.findall(r"roles/\w+\.\w+", remedy)), None)
        super().__init__(f"{message} {remedy}".rstrip())


class MissingError(TapError):
    pass


class RefusedError(TapError):
    """The request itself is one that BigQuery will not serve. Never a cap, a quota, a role or a passing fault."""


class TooLargeError(TapError):
    """A query's sort or result is beyond BigQuery's limits. Such a query is not billed."""


class ExpiredError(TapError):
    """A read session, or the result that it reads, has outlived its time."""


class PartialReplyError(Exception):
    """A reply that says it succeeded, but lacks what was asked for."""


def of_job(error_result: Mapping[str, str]) -> exceptions.GoogleAPICallError:
    """A finished job has no status. The client makes up a 500 for each reason that it does not know."""
    kind = {
        "notFound": exceptions.NotFound,
        **dict.fromkeys(("accessDenied", "billingNotEnabled", "policyViolation"), exceptions.Forbidden),
        **dict.fromkeys(("invalid", "invalidQuery", "notImplemented"), exceptions.BadRequest),
    }.get(error_result.get("reason", ""), exceptions.GoogleAPICallError)
    return kind(error_result.get("message", "The job failed."), errors=[dict(error_result)])


def reason(error: BaseException) -> str | None:
    if not isinstance(error, exceptions.GoogleAPICallError):
        return None
    given = error.errors[0].get("reason") if error.errors and isinstance(error.errors[0], dict) else None
    if given in (None, "invalid", "invalidQuery") and error.grpc_status_code is None:
        return next((name for name, words in _LIMITS.items() if re.search(words, _words(error))), given)
    return given


def is_passing(error: Exception) -> bool:
    if isinstance(error, auth_exceptions.RefreshError):
        return bool(error.retryable)
    if isinstance(error, exceptions.GoogleAPICallError):
        if _REFUSALS.search(words := _words(error)):
            return False
        # BigQuery's rate limit is a 403, and its daily quotas do not pass in minutes.
        if reason(error) in _PASSING_REASONS or _PASSING_WORDS.search(words):
            return True
        return isinstance(error, _BROKEN_CALLS) or (
            error.code in _PASSING_STATUSES and reason(error) not in {*_LIMITS, *_LIMIT_REMEDIES}
        )
    if isinstance(error, _UNREACHABLE):
        return not _WRONG_TLS.search(str(error))
    return isinstance(error, (*_CUT_SHORT, requests.JSONDecodeError, PartialReplyError))


def is_beyond_data_roles(denial: str) -> bool:
    """Whether no role on a dataset or a bucket would mend it."""
    return any(re.search(pattern, denial) for pattern in _BEYOND_DATA_ROLES)


def summary(error: BaseException) -> str:
    if isinstance(error, exceptions.GoogleAPICallError):
        text = _words(error) or type(error).__name__
        if is_passing(error):
            text = f"{reason(error) or int(error.code or 500)}: {text}"
    elif isinstance(error, requests.RequestException) and error.request is not None:
        server = re.sub(r"(//[^/]*).*", r"\1", error.request.url or "")
        text = f"cannot reach {server}, or the connection was lost ({type(error).__name__})"
    else:
        text = str(error.args[0] if error.args else type(error).__name__)
    return f"{' '.join(text.split())[:1000].rstrip('.')}."


def _words(error: exceptions.GoogleAPICallError) -> str:
    """The server's own, without the URL, the SQL and the job's id that the client adds."""
    return re.sub(r"^[A-Z]+ https?://\S+: ", "", str(error.message)).split("\n\n")[0]


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Raise Google's errors as the tap's own."""
    try:
        yield
    except exceptions.RetryError as error:
        cause = error.cause or error
        if isinstance(cause, _UNREACHABLE):
            kind, remedy = RunError, "Check the network, or raise retry_seconds."
        else:
            kind, remedy = TapError, "Run again later, or raise retry_seconds."  # type: ignore[assignment]
        raise kind(f"Gave up after retrying: {summary(cause)} {remedy}") from error
    except (requests.RequestException, auth_exceptions.TransportError, ConnectionError) as error:
        raise RunError(f"{summary(error)} Check the endpoint and its certificate.") from error
    except (auth_exceptions.GoogleAuthError, exceptions.Unauthorized) as error:
        raise RunError(
            f"Google refused the credentials: {summary(error)} {_sign_in_remedy(str(error))}"
        ) from error
    except exceptions.GoogleAPICallError as error:
        raise _translate(error) from error


def _sign_in_remedy(message: str) -> str:
    if "no usable token" in message:
        return "Check the token endpoint, and any proxy on the way to it."
    if "impersonated" in message:
        return "Grant roles/iam.serviceAccountTokenCreator on the impersonated service account."
    if "invalid_scope" in message:
        return "Issue a refresh token with the scopes in docs/authentication.md."
    return "Check that the key or the refresh token is still valid."


def _translate(error: exceptions.GoogleAPICallError) -> TapError:
    text, why = summary(error), reason(error) or ""
    if _REFUSALS.search(text):
        return RefusedError(text)
    if why in ("resourcesExceeded", "responseTooLarge"):
        return TooLargeError(
            f"{text} Set google_storage_bucket or staging_dataset to read a result this large."
        )
    if why in _LIMIT_REMEDIES:
        return TapError(f"{text} {_LIMIT_REMEDIES[why]}")
    if "partition elimination" in text and error.grpc_status_code is None:
        return RefusedError(f"{text} Read it through a custom query that has such a filter.")
    if isinstance(error, exceptions.NotFound):
        return MissingError(f"{text} Check its name and location, and that it still exists.")
    if isinstance(error, exceptions.Forbidden) or text.startswith("Access Denied"):
        return DeniedError(text)
    is_refusal = isinstance(error, exceptions.BadRequest | exceptions.MethodNotImplemented)
    return RefusedError(text) if is_refusal and why != "resourceInUse" else TapError(text)
