"""Jinja filters that format values for display."""

import calendar
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path, PurePath

from ..results import Corners
from ..search.verification.geometry import describe_geometric_edits
from ..utils.text import escape_unprintable
from .uploads import MAX_UPLOAD_BYTES, TOO_LARGE_MESSAGE


def finalize_value(value: object) -> object:
    """Escape the unprintable characters of `value`, such as those of a non-UTF-8 path. Jinja calls it on all output."""
    return escape_unprintable(value) if type(value) is str else value


def format_count(number: int, singular: str, plural: str | None = None) -> str:
    """Return `number` followed by `singular`, or by `plural`, whose default is `singular` with an "s"."""
    return f"{number:,} {singular if number == 1 else plural or f'{singular}s'}"


def format_duration(seconds: int) -> str:
    """Return `seconds` in whole minutes, at least one, or in whole hours from 90 minutes on."""
    minutes = max(round(seconds / 60), 1)
    return format_count(minutes, "minute") if minutes < 90 else format_count(round(minutes / 60), "hour")


def capitalize_first(text: str) -> str:
    """Return `text` with its first character in upper case, and the rest unchanged."""
    return text[:1].upper() + text[1:]


def format_parent_directory(path: str) -> str:
    """Return the parent directory of `path`, with a trailing separator."""
    return f"{str(PurePath(path).parent).rstrip(os.sep)}{os.sep}"


def format_date(timestamp: str) -> str:
    """Return an ISO 8601 `timestamp` as "31 May 2020", or a month such as "2020-05" as "May 2020"."""
    year, month, *day = map(int, timestamp[:10].split("-"))
    return " ".join(map(str, (*day, calendar.month_name[month], year)))


def get_next_month(month: str) -> str:
    """Return the month after `month`. Both have the form "2020-05"."""
    year, number = map(int, month.split("-"))
    return f"{year + number // 12:04}-{number % 12 + 1:02}"


def format_coordinates(coordinates: tuple[float, float]) -> str:
    """Return `coordinates`, a signed latitude and longitude, as degrees with compass directions."""
    latitude, longitude = coordinates
    return f"{abs(latitude):.4f}° {'NS'[latitude < 0]}, {abs(longitude):.4f}° {'EW'[longitude < 0]}"


def format_command(library_directory: Path, *arguments: str) -> str:
    """Return a shell command that runs this installation of eigenlens, even if it is not on `PATH`.

    Args:
        library_directory: The value of `--library`.
        *arguments: The subcommand and its arguments. They are not quoted, so that the shell expands `~`.
    """
    installed_script, script_on_path = (
        shutil.which("eigenlens", path=sysconfig.get_path("scripts")),
        shutil.which("eigenlens"),
    )
    program = (
        [sys.executable, "-m", "eigenlens"]
        if not installed_script
        else ["eigenlens" if installed_script == script_on_path else installed_script]
    )
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return " ".join([join(program), *arguments, join(["--library", str(library_directory)])])


def format_polygon(corners: Corners, width: int, height: int) -> str:
    """Return SVG `points` for `corners`, which are fractions of an image of `width` by `height` pixels."""
    return " ".join(f"{x * width:.1f},{y * height:.1f}" for x, y in corners)


FILTERS: dict[str, Callable[..., object]] = {
    "capitalize_first": capitalize_first,
    "describe_edits": describe_geometric_edits,
    "format_command": format_command,
    "format_coordinates": format_coordinates,
    "format_count": format_count,
    "format_date": format_date,
    "format_duration": format_duration,
    "format_parent_directory": format_parent_directory,
    "format_percent": lambda fraction: f"{fraction:.0%}",
    "format_polygon": format_polygon,
    "format_sentence": lambda message: f"{capitalize_first(message).rstrip('.')}.",
    "get_file_name": lambda path: PurePath(path).name or path,
    "get_next_month": get_next_month,
    "make_printable": escape_unprintable,
}
CONSTANTS = {"max_upload_bytes": MAX_UPLOAD_BYTES, "too_large_message": TOO_LARGE_MESSAGE}
