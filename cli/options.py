"""The parameter types, options and decorators that commands share."""

import gc
import glob
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..media.boxes import parse_box
from ..utils.devices import DEVICES
from .progress import show_progress


class _PathType(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if value == "":  # typically an unset shell variable
            self.fail('the path is empty; use "." for the current directory', param, ctx)
        return Path(os.path.expanduser(value))  # some shells, and make, do not expand a leading ~


PATH = _PathType()  # does not check existence: the library reports a missing path, with exit code 1

CommandFunction = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print results as JSON, one object per line.")
force_option = click.option("--force", is_flag=True, help="Overwrite an existing output file.")
box_option = click.option(
    "--box", type=parse_box, metavar="L,T,R,B", help="Use only this region, in pixels of the upright image."
)
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default="auto",
    show_default=True,
    help="Where a neural model runs.",
)


_LIBRARY_OPTIONS = (
    click.option(
        "--library",
        "library_directory",
        type=PATH,
        metavar="DIR",
        help="The library directory.  [default: EIGENLENS_LIBRARY, else in the user's data directory]",
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="The Dask cluster that decodes the images and holds the shards.  [default: EIGENLENS_SCHEDULER]",
    ),
    json_option,
)
_FILTER_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {  # by the name of the library's keyword argument
    "under": ("--under", {"type": PATH, "metavar": "DIRECTORY", "help": "Only images in this directory."}),
    "after": (
        "--after",
        {"metavar": "DATE", "help": "Only images taken on or after DATE: 2020-05-31, 2020-05 or 2020."},
    ),
    "before": ("--before", {"metavar": "DATE", "help": "Only images taken before DATE."}),
    "tags": ("--tag", {"multiple": True, "metavar": "TAG", "help": "Only images with this tag. Repeatable."}),
}


def add_options(function: CommandFunction, options: Sequence[Callable[[Any], Any]]) -> CommandFunction:
    """Return `function` decorated with click's `options`, which `--help` then lists in the given order."""
    for option in reversed(options):
        function = option(function)
    return function


def expand_wildcards(context: click.Context, parameter: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """Expand `*` and `?` on Windows, whose shells leave that to the program. This is a click callback.

    Args:
        context: Unused.
        parameter: Unused.
        paths: The argument's values.

    Returns:
        The paths, with each pattern replaced by its sorted matches. A pattern without matches is kept.
    """
    if sys.platform != "win32":
        return paths
    expanded_paths: list[Path] = []
    for path in paths:
        matching_paths = sorted(map(Path, glob.glob(str(path)))) if re.search("[*?]", str(path)) else []
        expanded_paths += matching_paths or [path]
    return tuple(expanded_paths)


def pass_library(function: CommandFunction) -> CommandFunction:
    """Add `--library`, `--scheduler` and `--json`, and pass the open `Library` as the first argument of `function`.

    The value of `--device`, if the command has that option, goes to the library and not to `function`.
    """

    @wraps(function)
    def run_command(
        library_directory: Path | None, scheduler: str | None, device: str = "auto", **options: Any
    ) -> None:
        # Imports create many objects and no garbage. Scanning them, now and at exit, is a tenth of a cold search.
        gc.disable()
        from ..library import Library

        gc.freeze()
        gc.enable()
        with show_progress() as progress:
            library = Library(library_directory, device=device, scheduler=scheduler, progress=progress)
        with library:
            function(library, **options)

    return add_options(run_command, _LIBRARY_OPTIONS)


def pass_filters(function: CommandFunction) -> CommandFunction:
    """Add the filter options, and pass their values to `function` as `filters`: a dict of the library's keywords."""

    @wraps(function)
    def run_command(*arguments: Any, **options: Any) -> None:
        filters = {name: options.pop(name) for name in _FILTER_OPTIONS}
        function(*arguments, filters=filters, **options)

    options = [click.option(flag, name, **settings) for name, (flag, settings) in _FILTER_OPTIONS.items()]
    return add_options(run_command, options)
