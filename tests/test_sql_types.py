"""Google's own analyzer checks the generated SQL, because the emulator lets mismatched types pass."""

import datetime as dt
from decimal import Decimal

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

from tap_bigquery.bigquery import export, probes, sql
from tap_bigquery.bigquery.relation import Partitioning, Relation
from tap_bigquery.bigquery.types import arrow_schema
from tap_bigquery.replication.bookmark import Bookmark, Census
from tap_bigquery.replication.keys import KeyType
from tap_bigquery.replication.rules import Policy, Window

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
    language = LanguageOptions.maximum_features()
    language.product_mode = ProductMode.PRODUCT_EXTERNAL
    table = TableBuilder("t")
    for column in COLUMNS:
        table.add_column(column["name"], zeta_type(column))
    functions = ZetaSQLBuiltinFunctionOptions(language_options=language)
    catalog = CatalogBuilder("c").add_table(table.build()).with_builtin_functions(functions).build()

    def analyzed(statement):
        declared = [
            AnalyzerOptions.QueryParameter(name=each.name, type=zeta_type({"type": each.type_}))
            for each in statement.parameters
        ]
        options = AnalyzerOptions(language_options=language, query_parameters=declared)
        return Analyzer(options, catalog).analyze_statement(statement.text.replace("`p`.`d`.", ""))

    return analyzed


def test_every_statement_is_well_typed(analyze):
    for key_type, value in KEYS.items():
        key, policy, window = RELATION.key(f"{key_type} key"), Policy(key_type), Window(value, value)
        counted = Bookmark(value, Census(value, (*policy.reaches, None), ()))
        select = sql.sorted_by(sql.within(sql.select_fields(RELATION, RELATION.fields), key, window), key)
        for statement in (
            probes.probe(RELATION, key, policy.question(Bookmark())),
            probes.probe(RELATION, key, policy.question(counted)),
            probes.survey(RELATION, key, window, ["INT64 key", "STRING key"]),
            sql.Statement.of(select),
            sql.Statement(f"SELECT 1 FROM t WHERE {sql.row_restriction(RELATION, key, window)}"),
        ):
            assert analyze(statement).output_column_list

    for rewrites in (export.REWRITES, export.FINAL_REWRITES):
        select = sql.Statement.of(sql.select_fields(RELATION, RELATION.fields, rewrites))
        columns = analyze(export.export_statement(select, "bucket/it's/*.parquet")).output_column_list
        assert [column.name for column in columns] == RELATION.fields.names
        assert not any(
            f"type_kind: TYPE_{kind}\n" in str(column.column.type.to_proto())
            for column in columns
            for kind in ("JSON", "GEOGRAPHY", "INTERVAL", "RANGE", "BIGNUMERIC")
        )

    mismatched = sql.Statement(
        "SELECT 1 FROM t WHERE `DATE key` > @bookmark",
        (bigquery.ScalarQueryParameter("bookmark", "TIMESTAMP", None),),
    )
    with pytest.raises(Exception, match="No matching signature"):
        analyze(mismatched)
