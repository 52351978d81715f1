"""Downloads from a hub on loopback."""

import subprocess
import sys

import pytest
from mock_hub import run_hub

pytestmark = pytest.mark.slow


def test_huge_timeout_setting_does_not_break_a_download(tmp_path):
    program = (
        "from eigenlens.features.inference.hub import download_file\n"
        "print(download_file('some/model', None, print, 'config.json').read_text())"
    )
    with run_hub({"config.json": b"{}"}) as hub:
        settings = dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], str(10**12))
        environment = hub.build_environment(tmp_path) | settings
        assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "{}\n"
