"""Google's own analyzer checks the generated SQL, because the emulator lets mismatched types pass."""

import datetime as dt
import re
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest
from google.cloud import bigquery
from zetasql.api import Analyzer, CatalogBuilder, TableBuilder
from zetasql.api.type_factory import TypeFactory
from zetasql.types import (
    AnalyzerOptions,
    LanguageOptions,
    ProductMode,
    RangeType,
    Type,
    TypeKind,
    ZetaSQLBuiltinFunctionOptions,
)

from tap_bigquery.bigquery import comparison, export, leaves, probes, sql, staging
from tap_bigquery.bigquery.relation import Partitioning, Relation
from tap_bigquery.bigquery.request import Clock, Instant, Request
from tap_bigquery.bigquery.statement import Statement
from tap_bigquery.bigquery.types import arrow_schema
from tap_bigquery.replication.digests import Digests
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.picks import Difference, NewOrChanged, Snapshot
from tap_bigquery.replication.policy import Policy
from tap_bigquery.replication.question import Question
from tap_bigquery.replication.window import Window

NOW = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
KEYS = {
    KeyType.TIMESTAMP: dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
    KeyType.DATETIME: dt.datetime.fromisoformat("0001-01-09"),
    KeyType.DATE: dt.date(2024, 1, 1),
    KeyType.INT64: -5,
    KeyType.NUMERIC: Decimal("1e-9"),
    KeyType.BIGNUMERIC: Decimal("1e-38"),
    KeyType.STRING: "a'\"\\\n`é",
}
LEAVES = [
    {"name": name.lower(), "type": name}
    for name in ("JSON", "GEOGRAPHY", "INTERVAL", "BYTES", "FLOAT64", "TIMESTAMP", "BIGNUMERIC")
]
LEAVES.append({"name": "range", "type": "RANGE", "rangeElementType": {"type": "DATE"}})
INNER = [*LEAVES, *(leaf | {"name": f"{leaf['name']}s", "mode": "REPEATED"} for leaf in LEAVES)]
COLUMNS = [
    *({"name": f"{key_type} key", "type": key_type.value} for key_type in KeyType),
    *INNER,
    {
        "name": "t",
        "type": "STRUCT",
        "fields": [{"name": "rows", "type": "STRUCT", "mode": "REPEATED", "fields": INNER}],
    },
]
RELATION = Relation(
    fields=arrow_schema(COLUMNS),
    table=bigquery.TableReference.from_string("p.d.t"),
    partitioning=Partitioning("DATETIME key", "DAY"),
    requires_partition_filter=True,
)


def zeta_type(column):
    if column["type"] == "STRUCT":
        made = TypeFactory.create_struct_type(
            [(field["name"], zeta_type(field)) for field in column["fields"]]
        )
    elif column["type"] == "RANGE":
        made = Type(
            type_kind=TypeKind.TYPE_RANGE,
            range_type=RangeType(element_type=zeta_type(column["rangeElementType"])),
        )
    else:
        made = TypeFactory.create_simple_type(TypeKind[f"TYPE_{column['type'].replace('FLOAT64', 'DOUBLE')}"])
    return TypeFactory.create_array_type(made) if column.get("mode") == "REPEATED" else made


@pytest.fixture(scope="module")
def analyze():
    """Checks a script statement by statement, and returns the last one's columns."""
    language = LanguageOptions.maximum_features()
    language.product_mode = ProductMode.PRODUCT_EXTERNAL
    functions = ZetaSQLBuiltinFunctionOptions(language_options=language)
    catalogs = {}

    def catalog_with(tables):
        tables = {"t": [(column["name"], zeta_type(column)) for column in COLUMNS], **tables}
        if (key := repr(tables)) not in catalogs:
            builder = CatalogBuilder("c").with_builtin_functions(functions)
            for name, columns in tables.items():
                table = TableBuilder(name)
                for column in columns:
                    table.add_column(*column)
                builder.add_table(table.build())
            catalogs[key] = builder.build()
        return catalogs[key]

    def analyzed(statement):
        types = {each.name: each.type_ for each in statement.parameters}
        temporary, columns = {}, None
        for written in statement.text.replace("`p`.`d`.", "").split(";\n"):
            # The analyzer has no script variables, and a parameter types in the same way.
            if variable := re.fullmatch(r"DECLARE (\w+) (\w+)", written):
                types[variable[1]] = variable[2]
                continue
            text = re.sub(r"^SET (\w+) =", r"SELECT \1 =", written).replace("_tap_lowest", "@_tap_lowest")
            declared = [
                AnalyzerOptions.QueryParameter(name=name, type=zeta_type({"type": kind}))
                for name, kind in types.items()
            ]
            options = AnalyzerOptions(language_options=language, query_parameters=declared)
            resolved = Analyzer(options, catalog_with(temporary)).analyze_statement(text)
            columns = getattr(resolved, "output_column_list", [])
            if made := re.match(r"CREATE TEMP TABLE (\w+)", text):
                temporary[made[1]] = [(column.name, column.column.type) for column in columns]
        return columns

    return analyzed


