import json
from decimal import Decimal

import pytest


@pytest.fixture
def files(files):
    files.config["file_type"] = "jsonl"
    return files


def test_every_key_and_digit_survives(files):
    files.write(
        "1.jsonl", '\ufeff{"a":1}\r\n\r\n{"a":"007","b":{"c":[0.10000000000000000001]}}\r\n', modified=1
    )
    files.write("2.jsonl", '{"a":123456789012345678901234567890,"q\\"":null}\n \n{"q\\"":"é\\n"}', modified=2)
    output = files.run()
    assert [(row["a"], row["b"], row['q"'], row["_sdc_line_number"]) for row in output.rows()] == [
        (1, None, None, 1),
        ("007", {"c": [Decimal("0.10000000000000000001")]}, None, 3),
        (123456789012345678901234567890, None, None, 1),
        (None, None, "é\n", 3),
    ]


def test_a_key_on_the_last_of_many_lines(files):
    files.write("a.jsonl", '{"a":"padding padding padding padding"}\n' * 30_000 + '{"late":1}\n')
    assert files.rows()[-1] == {"a": None, "late": 1}
    sampled = files.run(jsonl_sampling_strategy="first")
    assert "late" not in sampled.schema()
    assert "left out: late" in sampled.warnings


def test_coercion_strategies(files):
    files.write("a.jsonl", '{"a":1.50,"b":"x"}\n{"a":["y"],"b":null}\n')
    as_text = files.run(jsonl_type_coercion_strategy="string", additional_info=False)
    assert as_text.rows() == [{"a": "1.50", "b": "x"}, {"a": '["y"]', "b": None}]
    assert as_text.schema()["a"] == {"type": ["string", "null"]}
    assert files.rows(jsonl_type_coercion_strategy="envelope") == [
        {"record": {"a": Decimal("1.5"), "b": "x"}},
        {"record": {"a": ["y"], "b": None}},
    ]


def test_bad_lines(files):
    files.write("a.jsonl", b'{"a":1}\n\n{"a":\n[1]\n{"a":"\xff"}\n{"a":2}{"a":3}\n{"a":4}\n')
    assert "a.jsonl, line 3" in files.fail()
    output = files.run(jsonl_error_handling="ignore")
    assert output.column("a") == [1, 4]
    assert "4 skipped" in output.warnings


def test_an_array_of_objects(files):
    rows = [{"id": n, "note": '}],"\n' + "é" * 200} for n in range(6000)]
    files.write("indented.json", json.dumps(rows, indent=2, ensure_ascii=False))
    files.write("one line.json", json.dumps(rows[:3]))
    files.write("empty.json", "\ufeff[\r\n]\r\n")
    files.write("digits.json", '[{"id": 0.10000000000000000001}]')
    assert files.rows_by_file(jsonl_error_handling="ignore") == {
        "indented.json": rows,
        "one line.json": rows[:3],
        "digits.json": [{"id": Decimal("0.10000000000000000001"), "note": None}],
    }


def test_an_arrays_indentation_stays_out_of_its_values(files):
    files.write("a.json", json.dumps([{"tags": ["a  b"]}], indent=2))
    assert files.rows(jsonl_type_coercion_strategy="string") == [{"tags": '["a  b"]'}]


@pytest.mark.parametrize("content", ['[{"a":1},', '[{"a":1},{"a":'])
def test_an_array_that_is_cut_short_fails_even_under_ignore(files, content):
    files.write("a.json", content)
    assert "a.json, item 2" in files.fail(jsonl_error_handling="ignore")


def test_nan_is_null_with_a_warning(files):
    files.write("a.jsonl", '{}\n{"x": NaN, "y": [-Infinity, "\\" NaN"]}\n')
    output = files.run(additional_info=False)
    assert output.rows() == [{"x": None, "y": None}, {"x": None, "y": [None, '" NaN']}]
    assert "a.jsonl, line 2: NaN" in output.warnings


def test_the_nesting_limit(files):
    files.write("a.jsonl", '{"a":' + "[" * 63 + "]" * 63 + ',"b":"\\"' + "[" * 99 + '"}\n')
    assert len(files.rows()) == 1
    files.write("b.jsonl", '{}\n{"a":' + "[" * 100_000 + "]" * 100_000 + "}\n")
    assert "b.jsonl, line 2: nesting is over the limit of 64" in files.fail()


def test_flattening_expands_objects_and_keeps_types(files):
    files.write("1.jsonl", '{"n":1,"o":{"x":true,"y":{"z":1}},"m":1}\n', modified=1)
    files.write("2.jsonl", '{"n":2.5,"o":{"w":"s","i":7},"m":true}\n{"o":null}\n', modified=2)
    nothing = dict.fromkeys(["n", "o__x", "o__y", "o__w", "o__i", "m"])
    assert files.rows(flattening_enabled=True, flattening_max_depth=1) == [
        nothing | {"n": 1, "o__x": True, "o__y": '{"z":1}', "m": "1"},
        nothing | {"n": Decimal("2.5"), "o__w": "s", "o__i": 7, "m": "true"},
        nothing,
    ]
