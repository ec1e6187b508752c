import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile

import pytest

CLEAN = 'id,note\n007,"a, ""b""\nc"\n12345678901234567890.10,Zoë\n'
ROWS = [{"id": "007", "note": 'a, "b"\nc'}, {"id": "12345678901234567890.10", "note": "Zoë"}]


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def test_files_as_people_save_and_pack_them_give_the_same_rows(files):
    data = CLEAN.encode()
    saved = {
        "clean.csv": CLEAN,
        "bom.csv": "\ufeff" + CLEAN,
        "crlf.csv": CLEAN.replace("\n", "\r\n").replace("\r\nc", "\nc"),
        "cr.csv": CLEAN.replace("\n", "\r").replace("\rc", "\nc"),
        "semicolons.csv": CLEAN.replace(",", ";").replace("a;", "a,"),
        "UPPER.TSV": CLEAN.replace(",", "\t").replace("a\t", "a,"),
        "blank.csv": "\n" + CLEAN.replace('c"\n', 'c"\n\n  \n') + "\n",
        "spare.csv": CLEAN.replace("\n", ",\n").replace(",\nc", "\nc"),
        "spare in rows.csv": CLEAN.replace('c"\n', 'c",\n'),
        "empty rows.csv": ",\n" + CLEAN.replace('c"\n', 'c"\n,\n') + ",\n,\n",
        "padded.csv": CLEAN.replace(",", ", ").replace("a,  ", "a, "),
        "hint.csv": "sep=:\r\n" + CLEAN.replace(",", ":").replace("a:", "a,"),
        "commas.tsv": CLEAN,
        "upper.csv": CLEAN.replace("id,note", "ID,Note "),
        "sub/unended.csv": CLEAN.rstrip(),
        "a.CSV.GZ": gzip.compress(data),
        "a.csv.bz2": bz2.compress(data),
        "a.csv.xz": lzma.compress(data),
        "a.csv.lzma": lzma.compress(data, lzma.FORMAT_ALONE),
        "one.zip": zipped({"a.csv": data, "__MACOSX/._a.csv": b"\0"}),
        "readme.zip": zipped({"README": "Hello,\nyou", "notes.txt": "x", "./a.csv": data}),
    }
    empty = {
        "e.csv": "",
        "e.csv.gz": gzip.compress(b""),
        "b.csv": "\ufeff\n",
        "h.csv": "id,note",
        "_SUCCESS": "x",
    }
    for name, content in (saved | empty | {"two.zip": zipped({"a.csv": data, "b.csv": data})}).items():
        files.write(name, content)
    assert files.rows_by_file() == dict.fromkeys([*saved, "two.zip/a.csv", "two.zip/b.csv"], ROWS)


@pytest.mark.parametrize(
    ("header", "row", "settings"),
    [
        pytest.param("id, note\n", "1, a b\n", {}, id="padded"),
        pytest.param("id, note\n", '1, "a b"\n', {}, id="padded and quoted"),
        pytest.param("id,note\n", "1,a b,\n,,\n", {}, id="spare and empty"),
        pytest.param("", "id,note\n1,a b\n", {}, id="joined"),
        pytest.param("", '\ufeff"id","note"\r\n1,a b\r\n', {}, id="joined with marks"),
        pytest.param("id,note\n", "1,a\\ b\n", {"delimited_escape_character": "\\"}, id="escaped"),
    ],
)
def test_a_large_file_is_read_as_a_small_one_is(files, header, row, settings):
    files.write("small.csv", header + row)
    files.write("large.csv", header + row * 5000)
    rows = [{"id": "1", "note": "a b"}]
    assert files.rows_by_file(**settings) == {"small.csv": rows, "large.csv": rows * 5000}


def test_files_that_only_look_ambiguous(files):
    cases = {
        "quoted.csv": ('id,"a;b"\n1,"x;y"\n', [{"id": "1", "a;b": "x;y"}]),
        "tabs.tsv": ("id\ta, b\n1\tx, y\n", [{"id": "1", "a, b": "x, y"}]),
        "euros.csv": ("id;a, b\n1;1,50\n2;3\n", [{"id": "1", "a, b": "1,50"}, {"id": "2", "a, b": "3"}]),
        "spaces.csv": ('id,a\n 1, x \n"",""\n', [{"id": " 1", "a": " x "}, {"id": "", "a": ""}]),
        "names.csv": ("id,a\n1,a\nid,b\n", [{"id": "1", "a": "a"}, {"id": "id", "a": "b"}]),
        "lone.csv": ("id\nid\n", [{"id": "id"}]),
        "index.csv": (",id\nr,x\n1,y\n", [{"column_1": "r", "id": "x"}, {"column_1": "1", "id": "y"}]),
        "gap.csv": ("id,,a\n1,x,y\n", [{"id": "1", "column_2": "x", "a": "y"}]),
    }
    for name, (content, _) in cases.items():
        files.write(name, content)
    assert {
        name: [{key: value for key, value in row.items() if value is not None} for row in rows]
        for name, rows in files.rows_by_file().items()
    } == {name: rows for name, (_, rows) in cases.items()}


