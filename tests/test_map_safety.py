"""A rule that removes, masks or filters either applies or stops its stream, and mapped values fit SCHEMA."""

import hashlib
from decimal import Decimal

import jsonschema
import pytest

from tap_bigquery.output.names import is_near, nearly_stream
from tests.support.command import cloned

USERS = """
CREATE TABLE $.t (
  id INT64, email STRING(20), tenant STRING, `unit count` INT64, joined TIMESTAMP, tags ARRAY<STRING>,
  address STRUCT<city STRING, floor INT64>, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t VALUES
  (1, 'a@secret.com', 'acme', 5, TIMESTAMP '2024-01-01', ['x'], STRUCT('Oslo', 3)),
  (2, 'b@secret.com', 'other', NULL, TIMESTAMP '2024-01-02', [], STRUCT('Bern', NULL))
"""
DIGESTS = [hashlib.md5(email).hexdigest() for email in (b"a@secret.com", b"b@secret.com")]
MASK = {"email": "md5(email)"}

# Each case is a stream of its own: `$` is its name, `$*` a glob for it, and `$+` a copy.
REFUSED = {
    "Did you mean 'email'": [
        {"$": {"emial": None}},
        {"$": {"e_mail": "md5(email)"}},
        {"$": {"emails": "md5(self)"}},
        {"$": {"emal": "'hidden'"}},
        {"$*": {"mail": "__NULL__"}},
        {"$": {"email": "md5(emial)"}},
    ],
    "Did you mean 'tenant'": [{"$": {"__filter__": "record.get('tennant') != 'other'"}}],
    "Did you mean '__NULL__'": [{"$": {"email": "NULL"}}],
    "Did you mean 'md5'": [{"$": {"email": "MD5(email)"}}],
    "not a selected column": [{"$": {"__filter__": "region == 'eu'"}}],
    "true for every row": [{"$": {"__filter__": "tenant == 'acme' or 'b'"}}],
    "nested field 'address.city'": [
        {"$": {"address.city": None}},
        {"$": {"address__city": None}},
        {"$": {"address": "self", "City": None, "__else__": None}},
    ],
    "would undo": [
        {"$": MASK, "$*": {"email": "email.upper()"}},
        {"$": {"email": None}, "$*": {"contact": "email"}},
        {"$": {"id": "id", "__else__": None}, "$*": {"contact": "email"}},
    ],
    "holds the whole record": [{"$": {"email": None, "raw": "json.dumps(record)"}}],
    "of its own for email": [{"$": MASK, "$+": {}}],
    "of its own for __filter__": [{"$": {"__filter__": "id == 1"}, "$+": {}}],
    "two rules": [{"$": {"email": "self", "EMAIL": None}}],
    "does not send": [{"$": {"id": None}}],
    "not the integer": [{"$": {"id": "config['salt']"}}],
}
APPLIED = [
    ({"$": {"Email": "__NULL__"}}, [None, None]),
    ({"$": {"EMAIL": "md5(Email)"}}, DIGESTS),
    ({"$": {"Email": "md5(record['EMAIL'])"}}, DIGESTS),
    ({"$": {"email": None}, "$*": {"__alias__": "__stream_name__"}}, [None, None]),
    ({"$*": MASK, "$": {"email": "email", "id": "id", "__else__": None}}, DIGESTS),
    ({"$": {"__else__": None}, "$*": MASK}, [None, None]),
    ({"$": {"__filter__": "tenant == 'acme'"}, "$*": MASK | {"__filter__": "id > 0"}}, DIGESTS[:1]),
    ({"$": {"Email": "md5(email)", "email": None}}, [None, None]),
    ({"$": "__NULL__", "$*": MASK}, []),
    ({"$": MASK | {"phone": None, "ssn": "md5(ssn)"}, "$+": {"email": None}}, DIGESTS),
]


def run_cases(tap, cases, **options):
    streams = [f"case{number}." for number in range(len(cases))]
    maps = {"absent-table": {"email": None}, "nothing-*": None}
    for stream, case in zip(streams, cases, strict=True):
        for key, rules in case.items():
            maps[key.replace("$", stream)] = rules | {"__source__": stream} if key == "$+" else rules
    catalog = cloned(tap.discover(), streams)
    return streams, tap.run(catalog=catalog, stream_maps=maps, stream_map_config={"salt": "s"}, **options)


def test_a_rule_that_cannot_apply_stops_its_stream_and_says_why(tap, dataset):
    dataset.execute(USERS)
    expected, cases = zip(*((text, case) for text, cases in REFUSED.items() for case in cases), strict=True)

    streams, output = run_cases(tap, cases, status=1)

    for stream, text in zip(streams, expected, strict=True):
        assert text in output.failure(stream)
    assert not output.records()
    assert not output.of_type("ACTIVATE_VERSION")


