"""Real token exchange, against a loopback token server."""

import base64
import contextlib
import datetime as dt
import ipaddress
import json
import ssl
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt
from grpc import StatusCode

from tests.support.http_server import Reply, ScriptedHttp, refusal

EMAIL = "reader@demo-project.iam.gserviceaccount.com"
OAUTH = {
    "auth_type": "oauth",
    "client_id": "the-client",
    "client_secret": "SECRET-1",
    "refresh_token": "SECRET-2",
}
SCOPE = "https://www.googleapis.com/auth/"
DEBUG = {"LOGLEVEL": "debug"}


@pytest.fixture(scope="module")
def key_pair():
    key = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(
        pem, serialization.PublicFormat.SubjectPublicKeyInfo
    )


@pytest.fixture
def secure(emulators, key_pair, tmp_path):
    """The API behind TLS, and the environment that trusts it."""
    key = serialization.load_pem_private_key(key_pair[0].encode(), None)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    now = dt.datetime.now(dt.UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - dt.timedelta(1), now + dt.timedelta(1)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    (tmp_path / "tls.pem").write_bytes(
        certificate.public_bytes(serialization.Encoding.PEM) + key_pair[0].encode()
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "tls.pem")
    with contextlib.closing(ScriptedHttp(emulators.api, context)) as server:
        yield server, {"REQUESTS_CA_BUNDLE": "tls.pem"}


@pytest.fixture
def tokens(dataset):
    dataset.execute("CREATE VIEW $.t AS SELECT 1 AS id")
    with contextlib.closing(ScriptedHttp()) as server:
        server.lifetime = 3600
        server.on(
            "POST /token",
            lambda _: {"access_token": f"TOKEN-{len(server.requests)}", "expires_in": server.lifetime},
        )
        yield server


@pytest.fixture
def key(key_pair, tokens):
    return {
        "type": "service_account",
        "client_email": EMAIL,
        "private_key": key_pair[0],
        "token_uri": f"{tokens.url}/token",
    }


def bearers(*servers):
    return {request.headers.get("authorization") for server in servers for request in server.requests}


def assert_no_secret(output, key):
    text = output.log + output.stdout.decode()
    assert not any(secret in text for secret in ("SECRET-", "TOKEN-", *key["private_key"].splitlines()[1:-2]))


@pytest.mark.parametrize("form", ["object", "text", "path", "windows-file", "env-file"])
def test_a_service_account_signs_in_once_for_every_client(tap, servers, tokens, key, key_pair, bucket, form):
    (tap.folder / "key.json").write_text(
        json.dumps(key), encoding="utf-16" if form == "windows-file" else "utf-8"
    )
    settings = {"object": key, "text": json.dumps({name: key[name] for name in key.keys() - {"type"}})}
    if form == "env-file":
        (tap.folder / ".env").write_text(
            f"TAP_BIGQUERY_GOOGLE_APPLICATION_CREDENTIALS='{json.dumps(key, indent=1)}'"
        )
    else:
        tap.config["google_application_credentials"] = settings.get(form, "key.json")

    output = tap.run("--config=ENV", env=DEBUG, google_storage_bucket=bucket if form == "object" else None)

    assert output.column() == [1]
    (exchange,) = tokens.requests
    claims = jwt.decode(exchange.form["assertion"], certs=key_pair[1])
    assert (claims["iss"], claims["scope"]) == (EMAIL, f"{SCOPE}cloud-platform")
    assert bearers(servers.api, servers.gcs) | set(servers.read.tokens) == {"Bearer TOKEN-1"}
    assert servers.gcs.requests if form == "object" else servers.read.tokens
    assert output.log.count(f"Using the configured service account ({EMAIL})") == 1
    assert_no_secret(output, key)


def test_default_credentials_are_used_over_https_and_never_over_http(tap, servers, secure, tokens, key):
    (tap.folder / "adc.json").write_text(json.dumps(key))
    ambient = {"GOOGLE_APPLICATION_CREDENTIALS": "adc.json"}

    assert "anonymous" in tap.run(env=ambient).log
    assert not tokens.requests
    assert bearers(servers.api) == {None}

    api, trusting = secure
    assert "certificate" in tap.fail(env=ambient, api_endpoint=api.url)
    api.drop_handshakes(1)
    output = tap.run(env=ambient | trusting, api_endpoint=api.url)
    assert "SSLError" in output.warnings
    assert f"Using Application Default Credentials ({EMAIL})" in output.log
    assert bearers(api) == {"Bearer TOKEN-2"}
    assert set(servers.read.tokens) == {None}


def test_no_credentials_at_all_is_explained(tap, servers, key):
    ambient = {"GOOGLE_APPLICATION_CREDENTIALS": json.dumps(key), **DEBUG}

    output = tap.run(env=ambient, api_endpoint=servers.api.url.replace("http", "https"), status=1)

    assert "No usable credentials" in output.errors
    assert_no_secret(output, key)


def test_oauth_asks_for_the_scopes_that_it_needs(tap, tokens, key, bucket):
    tap.config |= OAUTH | {"token_endpoint": f"{tokens.url}/token"}

    output = tap.run(env=DEBUG)
    tap.run(google_storage_bucket=bucket, drive_access=True)

    assert [request.form["scope"].replace(SCOPE, "") for request in tokens.requests] == [
        "bigquery",
        "bigquery devstorage.read_write drive.readonly",
    ]
    assert tokens.requests[0].form["refresh_token"] == "SECRET-2"
    assert_no_secret(output, key)


def test_a_token_is_renewed_before_it_expires(tap, servers, tokens):
    tokens.lifetime = 228  # the library renews 225 seconds early
    servers.api.on("POST .*/jobs$", lambda _: time.sleep(3))

    assert tap.run(**OAUTH, token_endpoint=f"{tokens.url}/token").column() == [1]
    assert len(bearers(servers.api)) > 1
    assert "Bearer TOKEN-1" not in servers.read.tokens


def test_a_rejected_token_is_renewed(tap, servers, tokens):
    servers.api.on("POST .*/jobs$", refusal(401, "authError", "Invalid Credentials"), times=1)
    servers.read.fail_at(0, (StatusCode.UNAUTHENTICATED, "Request had invalid authentication credentials"))

    assert tap.run(**OAUTH, token_endpoint=f"{tokens.url}/token").column() == [1]
    assert servers.read.tokens == ["Bearer TOKEN-2", "Bearer TOKEN-2", "Bearer TOKEN-3"]


def test_cloud_storage_gets_a_new_token_too(tap, servers, tokens, bucket):
    servers.gcs.on("GET /download/", refusal(401, "authError", "Invalid Credentials"), times=1)

    assert tap.run(**OAUTH, token_endpoint=f"{tokens.url}/token", google_storage_bucket=bucket).column() == [
        1
    ]
    downloads = servers.gcs.seen("GET /download/")
    assert [request.headers["authorization"] for request in downloads] == ["Bearer TOKEN-1", "Bearer TOKEN-2"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply({"accessToken": "TOKEN-1"}),
        Reply({"access_token": "TOKEN-1\nand more", "expires_in": 3600}),
        Reply(b'{"access_token": "TOKEN-1', 400),
    ],
)
def test_a_malformed_token_reply_is_never_shown(tap, tokens, key, reply):
    tokens.on("POST /token", reply)

    output = tap.run(google_application_credentials=key, env=DEBUG, status=1)

    assert "Google refused the credentials" in output.errors
    assert_no_secret(output, key)