def test_a_doubtful_file_is_read_as_written_with_a_warning(files):
    cases = {
        "years.csv": ("id,2024\n1,5\n2,6\n", 2, None),
        "totals.csv": ("id,amount\n1,5\nTotal,5\n,\n", 2, "looks like totals"),
        "title.csv": ("Report,Jan\nid,amount\n1,5\n2,6\n", 3, "looks like a header"),
        "bare.csv": ("1,Ann\n2,Bob\n", 1, "delimited_override_headers"),
        "gap.csv": ("Report,,Jan\nname,city,land\n", 1, "no name for some columns"),
    }
    for time, (name, (content, _, _)) in enumerate(cases.items(), 1):
        files.write(name, content, modified=time)
    output = files.run()
    assert len(output.rows()) == sum(count for _, count, _ in cases.values())
    warned = {name: line for name in cases for line in output.lines("WARNING") if name in line}
    assert warned.keys() == cases.keys() - {"years.csv"}
    assert all(cases[name][2] in line for name, line in warned.items())


def test_quotes_that_are_escaped(files):
    files.write("a.csv", 'id,note\n1,"say \\"hi\\", \\\\"\n')
    assert "delimited_escape_character" in files.fail()
    assert files.rows(delimited_escape_character="\\") == [{"id": "1", "note": 'say "hi", \\'}]


def test_two_delimiters_without_a_header(files):
    files.write("a.csv", "Ann;1,50\nBob;2,75\n")
    assert "splits evenly" in files.fail(delimited_override_headers=["name", "amount"])


def test_the_schema_covers_every_file(files):
    files.write("1.csv", "a,b\n1,\n", modified=1)
    files.write("2.csv", "c,a\n3,NULL\n", modified=2)
    assert files.rows() == [{"a": "1", "b": "", "c": None}, {"a": "NULL", "b": None, "c": "3"}]


def test_options(files):
    files.write(
        "a.dat", gzip.compress("Title\r\nx|x\r\n1|'é|'\r\n2|\"\r\nTotal\r\nEnd\r\n\r\n".encode("cp1252"))
    )
    assert files.rows(
        compression="gzip",
        encoding="cp1252",
        delimited_delimiter="|",
        delimited_quote_character="'",
        delimited_header_skip=2,
        delimited_footer_skip=2,
        delimited_override_headers=["a", "b"],
    ) == [{"a": "1", "b": "é|"}, {"a": "2", "b": '"'}]


def test_rows_that_span_blocks(files):
    chance = random.Random(1)
    rows = [[str(n), "".join(chance.choices('ab,"\n\ré', k=60))] for n in range(40_000)]
    rows[20_000][1] = "long\n" * 600_000
    text = io.StringIO()
    csv.writer(text).writerows([["id", "note"], *rows[:30_000]])
    text.write('stray,5" disk\r\n')
    csv.writer(text).writerows(rows[30_000:])
    rows.insert(30_000, ["stray", '5" disk'])
    files.write("a.csv", text.getvalue() + "total\r\n")
    output = files.run(delimited_footer_skip=1)
    assert [[row["id"], row["note"]] for row in output.rows()] == rows
    assert output.column("_sdc_line_number") == list(range(1, len(rows) + 1))
    last_line = len(text.getvalue().encode().splitlines()) + 1
    assert f"a.csv, line {last_line}: expected 2 fields, found 1" in files.fail()


def test_ignore_mends_ragged_rows_and_skips_only_the_unparseable(files):
    files.write("a.csv", b'a,b\n1\n2,x,y\n3,"open\n4,x\n5,"p\nq"\n6,\xff\n7,"open\n8,x\n')
    output = files.run(delimited_error_handling="ignore")
    assert [(row["a"], row["b"]) for row in output.rows()] == [
        ("1", None),
        ("2", "x"),
        ("4", "x"),
        ("5", "p\nq"),
        ("8", "x"),
    ]
    assert "2 padded or trimmed, 3 skipped" in output.warnings


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        pytest.param("a.csv", 'a,b\n1,"x\ny"\n\n2,"open\n3,z\n', ["line 5", "quote"], id="open quote"),
        pytest.param("a.csv", "Report\na;b\n1;2\n", ["line 1", "delimited_header_skip"], id="title"),
        pytest.param("a.csv", "a,a\n1,2\n", ["duplicate", "delimited_override_headers"], id="duplicates"),
        pytest.param("a.csv", b"a,b\n1,\xe9\n", ["line 2", "Set encoding"], id="cp1252"),
        pytest.param("a.csv", CLEAN.encode("utf-16"), ["line 1", "Set encoding"], id="utf-16"),
        pytest.param("a.csv", "Name;Betrag, EUR\nAnn;1,50\n", ["splits evenly"], id="two delimiters"),
        pytest.param(
            "a.csv", "Sales,,Jan 2024\nid,name,sum\n1,Ann,5\n", ["line 1", "title"], id="wide title"
        ),
        pytest.param("a.txt", CLEAN, ["delimited_delimiter"], id="unknown extension"),
        pytest.param("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], ["is whole"], id="cut short"),
    ],
)
def test_a_fault_names_the_file_and_the_remedy(files, name, content, words):
    files.write(name, content)
    error = files.fail()
    assert all(word in error for word in [name, *words])


@pytest.mark.parametrize("piece", [b"xxxx", b"xxx\n"], ids=["one line", "many lines"])
def test_a_row_past_the_limit_is_refused(files, piece):
    files.write("a.csv.gz", gzip.compress(b'a,b\n1,2\n3,"') + gzip.compress(piece * (1 << 20)) * 250)
    assert "line 3: a row is over the limit of 32.0 MiB" in files.fail()
