"""`eigenlens pca`: principal components of a table, an image or a directory of images."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import InputError
from ..media.outputs import check_output_path
from ..utils.text import escape_unprintable
from .options import PATH, force_option, json_option
from .output import print_diagnostic, print_json, print_line, print_result, print_skipped

if TYPE_CHECKING:
    from ..search.compression import Compressed
    from ..tools.table import TableAnalysis

_MAX_PRINTED_SIZE = 20  # rows and columns of a printed matrix


def _build_output_option(help_text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("-o", "--output", type=PATH, metavar="FILE", help=help_text)


def _parse_components(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is None or 0 < value < 1:
        return value
    if value >= 1 and value.is_integer():
        return int(value)
    raise click.BadParameter("give a count such as 2, or a fraction of the variance such as 0.95")


def _parse_ranks(context: click.Context, option: click.Parameter, value: str) -> list[float]:
    tokens = [token.strip() for token in value.split(",")]
    if len(tokens) > 16 or not all(token == "all" or (token.isdecimal() and float(token)) for token in tokens):
        raise click.BadParameter("give up to 16 ranks, such as 5,20,80,all")
    return [math.inf if token == "all" else float(token) for token in tokens]


@click.group("pca")
def pca_group() -> None:
    """Compress and denoise images; analyze tables and directories."""


@pca_group.command("table")
@click.argument("file", type=PATH)
@_build_output_option("Write the text columns and the projections to this CSV file.")
@click.option(
    "-k",
    "--components",
    type=float,
    callback=_parse_components,
    help="Number of components, or a fraction of the variance such as 0.95.  [default: all]",
)
@click.option("--standardize", is_flag=True, help="Scale columns to unit variance, if their units differ.")
@click.option("--text", multiple=True, metavar="COLUMN", help="Pass this column through as text. Repeatable.")
@click.option("--encoding", default="utf-8-sig", help="Such as cp1252 or utf-16.  [default: UTF-8]")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the file is ambiguous.")
@click.option("--header/--no-header", default=None, help="Whether row 1 holds names, if that is ambiguous.")
@force_option
@json_option
def analyze_csv(
    file: Path,
    output: Path | None,
    components: float | None,
    standardize: bool,
    force: bool,
    as_json: bool,
    **read_options: Any,
) -> None:
    """Print the PCA of a CSV file's numeric columns.

    Example: eigenlens pca table flowers.csv -k 2 -o projections.csv
    """
    from ..tools.table import analyze_table, read_table

    if output:
        check_output_path(output, overwrite=force, inputs=[file])
    analysis = analyze_table(read_table(file, **read_options), components, standardize=standardize)
    for note in analysis.table.notes:
        print_diagnostic(note)
    if output:
        analysis.write_projections(output)
    if as_json:
        projections = None if output else analysis.projections.tolist()
        print_json({**analysis.to_dict(), "projections": projections, "output": output and str(output.absolute())})
    else:
        _print_analysis(analysis, standardize, output)


@pca_group.command("compress")
@click.argument("image", type=PATH)
@_build_output_option("The file to write.  [default: NAME.npz, in the current directory]")
@click.option("-k", "--rank", type=click.IntRange(1), help="Number of components per channel.")
@click.option(
    "--variance",
    type=click.FloatRange(0, 1, min_open=True),
    help="Fraction of the variance to keep, instead of --rank.  [default: 0.99]",
)
@click.option("--sheet", type=PATH, metavar="FILE", help="Draw the image at several ranks, side by side.")
@click.option("--ranks", default="5,20,80,all", callback=_parse_ranks, show_default=True, help="The sheet's ranks.")
@force_option
@json_option
def compress_image(
    image: Path,
    output: Path | None,
    rank: int | None,
    variance: float | None,
    sheet: Path | None,
    ranks: list[float],
    force: bool,
    as_json: bool,
) -> None:
    """Store an image's leading components in a small .npz file.

    Example: eigenlens pca compress heron.png --rank 40

    With --sheet alone, only the sheet is written.
    """
    from ..media.samples import load_samples, save_image
    from ..search import compression

    if rank and variance:
        raise click.UsageError("give --rank or --variance, not both")
    if output or rank or variance or not sheet:
        output = output or Path(f"{image.stem}.npz")
        check_output_path(output, overwrite=force, inputs=[image])
    if sheet:
        _check_image_output(sheet, force, [image])
        if output and sheet.resolve() == output.resolve():
            raise click.UsageError("give --sheet and --output different names")
    pixels = load_samples(image)
    if output:
        result = compression.compress(pixels, rank, variance=variance)
        result.save(output, overwrite=force)
        _report_compression(result, output, as_json)
    if sheet:
        valid_ranks = sorted({int(min(sheet_rank, *pixels.shape[:2])) for sheet_rank in ranks})
        versions = [compression.compress(pixels, sheet_rank) for sheet_rank in valid_ranks]
        save_image(compression.draw_rank_sheet(versions), sheet)
        for version in versions:
            _report_compression(version, sheet, as_json)


@pca_group.command("restore")
@click.argument("file", type=PATH)
@_build_output_option("The image to write.  [default: NAME-restored.png, in the current directory]")
@force_option
@json_option
def restore_image(file: Path, output: Path | None, force: bool, as_json: bool) -> None:
    """Decompress an .npz file to an image."""
    from ..media.samples import save_image
    from ..search.compression import Compressed

    output = output or Path(f"{file.stem}-restored.png")
    _check_image_output(output, force, [file])
    compressed = Compressed.load(file)
    save_image(compressed.restore(), output)
    _report_compression(compressed, output, as_json)


@pca_group.command("denoise")
@click.argument("image", type=PATH)
@_build_output_option("The image to write.  [default: NAME-denoised.png, in the current directory]")
@click.option("--sigma", type=click.FloatRange(0), help="The noise's standard deviation.  [default: estimated]")
@force_option
@json_option
def denoise_image(image: Path, output: Path | None, sigma: float | None, force: bool, as_json: bool) -> None:
    """Remove an image's noise by the PCA of its patches."""
    from ..media.samples import load_samples, save_image
    from ..tools import denoising

    output = output or Path(f"{image.stem}-denoised.png")
    _check_image_output(output, force, [image])
    pixels = load_samples(image)
    save_image(denoising.denoise(pixels, sigma), output)
    noise_level = denoising.estimate_noise(pixels) if sigma is None else sigma
    print_result(
        as_json,
        {"output": str(output.absolute()), "sigma": noise_level},
        f"{output}: removed noise of standard deviation {noise_level:.3g}",
    )


