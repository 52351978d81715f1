import json
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import huggingface_hub.errors
import pytest
from click.testing import CliRunner
from hypothesis import settings
from markers import MARKER_FIXTURES
from synthetic_images import make_street_scene

import eigenlens
from eigenlens.cli import main
from eigenlens.features.inference.hub import MAX_TIMEOUT_SECONDS
from eigenlens.utils.devices import has_neural_extra

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

USER_HUB_SETTINGS = {
    "cache": huggingface_hub.constants.HF_HUB_CACHE,
    "is_offline": huggingface_hub.constants.HF_HUB_OFFLINE,
}


def configure_hub(patch, cache, is_offline):
    """Set the hub client's `cache` directory and offline mode with the MonkeyPatch `patch`, in subprocesses too."""
    patch.setenv("HF_HUB_CACHE", cache)
    patch.setenv("HF_HUB_OFFLINE", str(int(is_offline)))
    patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", cache)
    patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)


@pytest.fixture(autouse=True)
def isolate_default_library(tmp_path, monkeypatch):
    """Point the default library at `tmp_path`, so that no test opens the user's library."""
    monkeypatch.setenv("EIGENLENS_LIBRARY", str(tmp_path / "default.lens"))


@pytest.fixture(autouse=True, scope="session")
def isolate_caches(tmp_path_factory):
    """Start with empty caches and the model hub offline, so that only `pretrained_models` downloads anything."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EIGENLENS_CACHE", str(tmp_path_factory.mktemp("cache")))
        configure_hub(patch, str(tmp_path_factory.mktemp("hub_cache")), is_offline=True)
        yield


@pytest.fixture
def pretrained_models(request, monkeypatch):
    """Restore the user's hub cache and connection. Skip the test if its model is neither cached nor reachable.

    The model is the test's `model` parameter, if it has one, or else the default of the `neural` features.
    """
    configure_hub(monkeypatch, **USER_HUB_SETTINGS)
    timeout_seconds = min(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", str(timeout_seconds))  # for the reference implementation's downloads
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", timeout_seconds)
    model = request.getfixturevalue("model") if "model" in request.fixturenames else "facebook/dinov2-small"
    if huggingface_hub.try_to_load_from_cache(model, "config.json") is None:
        try:
            huggingface_hub.hf_hub_download(model, "config.json")
        except huggingface_hub.errors.LocalEntryNotFoundError:
            pytest.skip(f"{model} is not cached, and the hub is unreachable")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A directory of tiny models with random weights. A subprocess writes them, as torch and FAISS conflict."""
    if not has_neural_extra():
        pytest.skip("needs the neural extra")
    directory = tmp_path_factory.mktemp("models")
    subprocess.run(
        [sys.executable, Path(__file__).with_name("make_models.py"), directory], check=True, capture_output=True
    )
    return directory


@pytest.fixture(scope="session")
def detector():
    """A detector trained on the signs of `make_street_scene`. Tests must not modify it."""
    return eigenlens.Detector().fit(*zip(*map(make_street_scene, range(12)), strict=True))


@pytest.fixture
def library(tmp_path):
    with eigenlens.open(tmp_path / "library") as empty_library:
        yield empty_library


@pytest.fixture
def cli():
    """A function that runs a command and asserts its exit `status`. The result's `objects` is the `--json` output."""

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        if "--json" in arguments:
            result.objects = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run_command


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    """Add the markers that each test's fixtures imply."""
    for item in items:
        for marker, fixture_names in MARKER_FIXTURES.items():
            if not fixture_names.isdisjoint(item.fixturenames):
                item.add_marker(marker)


def pytest_sessionfinish(session):
    """CI installs every browser and extra, so a skip there is a test that silently stopped running."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("EIGENLENS_NO_SKIPS") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
