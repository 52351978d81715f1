"""Validation and normalization of tags and keys."""

import unicodedata
from collections.abc import Iterable
from numbers import Integral

from ..errors import InputError

MAX_TAG_LENGTH, MAX_TAG_COUNT, MAX_KEY_LENGTH = 200, 200, 2000


def normalize_tag(text: str) -> str:
    """Return `text` in Unicode form NFC, stripped, and with each run of whitespace replaced by one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def casefold_tag(tag: str) -> str:
    """Return the form of `tag` in which tags are compared, ignoring case."""
    return tag.casefold()


def validate_tags(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the normalized tags.

    Args:
        value: One tag, an iterable of tags, or None for no tags.

    Raises:
        InputError: There are more than `MAX_TAG_COUNT`, or one is not valid text of 1 to `MAX_TAG_LENGTH` characters.
    """
    tags = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] * (value is not None)
    if len(tags) > MAX_TAG_COUNT:
        raise InputError(f"{len(tags):,} tags exceed the limit of {MAX_TAG_COUNT}")
    return tuple(normalize_tag(_validate_text("tag", tag, MAX_TAG_LENGTH)) for tag in tags)


def validate_key(key: object) -> str:
    """Return `key` as a string. An integer is converted to its decimal digits.

    Raises:
        InputError: `key` is neither an integer nor valid text of 1 to `MAX_KEY_LENGTH` characters.
    """
    return _validate_text("key", str(key) if isinstance(key, Integral) else key, MAX_KEY_LENGTH)


def _validate_text(kind: str, text: object, max_length: int) -> str:
    if not (isinstance(text, str) and text.strip() and len(text) <= max_length) or any(
        character == "\0" or "\ud800" <= character <= "\udfff" for character in text
    ):
        raise InputError(f"a {kind} must be text of 1 to {max_length:,} characters, not {text!r:.60}")
    return str(text)