def request_by(key_type, fields=RELATION.fields, **options):
    key = RELATION.key(f"{key_type} key")
    options = {"as_of": Instant(NOW), "primary_keys": ("INT64 key", "STRING key")} | options
    return Request(RELATION, fields, key, Window(KEYS[key_type], KEYS[key_type]), ordered=True, **options)


@pytest.mark.parametrize("key_type", KeyType)
def test_the_statements_about_a_key_are_well_typed(analyze, key_type):
    value, reaches = KEYS[key_type], Policy(key_type).reaches
    request = request_by(key_type, pa.schema(list(RELATION.fields)[: len(KeyType)]))
    key, window, names = request.key, request.window, request.key_names
    saved = Digests(value, (*reaches, 2**63 - 1), (), ())
    keys_alone = NewOrChanged(window, Snapshot(NOW, 1, Window(value)), whole_rows=False, resent=(window,))

    for statement in (
        probes.probe(
            replace(request, as_of=Clock()),
            key,
            Question(Window(), None, None, (), (), None, None),
            sql.plain,
        ),
        probes.probe(
            replace(request, as_of=Clock(60, NOW)),
            key,
            Question(window, value, value, reaches, names, saved, names, asks_repeats=True),
            sql.plain,
        ),
        probes.survey(request, sql.plain),
        sql.plain(request),
        comparison.statement(replace(request, pick=keys_alone), sql.plain),
        Statement(f"SELECT 1 FROM t WHERE {sql.row_restriction(RELATION, key, window)}"),
    ):
        assert analyze(statement)


def test_comparisons_of_every_type_are_well_typed(analyze):
    snapshots = (Snapshot(NOW, 1), Snapshot(NOW))
    by_key = request_by(KeyType.TIMESTAMP)
    whole = Request(RELATION, RELATION.fields, as_of=Instant(NOW), primary_keys=("float64", "json", "t"))
    new_columns, fewer = ("json", "jsons", "t"), leaves.only(RELATION.fields, ["t.rows.bytes", "float64"])

    for request in (
        replace(by_key, pick=NewOrChanged(since=snapshots[0], new_columns=new_columns[:2])),
        replace(by_key, pick=NewOrChanged(resent=(by_key.window,), new_columns=new_columns), primary_keys=()),
        replace(
            by_key, pick=NewOrChanged(since=snapshots[0], new_columns=("t.rows.json", "t.rows.ranges.end"))
        ),
        replace(whole, pick=Difference(snapshots)),
        replace(whole, pick=Difference((Snapshot(NOW, fields=fewer),), has_row_id=True), primary_keys=()),
        replace(
            whole, pick=Difference(snapshots[:1], every_row=True, has_row_id=True, salt=1), primary_keys=()
        ),
        replace(whole, pick=Difference(has_row_id=True), primary_keys=(), limit=1),
    ):
        exported = comparison.statement(replace(request, rewrites=export.REWRITES), sql.plain)
        columns = analyze(export.export_statement(exported, "bucket/*.parquet"))
        assert [column.name for column in columns] == request.result_fields.names
    assert analyze(probes.census(whole, sql.plain))
    assert analyze(sql.every_column(whole))
    assert analyze(
        staging.write_statement(sql.plain(replace(by_key, ordered=False)), RELATION.table, by_key.key)
    )


def test_an_export_holds_no_type_that_parquet_refuses(analyze):
    for rewrites in (export.REWRITES, export.FINAL_REWRITES):
        select = sql.plain(Request(RELATION, RELATION.fields, rewrites=rewrites))
        columns = analyze(export.export_statement(select, "bucket/it's/*.parquet"))
        assert [column.name for column in columns] == RELATION.fields.names
        assert not any(
            f"type_kind: TYPE_{kind}\n" in str(column.column.type.to_proto())
            for column in columns
            for kind in ("JSON", "GEOGRAPHY", "INTERVAL", "RANGE", "BIGNUMERIC")
        )


def test_the_analyzer_refuses_a_mismatch(analyze):
    parameters = (bigquery.ScalarQueryParameter("bookmark", "TIMESTAMP", None),)

    with pytest.raises(Exception, match="No matching signature"):
        analyze(Statement("SELECT 1 FROM t WHERE `DATE key` > @bookmark", parameters))
