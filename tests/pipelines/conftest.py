"""These tests run only with `--pipelines`. Then a missing program fails them: it never skips them."""

import pytest

from tests.pipelines import postgres
from tests.pipelines.meltano import Meltano


def pytest_addoption(parser):
    parser.addoption("--pipelines", action="store_true", help="run the tap with Meltano and PostgreSQL")


def pytest_pycollect_makemodule(parent):
    if not parent.config.getoption("--pipelines"):
        pytest.skip("needs Meltano and PostgreSQL: run `make test-pipelines`", allow_module_level=True)


@pytest.fixture(scope="session")
def installed_meltano(tmp_path_factory):
    return Meltano.install(tmp_path_factory.mktemp("meltano"))


@pytest.fixture
def meltano(installed_meltano, tap, tmp_path):
    """The repository's project, aimed at the test's dataset through a `.env`."""
    installed_meltano.reset(tap.config, output=tmp_path / "output")
    return installed_meltano


@pytest.fixture
def meltano_for_guides(installed_meltano, tap, tmp_path):
    """With no state or catalog, and no setting but the emulators' addresses."""
    endpoints = {name: value for name, value in tap.config.items() if name.endswith("_endpoint")}
    installed_meltano.reset(endpoints, output=tmp_path / "output")
    installed_meltano.shell("rm -rf .meltano/meltano.db* .meltano/run")
    return installed_meltano


@pytest.fixture(scope="session")
def database():
    with postgres.running() as running:
        yield running
