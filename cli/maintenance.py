"""The commands that inspect and maintain a library: tag, status, check, forget, relocate, refit and export."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from .options import PATH, expand_wildcards, force_option, pass_library
from .output import print_json, print_line, print_match, print_result
from .progress import show_progress

if TYPE_CHECKING:
    from ..library import Library


@click.command("tag")
@pass_library
@click.argument("paths", nargs=-1, type=PATH, callback=expand_wildcards, metavar="[IMAGE_OR_DIRECTORY]...")
@click.option("--add", "added_tags", multiple=True, metavar="TAG", help="Add this tag. Repeatable.")
@click.option("--remove", "removed_tags", multiple=True, metavar="TAG", help="Remove this tag. Repeatable.")
def tag_images(
    library: "Library",
    paths: tuple[Path, ...],
    added_tags: tuple[str, ...],
    removed_tags: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show, add or remove the tags of indexed images. With no image, count the library's tags.

    Tags are stored in the library, and no file is changed.

    Example: eigenlens tag ~/Pictures/2020/lisbon --add holiday
    """
    if not paths:
        if added_tags or removed_tags:
            raise click.UsageError("name the images or directories to tag")
        counts = library.tags()
        print_result(as_json, counts, *(f"{count:>9,}  {name}" for name, count in counts.items()))
        return
    image_ids = dict.fromkeys(image_id for path in paths for image_id in library.get_image_ids(path))
    with show_progress() as progress:
        if added_tags or removed_tags:
            image_details = library.tag(image_ids, added_tags, removed_tags, progress=progress)
        else:
            image_details = library.get_many_details(image_ids)
    for details in image_details:
        if as_json:
            print_json(details.to_dict())
        else:
            print_match(details)


@click.command("status")
@pass_library
def show_status(library: "Library", as_json: bool) -> None:
    """Show the library's sources, skipped files and PCA bases."""
    status = library.status()
    if as_json:
        print_json(status.to_dict())
        return
    print_line(
        f"{status.library}: {status.images:,} files, {status.pictures:,} distinct images, {status.features} features"
    )
    if not status.roots and not status.keys:
        print_line("Add images with `eigenlens index DIRECTORY`.")
    lines = [
        *[("keys", f"{status.keys:,} images added by key")] * bool(status.keys),
        *[("shards", f"{status.shards:,}")] * (status.shards > 1),
        *(("model", f"{space}: {model}") for space, model in status.models.items()),
        *(("root", f"{root.path}: {root.images:,} files") for root in status.roots),
        *(("offline", f"{problem.path}: {problem.reason}") for problem in status.offline),
        *(("excluded", pattern) for pattern in status.exclude),
        *(("forgotten", path) for path in status.forgotten),
        *(
            (
                "basis",
                f"{basis.space}: {basis.components} of {basis.dimensions:,} dimensions, "
                f"{basis.variance:.0%} of the variance",
            )
            for basis in status.bases
        ),
        *(("skipped", f"{problem.path}: {problem.reason}") for problem in status.skips),
    ]
    for label, text in lines:
        print_line(f"{label:<10}{text}")


@click.command("check")
@pass_library
def check_library(library: "Library", as_json: bool) -> None:
    """Verify the library, and repair it where possible."""
    with show_progress() as progress:
        report = library.check(progress=progress)
    lines = [*(f"Repaired: {line}" for line in report.repaired), *(f"Problem: {line}" for line in report.problems)]
    print_result(as_json, report.to_dict(), *(lines or ["No problems found."]))
    if report.problems:
        raise SystemExit(1)


@click.command("forget")
@pass_library
@click.argument("path", type=PATH)
def forget_path(library: "Library", path: Path, as_json: bool) -> None:
    """Remove a file or directory from the library.

    Its previews are erased, and the files stay on disk. Later scans exclude PATH, until you pass it to `index`.
    """
    removed_count = library.forget(path)
    print_result(as_json, {"removed": removed_count}, f"Forgot {removed_count:,} files.")


@click.command("relocate")
@pass_library
@click.argument("old_path", type=PATH, metavar="OLD")
@click.argument("new_path", type=PATH, metavar="NEW")
def relocate_directory(library: "Library", old_path: Path, new_path: Path, as_json: bool) -> None:
    """Update the paths of a directory that has moved. No image is read."""
    moved_count = library.relocate(old_path, new_path)
    print_result(as_json, {"moved": moved_count}, f"Relocated {moved_count:,} files.")


@click.command("refit")
@pass_library
def refit_library(library: "Library", as_json: bool) -> None:
    """Fit the PCA bases again, on the library's current images."""
    with show_progress() as progress:
        library.refit(progress=progress)
    status = library.status()
    print_result(as_json, status.to_dict(), f"Refitted {len(status.bases)} spaces for {status.pictures:,} images.")


@click.command("export")
@pass_library
@click.argument("file", type=PATH)
@click.option(
    "--space", metavar="NAME", help="pixels, colour, edges, neural or words.  [default: a model's, else pixels]"
)
@force_option
def export_vectors(library: "Library", file: Path, space: str | None, force: bool, as_json: bool) -> None:
    """Write the library's vectors, paths and basis to an .npz file."""
    vector_count = library.export(file, space=space, overwrite=force)
    print_result(
        as_json, {"path": str(file.absolute()), "pictures": vector_count}, f"Wrote {vector_count:,} vectors to {file}."
    )
