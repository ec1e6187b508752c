"""Both ways of installing give a tap that works without the checkout."""

import re

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.installed.environment import PYPROJECT, ROOT, Environment


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(wheel, tmp_path, source):
    """A git URL installs the last commit, not the work tree."""
    url = wheel.as_uri() if source == "wheel" else f"git+{ROOT.as_uri()}"
    environment = Environment.create(tmp_path, "3.13", f"tap-bigquery[demo] @ {url}")

    location = environment.run("python", "-c", "import tap_bigquery; print(tap_bigquery.__file__)").stdout
    syncs = environment.run("tap-bigquery-demo").stdout.split("$ tap-bigquery")[2:]

    assert location.startswith(str(tmp_path))
    orders = [sorted(re.findall(r'shop-orders +\{"id": (\d+)', sync)) for sync in syncs]
    assert orders == [["101", "102", "103"], ["102", "104"], []]


def test_the_plain_install_works_without_any_emulator_or_test_package(wheel, tmp_path):
    """On 3.13, since an older Python could not get the emulator anyway."""
    project = PYPROJECT["project"]
    extras = project["optional-dependencies"]["demo"] + PYPROJECT["dependency-groups"]["dev"]

    plain = Environment.create(tmp_path, "3.13", wheel)

    assert "pyarrow" in plain.versions
    assert not plain.versions.keys() & {canonicalize_name(Requirement(each).name) for each in extras}
    for command in project["scripts"]:
        assert f"Usage: {command}" in plain.run(command, "--help").stdout
    assert "demo extra" in plain.run("tap-bigquery-demo", status=1).stderr