@pca_group.command("eigenimages")
@click.argument("directory", type=PATH)
@_build_output_option("The sheet to write.  [default: eigenimages.png, in the current directory]")
@click.option("-k", "--components", type=click.IntRange(1), default=17, show_default=True, help="Number of components.")
@click.option("--size", type=click.IntRange(1), default=128, show_default=True, help="Length of the longer side.")
@click.option("--grey", "grayscale", is_flag=True, help="Discard color.")
@force_option
@json_option
def draw_eigenimages(
    directory: Path, output: Path | None, components: int, size: int, grayscale: bool, force: bool, as_json: bool
) -> None:
    """Draw the mean and leading components of a directory's images."""
    from ..media.samples import save_image
    from ..sources.local.crawler import iter_image_paths
    from ..tools.eigenimages import fit_eigenimages

    output = output or Path("eigenimages.png")
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    paths = [Path(path) for path in iter_image_paths(directory)]
    _check_image_output(output, force, paths)
    result = fit_eigenimages(paths, count=components, size=size, grayscale=grayscale)
    save_image(result.draw_sheet(), output)
    skipped = [{"path": str(paths[index]), "reason": reason} for index, reason in result.skipped.items()]
    print_skipped(skipped)
    image_count, variance_ratios = result.basis.sample_count, result.basis.variance_ratios.tolist()
    print_result(
        as_json,
        {
            "output": str(output.absolute()),
            "images": image_count,
            "variance_shares": variance_ratios,
            "skipped": skipped,
        },
        f"{output}: {len(variance_ratios)} components hold {sum(variance_ratios):.1%} "
        f"of the variance of {image_count:,} images",
    )


def _check_image_output(output: Path, force: bool, inputs: Iterable[Path]) -> None:
    from ..media.samples import check_image_suffix

    check_output_path(output, overwrite=force, inputs=inputs, is_image=True)
    check_image_suffix(output)


def _report_compression(result: "Compressed", output: Path, as_json: bool) -> None:
    print_result(
        as_json,
        {"output": str(output.absolute()), **result.to_dict()},
        f"{output}: {', '.join(result.format_report())}",
    )


def _print_analysis(analysis: "TableAnalysis", standardized: bool, output: Path | None) -> None:
    table, basis, components = analysis.table, analysis.basis, analysis.component_names
    print_line(f"{len(table.values):,} rows, {len(table.columns):,} columns of numbers")
    if table.text_columns:
        print_line(f"Text columns: {', '.join(name for name, _ in table.text_columns)}")
    _print_matrix("Means", [""], table.columns, [analysis.means])
    if (covariance := analysis.compute_covariance()) is not None:
        _print_matrix("Correlation" if standardized else "Covariance", table.columns, table.columns, covariance)
    spectrum = list(zip(basis.variances, basis.variance_ratios, basis.variance_ratios.cumsum(), strict=True))
    _print_matrix("Eigenvalues", components, ["eigenvalue", "share", "cumulative"], spectrum)
    _print_matrix("Eigenvectors", components, table.columns, basis.axes)
    if output:
        print_line()
        print_line(f"Projections written to {output}")
    else:
        labels = (
            table.text_columns[0][1] if table.text_columns else [str(index + 1) for index in range(len(table.values))]
        )
        _print_matrix("Projections (-o FILE writes them)", labels, components, analysis.projections)


def _print_matrix(title: str, row_labels: Sequence[str], column_labels: Sequence[str], values: Any) -> None:
    lines = [["", *map(escape_unprintable, column_labels[:_MAX_PRINTED_SIZE])]]
    for name, numbers in zip(row_labels[:_MAX_PRINTED_SIZE], values, strict=False):
        lines.append([escape_unprintable(name), *(f"{number + 0.0:.6g}" for number in numbers[:_MAX_PRINTED_SIZE])])
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    print_line()
    print_line(title)
    for name, *cells in lines:
        print_line("  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    if max(len(row_labels), len(column_labels)) > _MAX_PRINTED_SIZE:
        print_line(f"  ... of {len(row_labels):,} x {len(column_labels):,}; --json prints all")