def test_a_revoked_grant_fails_before_any_output(tap, servers, tokens):
    tokens.on(
        "POST /token", Reply({"error": "invalid_grant", "error_description": "Token has been revoked."}, 400)
    )

    output = tap.run(**OAUTH, token_endpoint=f"{tokens.url}/token", status=1)

    assert "Token has been revoked" in output.errors
    assert not output.stdout
    assert not servers.api.requests


def test_impersonation_serves_bigquery_and_the_bucket(tap, servers, secure, key, bucket):
    iam, trusting = secure
    iam.on("generateAccessToken", {"accessToken": "TOKEN-other", "expireTime": "2999-01-01T00:00:00Z"})
    target = "other@demo-project.iam.gserviceaccount.com"

    output = tap.run(
        google_application_credentials=key,
        impersonate_service_account=target,
        iam_endpoint=iam.url,
        env=trusting,
        google_storage_bucket=bucket,
    )

    assert iam.seen(f"serviceAccounts/{target}:")[0].headers["authorization"] == "Bearer TOKEN-1"
    assert bearers(servers.api) == bearers(servers.gcs) == {"Bearer TOKEN-other"}
    assert target in output.log


@pytest.mark.parametrize("kind", ["authorized_user", "external_account"])
def test_other_credential_files(tap, servers, tokens, kind):
    (tap.folder / "subject").write_text("SECRET-3")
    files = {
        "authorized_user": {"token_uri": f"{tokens.url}/token", **OAUTH},
        "external_account": {
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/q",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{tokens.url}/token",
            "credential_source": {"file": "subject"},
        },
    }

    assert tap.run(google_application_credentials={"type": kind, **files[kind]}).column() == [1]
    assert b"SECRET-" in tokens.requests[0].body
    assert bearers(servers.api) == {"Bearer TOKEN-1"}


