"""torch can crash beside FAISS, which other tests load, so code that imports it runs in a subprocess."""

import subprocess
import sys

import pytest
from numpy_models import write_models

from eigenlens.utils.devices import has_neural_extra


@pytest.fixture(scope="session")
def onnx_models(tmp_path_factory):
    """A directory with a tiny `dinov2` and `siglip`, which need no torch."""
    write_models(directory := tmp_path_factory.mktemp("onnx_models"))
    return directory


@pytest.fixture(scope="session")
def neural_extra():
    if not has_neural_extra():
        pytest.skip("needs the neural extra")


@pytest.fixture
def run_script(tmp_path):
    """Run code as a script with no `__main__` guard, and return what it printed."""

    def run_code(code, *arguments):
        script = tmp_path / "script.py"
        script.write_text(code)
        result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_code
