"""meltano.yml, .env.example and docs/settings.md say what `--about` says."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tap_bigquery.config.settings import OUTPUT_SETTINGS, SOURCE_SETTINGS
from tap_bigquery.files.settings import FILE_SETTINGS
from tests.support.command import Command

ROOT = Path(__file__).parents[1]
TAPS = ["tap-bigquery", "tap-bigquery-files"]
EXAMPLES = re.findall(r"^(?:# )?(TAP_BIGQUERY_(\w+)=.*)", (ROOT / ".env.example").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def abouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("about")
    return {tap: json.loads(Command(folder, {}, tap).run("--about", "--format=json").stdout) for tap in TAPS}


@pytest.fixture
def tap():
    return TAPS[0]


@pytest.fixture
def about(abouts, tap):
    return abouts[tap]


@pytest.fixture
def settings(about):
    return about["settings"]["properties"]


@pytest.fixture
def extractors():
    plugins = yaml.safe_load((ROOT / "meltano.yml").read_text())["plugins"]
    return {each["name"]: each for each in plugins["extractors"]}


@pytest.fixture
def extractor(extractors, tap):
    return extractors[tap]


@pytest.fixture
def documented():
    """The cells of the settings table, by name."""
    first_section = (ROOT / "docs/settings.md").read_text().split("\n## ")[0]
    rows = re.findall(r"^\| `(.+?)` \|(.*)\|$", first_section, re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in rows}


def with_inner_keys(settings):
    """`batch_config` is documented key by key."""

    def leaves(name, schema):
        if "properties" not in schema:
            yield name, schema
        for key, child in schema.get("properties", {}).items():
            yield from leaves(f"{name}.{key}", child)

    return settings | dict(leaves("batch_config", settings["batch_config"]))


@pytest.mark.parametrize("tap", TAPS)
def test_meltano_knows_each_setting_with_its_kind_and_secrecy(settings, extractor):
    declared = {
        each["name"]: (
            each["kind"],
            [option["value"] for option in each.get("options", [])],
            each.get("sensitive", False),
        )
        for each in extractor["settings"]
    }

    assert declared == {
        name: (
            "options" if "enum" in schema else schema["type"][0],
            list(filter(None, schema.get("enum", []))),
            schema.get("secret", False),
        )
        for name, schema in settings.items()
    }


@pytest.mark.parametrize("tap", TAPS)
def test_meltano_knows_the_capabilities_and_what_is_required(about, extractor):
    assert sorted(extractor["capabilities"]) == sorted(about["capabilities"])
    assert extractor["settings_group_validation"] == [about["settings"]["required"]]


def test_the_table_has_each_setting_with_its_type_and_default(about, settings, documented):
    def default(name, schema):
        if name in about["settings"]["required"]:
            return "required"
        return f"`{json.dumps(schema['default'])}`" if "default" in schema else ""

    assert {name: cells[:2] for name, cells in documented.items()} == {
        name: [schema["type"][0] + ", secret" * schema.get("secret", False), default(name, schema)]
        for name, schema in with_inner_keys(settings).items()
    }


def test_the_descriptions_agree(extractor, documented):
    """The SDK's own settings are described in fewer words than the SDK uses."""
    own = with_inner_keys(SOURCE_SETTINGS | OUTPUT_SETTINGS)
    in_meltano = {each["name"]: each["description"] for each in extractor["settings"]}
    in_docs = {name: cells[2] for name, cells in documented.items()}

    assert {name: in_docs[name] for name in in_meltano} == in_meltano
    assert {name: in_docs[name] for name in own} == {name: own[name]["description"] for name in own}


def test_the_file_taps_descriptions_agree(extractors):
    shared, files = (
        {each["name"]: each["description"] for each in extractors[tap]["settings"]} for tap in TAPS
    )
    expected = shared | {name: schema["description"] for name, schema in FILE_SETTINGS.items()}

    assert files == {name: expected[name] for name in files}


def test_the_example_has_each_setting_once(settings):
    assert sorted(name.lower() for _, name in EXAMPLES) == sorted(settings)


def test_the_tap_accepts_every_example_value(tmp_path):
    lines = [line for line, _ in EXAMPLES]
    (tmp_path / ".env").write_text("\n".join([*lines, "TAP_BIGQUERY_REFRESH_TOKEN="]))

    # The identity is checked after the settings, and before any request.
    errors = Command(tmp_path, {}).fail("--config=ENV", "--discover")

    assert "these settings are missing: refresh_token." in errors
