"""Options, settings and input files."""

import json
import subprocess

import pytest

from tests.support.command import SCRIPTS, Command, offline_environment


def test_about_help_and_version_need_no_config_and_no_google_client(tmp_path):
    bare = Command(tmp_path, {})

    about = bare.run("--about", "--format=json", env={"PYTHONPROFILEIMPORTTIME": "1"})

    described = json.loads(about.stdout)
    assert described["settings"]["properties"]["refresh_token"]["secret"]
    assert {"catalog", "state", "discover", "batch", "stream-maps", "schema-flattening"} <= set(
        described["capabilities"]
    )
    assert "singer_sdk" in about.log
    assert not any(name in about.log for name in ("google.cloud", "google.auth", "pyarrow"))
    shown = bare.run("--help").stdout
    assert b"--plan" in shown
    assert b"tap-bigquery --config config.json --discover > catalog.json\n" in shown
    assert bare.run("--version").stdout.startswith(b"tap-bigquery v")


def test_the_connection_test_scans_no_table(tap, dataset, servers):
    dataset.execute("""
        CREATE TABLE $.t AS SELECT id, CURRENT_TIMESTAMP() AS updated_at FROM UNNEST([1, 2, 3]) AS id;
        CREATE VIEW $.v AS SELECT id FROM $.t
    """)

    output = tap.run("--test")

    assert len(output.of_type("SCHEMA")) == 2
    assert len(output.records()) == 1
    assert not servers.jobs + servers.read.reads  # a session that is not read is free
    checked = {
        request.json["configuration"].get("labels", {}).get("stream")
        for request in servers.api.seen("POST .*/jobs$")
    }
    assert checked >= {dataset.stream("t"), dataset.stream("v")}
    assert not any(output.state["bookmarks"].values())
    assert {message["type"] for message in tap.run("--test=schema").messages} == {"SCHEMA"}