def given(value):
    return {"google_application_credentials": value}


FAULTS = {
    "unknown-type": (lambda _: {"auth_type": "adc"}, "auth_type must be one of service_account, oauth"),
    "half-oauth": (
        lambda _: {"auth_type": "oauth", "client_id": "x"},
        "missing: client_secret, refresh_token",
    ),
    "oauth-unchosen": (lambda key: OAUTH | {"auth_type": None} | given(key), "Set auth_type to oauth"),
    "no-last-brace": (lambda key: given(json.dumps(key)[:-1]), "not valid JSON"),
    "no-first-brace": (lambda key: given(json.dumps(key)[1:]), "not valid JSON"),
    "bare-pem": (lambda key: given(key["private_key"]), "not valid JSON"),
    "base64": (lambda key: given(base64.b64encode(json.dumps(key).encode()).decode()), "cannot be read"),
    "access-token": (lambda _: given("ya29.TOKEN-a0/Af_x"), "cannot be read"),
    "no-file": (lambda _: given("keys/private_key.json"), "keys/private_key.json cannot be read"),
    "cut-key": (lambda key: given(key | {"private_key": key["private_key"][:500]}), "private_key"),
    "no-email": (lambda key: given(key | {"client_email": None}), "lacks client_email"),
    "wrong-type": (lambda key: given([key]), "must be of type string"),
    "secret-of-wrong-type": (
        lambda _: OAUTH | {"client_secret": ["SECRET-1"]},
        "client_secret must be of type string",
    ),
    "plain-http": (lambda key: given(key) | {"api_endpoint": "http://bigquery.invalid"}, "only to loopback"),
    "plain-http-token": (lambda key: given(key | {"token_uri": "http://token.invalid"}), "only to loopback"),
    "password-in-url": (
        lambda _: {"api_endpoint": "http://u:SECRET-4@127.0.0.1"},
        "api_endpoint must be a URL",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_identity_fails_at_once_and_shows_no_secret(tap, servers, tokens, key, fault):
    settings, expected = FAULTS[fault]
    (tap.folder / "adc.json").write_text(json.dumps(key))

    output = tap.run(env={"GOOGLE_APPLICATION_CREDENTIALS": "adc.json", **DEBUG}, status=1, **settings(key))

    (line,) = output.lines("ERROR")
    assert expected in line
    assert not servers.api.requests + tokens.requests
    assert_no_secret(output, key)
    assert "eyJ0eXBl" not in output.log  # the start of the key in base64
