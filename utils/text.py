"""Escaping of untrusted text for terminals and CSV files."""

import os
import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unprintable(text: str | os.PathLike[str]) -> str:
    """Return `text` with control characters and undecodable bytes escaped, which prevents terminal injection."""
    return _UNPRINTABLE.sub(_escape_character, os.fspath(text))


def escape_csv_cell(text: str) -> str:
    """Return `text` with undecodable bytes escaped, and with a leading quote if it would be read as a formula."""
    text = re.sub("[\0\ud800-\udfff]", _escape_character, text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _escape_character(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    return f"\\x{code_point - 0xDC00:02x}" if 0xDC80 <= code_point <= 0xDCFF else ascii(match[0])[1:-1]
