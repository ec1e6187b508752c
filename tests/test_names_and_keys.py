"""Columns match without regard to case, and a user's key beats the declared one."""

from tests.support.command import cloned, entry, metadata

TENANTS = """
CREATE TABLE $.t (id INT64, tenant STRING, seen STRING, PRIMARY KEY (id) NOT ENFORCED);
INSERT INTO $.t VALUES (1, 'acme', '2024-01-01T00:00:00Z')
"""


def test_a_users_key_beats_the_declared_one_and_is_sent(tap, dataset):
    dataset.execute(TENANTS)
    key = ["id", "Tenant"]
    in_metadata = ("table-key-properties", "view-key-properties", "key-properties")
    chosen = (*in_metadata, "key_properties", "options", "map")
    catalog = cloned(tap.discover(), (*chosen, "declared", "cleared", "mistyped"))
    for each in catalog["streams"]:
        metadata(each, "tenant")["selected"] = False
    for place in in_metadata:
        metadata(entry(catalog, place))[place] = key
    entry(catalog, "key_properties")["key_properties"] = key
    metadata(entry(catalog, "cleared"))["table-key-properties"] = []
    metadata(entry(catalog, "mistyped"))["table-key-properties"] = ["id", "sen"]

    output = tap.run(
        catalog=catalog,
        stream_options={"options": {"primary_keys": key}, "opt*": {"primary_keys": ["seen"]}},
        stream_maps={"map": {"__key_properties__": key, "__else__": None}},
        status=1,
    )

    announced = {message["stream"]: message["key_properties"] for message in output.of_type("SCHEMA")}
    assert announced == {name: ["id", "tenant"] for name in chosen} | {"declared": ["id"], "cleared": []}
    assert [output.column("tenant", name) for name in chosen] == [["acme"]] * len(chosen)
    assert "tenant" not in output.schema("declared")
    assert "Did you mean 'seen'?" in output.failure("mistyped")


def test_a_format_that_the_catalog_gives_a_string_stands(tap, dataset):
    dataset.execute(TENANTS)
    catalog = tap.discover()
    entry(catalog, "t")["schema"]["properties"]["seen"]["format"] = "date-time"

    output = tap.run(catalog=catalog)

    assert output.schema()["seen"]["format"] == "date-time"
    assert not output.warnings


def test_a_column_recreated_in_another_case_keeps_the_catalogs_name(tap, dataset, bucket):
    dataset.execute("""
        CREATE TABLE $.t (id INT64, unitcount INT64, ssn STRING, items ARRAY<STRUCT<sku STRING, cost INT64>>,
          PRIMARY KEY (id) NOT ENFORCED)""")
    catalog = tap.discover()
    metadata(entry(catalog, "t"), "items", "cost")["selected"] = False
    entry(catalog, "t")["metadata"].append(
        {"breadcrumb": ["properties", "SSN"], "metadata": {"selected": False}}
    )
    dataset.execute("""
        DROP TABLE $.t;
        CREATE TABLE $.t AS SELECT 1 AS ID, 5 AS unitCount, 'x' AS Ssn, [STRUCT('tea' AS SKU, 2 AS Cost)] AS Items""")

    for settings in ({}, {"google_storage_bucket": bucket}):
        output = tap.run(catalog=catalog, **settings)

        assert output.rows() == [{"id": 1, "unitcount": 5, "items": [{"sku": "tea"}]}]
        assert output.of_type("SCHEMA")[0]["key_properties"] == ["id"]
        assert not output.warnings