def test_settings_come_from_the_environment_before_dotenv_before_files(tap, dataset):
    dataset.execute(
        "CREATE TABLE $.`2024` AS SELECT 1 AS id; CREATE TABLE $.b AS SELECT 2 AS id; CREATE TABLE $.c (id INT64)"
    )
    lines = [
        "TAP_BIGQUERY_PROJECT_ID=overridden",
        "TAP_BIGQUERY_FILTER_TABLES=2024, b",
        "TAP_BIGQUERY_LATE_ROW_DAYS=",
        "export TAP_BIGQUERY_RETRY_SECONDS=5",
        "TAP_BIGQUERY_EMIT_ACTIVATE_VERSION_MESSAGES=True",
        """TAP_BIGQUERY_STREAM_MAPS='{"*": {"n": "id"}}'""",
        f"BIGQUERY_EMULATOR_HOST={tap.config['api_endpoint'].removeprefix('http://')}",
    ]
    (tap.folder / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")

    output = tap.run(
        "--config=ENV",
        env={"TAP_BIGQUERY_PROJECT_ID": "demo-project"},
        api_endpoint=None,
        filter_tables=["c"],
    )

    assert output.column("n") == [1, 2]
    assert len(output.of_type("ACTIVATE_VERSION")) == 2


@pytest.mark.parametrize(
    ("settings", "variables", "expected"),
    [
        ({"project_id": None}, {}, "'project_id' is a required property"),
        ({"project_id": "a/../b"}, {}, "project_id has 'a/../b'"),
        ({"filter_schemas": 5}, {}, "filter_schemas must be of type array"),
        ({"start_date": "01/02/2024"}, {}, "start_date is '01/02/2024'"),
        ({"late_row_days": -1}, {}, "late_row_days must be at least 0"),
        ({"google_storage_bucket": "gs://b/*"}, {}, "google_storage_bucket"),
        ({"job_labels": {"Team": "x"}}, {}, "job_labels has 'Team'"),
        ({"batch_config": {"encoding": {"format": "csv"}}}, {}, "must be one of jsonl, parquet, arrow"),
        ({"batch_config": {"storage": {"root": "memory://x"}}}, {}, "not a place that a target can read"),
        ({"datetime_zone": "Europe"}, {}, "datetime_zone has 'Europe'"),
        ({}, {"TAP_BIGQUERY_DRIVE_ACCESS": "ture"}, "drive_access must be of type boolean"),
        ({}, {"TAP_BIGQUERY_QUERIES": "[{"}, "queries is not valid JSON"),
    ],
)
def test_a_bad_setting_is_one_error_that_names_it(tap, settings, variables, expected):
    output = tap.run("--config=ENV", env=variables, status=1, **settings)

    (line,) = output.lines("ERROR")
    assert expected in line
    assert not output.stdout


def test_a_misspelt_setting_is_pointed_out(tap, dataset):
    dataset.execute("CREATE TABLE $.t (id INT64)")
    others = ("LOGLEVEL=info", "_SELECT=[]", "FILES_PROTOCOL=s3", "BATCH_CONFIG_BATCH_SIZE=1")
    (tap.folder / ".env").write_text(
        "".join(f"TAP_BIGQUERY_{line}\n" for line in ("FILTER_SCHEMA=shop", *others))
    )

    variable, in_file = tap.run("--discover", "--config=ENV", filter_table=["t"]).lines("WARNING")

    assert "'TAP_BIGQUERY_FILTER_SCHEMA'. Is it 'TAP_BIGQUERY_FILTER_SCHEMAS'?" in variable
    assert "'filter_table'. Is it 'filter_tables'?" in in_file


@pytest.mark.parametrize(
    ("option", "content", "expected"),
    [
        ("config", b'{"client_secret": "SECRET",}', "input.json is not valid JSON"),
        ("config", None, "Cannot read the config file input.json"),
        ("config", b"[" * 200_000, "nested too deeply"),
        ("catalog", b"", "input.json is not valid JSON"),
        ("catalog", b'{"streams": [{}]}', "entry for a stream is malformed"),
        (
            "catalog",
            b'{"streams": [{"tap_stream_id": "a", "metadata": [{"breadcrumb": [], "metadata": {"selected": "no"}}]}]}',
            "without quotes",
        ),
        ("state", b'{"bookmarks": [1]}', "The state must look like"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_one_error_that_names_it(tap, option, content, expected):
    if content is not None:
        (tap.folder / "input.json").write_bytes(content)

    output = tap.run(f"--{option}=input.json", status=1)

    (line,) = output.lines("ERROR")
    assert expected in line
    assert "SECRET" not in output.log


def test_files_as_windows_and_pipelines_save_them(tap, dataset):
    dataset.execute("CREATE TABLE $.t AS SELECT 1 AS id, TIMESTAMP '2024-01-01' AS updated_at")
    (tap.folder / "saved-catalog.json").write_text(json.dumps(tap.discover()), encoding="utf-16")
    (tap.folder / "saved-state.json").write_text("\n")
    arguments = ("--catalog=saved-catalog.json", "--state=saved-state.json")

    tap.config |= {"retry_seconds": "20", "maximum_bytes_billed": 1e12}

    first = tap.run(*arguments)
    (tap.folder / "saved-state.json").write_text(json.dumps(first.of_type("STATE")[-1]), encoding="utf-8-sig")

    assert first.column() == [1]
    assert "saved-state.json is empty" in first.warnings
    assert tap.run(*arguments).column() == []


def test_the_demo_shows_each_run(tmp_path):
    command = [SCRIPTS / "tap-bigquery-demo"]

    shown = subprocess.run(
        command, env=offline_environment(tmp_path), capture_output=True, text=True, check=True
    ).stdout

    first, second, third = shown.split("--catalog")[1:]
    assert [part.count('"id": 10') for part in (first, second, third)] == [3, 2, 0]
    assert '{"id": 2, "_sdc_deleted_at": ' in second
    assert '"id": 104' in second
    assert not list(tmp_path.glob("tap-bigquery-emulators-*"))