def test_every_matching_rule_applies(tap, dataset):
    dataset.execute(USERS)

    streams, output = run_cases(tap, [case for case, _ in APPLIED])

    sent = [[row.get("email") for row in output.records(stream)] for stream in streams]
    assert sent == [emails for _, emails in APPLIED]
    assert b"secret" not in output.stdout


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stream_maps": {"users": MASK}}, "Did you mean 'crm-users'?"),
        ({"stream_maps": {"copy": {"__source__": "crm.users"}}}, "Did you mean 'crm-users'?"),
        ({"stream_options": {"CRM-user": {"primary_keys": []}}}, "Did you mean 'crm-users'?"),
        ({"stream_maps": {"*": {"__alias__": "people"}, "people": MASK}}, "own name, 'crm-users'"),
        ({"stream_maps": {"*": {"__filter__": "tenant = 'acme'"}}}, "`==`"),
        ({"stream_maps": {"*": {"__fliter__": "id > 1"}}}, "Did you mean '__filter__'?"),
        ({"stream_maps": {"*": "__NULL__", "crm-users": MASK}}, '"__else__"'),
        ({"stream_maps": {"crm-users": MASK | {"__source__": "crm-users"}}}, "twice"),
        ({"stream_maps": {"crm": {"users": MASK}}}, "Did you mean 'crm-users'?"),
        ({"stream_maps": {"*": {"__else__": "null"}}}, "can only be null"),
    ],
)
def test_a_mistake_about_streams_stops_the_run(tap, settings, expected):
    output = tap.run(catalog={"streams": [{"tap_stream_id": "crm-users"}]}, status=1, **settings)

    (line,) = output.lines("ERROR")
    assert expected in line
    assert not output.stdout


def test_an_exact_catalog_name_is_never_a_near_miss(tap, dataset):
    dataset.execute("""
        CREATE TABLE $.user AS SELECT 1 AS email, 2 AS emails; CREATE TABLE $.users AS SELECT 3 AS phone;
        CREATE TABLE $.calls AS SELECT 4 AS phones; CREATE TABLE $.call AS SELECT 5 AS n""")
    catalog = tap.discover()
    for each in catalog["streams"]:
        for item in each["metadata"]:
            if each["table_name"] == "call" or item["breadcrumb"] == ["properties", "email"]:
                item["metadata"]["selected"] = False
    maps = {dataset.stream("call"): None, dataset.stream("user"): MASK, "*": {"n": "phone", "phone": None}}

    output = tap.run(catalog=catalog, stream_maps=maps)

    assert output.records() == [{"phones": 4}, {"emails": 2}, {"n": 3}]


def test_what_counts_as_near():
    for name in ("users", "crm.users", "my-project.crm.users", "crm_users", "Crm-Users", "crm-usres", "user"):
        assert nearly_stream(name, ["crm-orders", "crm-users"]) == "crm-users"
    for name in ("hr-users", "crm-owners", "orders_2023", "shop_us-events"):
        assert not nearly_stream(name, ["crm-users", "crm-orders_2024", "shop_eu-events"])
    assert is_near("emailadres", "email_address")
    assert not any(
        is_near(*pair) for pair in [("id", "ip"), ("phone1", "phone2"), ("customer", "customer_id")]
    )


COMPUTED = {
    "units": ("record['unit count']", "integer", 5),
    "id": ("md5(str(id))", "string", hashlib.md5(b"1").hexdigest()),
    "email": ("md5(email)", "string", DIGESTS[0]),
    "joined": ("joined[:4]", "string", "2024"),
    "half": ("int(id) / 2", "number", Decimal("0.5")),
    "is_first": ("str(id) == '1'", "boolean", True),
    "floor": ("address['floor']", "integer", 3),
    "year": ("datetime.datetime.fromisoformat(joined).year", "string", "2024"),
    "midnight": ("datetime.datetime(2024, 1, id).isoformat()", "string", "2024-01-01T00:00:00+00:00"),
    "mixed": ("id if id == 1 else 'many'", "string", "1"),
    "picked": ("{tag: address['floor'] for tag in tags}.get('x')", "integer", 3),
    "pair": ("[id, tenant]", "string", '[1,"acme"]'),
    "tenant": ("tags", "array", ["x"]),
    "place": ("address if id == 1 else None", "object", {"city": "Oslo", "floor": 3}),
}


@pytest.mark.parametrize("file_format", [None, "parquet"])
def test_every_mapped_value_fits_its_schema(tap, dataset, file_format):
    dataset.execute(USERS)

    output = tap.run(
        stream_maps={"*": {name: expression for name, (expression, _, _) in COMPUTED.items()}},
        batch_config=file_format and {"encoding": {"format": file_format}},
    )

    schema, first = output.schema(), output.rows()[0]
    assert {name: (schema[name]["type"][0], first[name]) for name in COMPUTED} == {
        name: (kind, value) for name, (_, kind, value) in COMPUTED.items()
    }
    assert (schema["midnight"]["format"], schema["joined"].get("format")) == ("date-time", None)
    for row in output.rows():
        jsonschema.validate(row, {"properties": schema})
