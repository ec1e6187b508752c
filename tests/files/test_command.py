import json
import subprocess
import sys
from pathlib import Path

from tap_bigquery.files.settings import FILE_SETTINGS, GOOGLE_SETTINGS


def test_choosing_files(files):
    files.write("apple.csv", "id\n1\n")
    files.write("pineapple.csv", "id\n2\n")
    pattern = f"^{str(files.data).lstrip('/')}/apple"
    output = files.run(
        file_regex=pattern, stream_name="fruit", additional_info=1, delimited_header_skip=False
    )
    assert output.column(stream="fruit") == ["1"]
    assert "file_regex must match a full path" in files.fail(file_regex="^apple")
    assert files.rows(file_path="absent", fail_when_no_files_found=False) == []


def test_a_whole_copy_is_activated_only_when_asked(files):
    files.write("a.csv", "id\n1\n")
    assert not files.run(additional_info=False).of_type("ACTIVATE_VERSION")
    assert files.run(additional_info=False, emit_activate_version_messages=True).of_type("ACTIVATE_VERSION")


def test_stream_maps_apply_to_batch_files(files):
    files.write("a.csv", "id,email\n1,a@b.c\n2,d@e.f\n")
    output = files.run(
        additional_info=False,
        stream_maps={"file": {"email": None, "number": "int(id)", "__filter__": "id != '1'"}},
        batch_config={"encoding": {"format": "parquet"}, "storage": {"root": str(files.folder / "out")}},
    )
    assert output.files()
    assert output.rows() == [{"id": "2", "number": 2}]


def test_the_docs_name_every_setting(files):
    about = json.loads(files.run("--about", "--format=json").stdout)
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text()
    for name in [*FILE_SETTINGS, *GOOGLE_SETTINGS]:
        assert name in about["settings"]["properties"]
        assert f"`{name}`" in page


def test_the_bigquery_tap_does_not_import_it():
    code = "import sys, tap_bigquery.tap, tap_bigquery.streams.table; sys.exit('tap_bigquery.files' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
