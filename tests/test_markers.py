"""`make test-quick` selects by markers, which `conftest.py` derives from fixtures."""

import re
from pathlib import Path

from markers import MARKER_FIXTURES


def test_every_fixture_that_implies_a_marker_exists():
    source = "".join(path.read_text("utf-8") for path in Path(__file__).parent.rglob("*.py"))
    fixture_names = set(re.findall(r"^@pytest\.fixture.*\ndef (\w+)", source, re.M))
    assert set().union(*MARKER_FIXTURES.values()) - fixture_names == set()
