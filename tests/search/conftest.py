import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def edits():
    """Return the namespace of benchmarks/edits.py: image edits, and generators of templates and documents."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "edits.py")))
