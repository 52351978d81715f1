"""The `eigenlens` command: it parses arguments, calls the library and prints the results.

Modules here import the rest of the package inside their commands, so that `--help` imports nothing heavy.
"""

import codecs
import io
import sys
from typing import Any

import click

from ..errors import EigenlensError
from ..utils.image_limits import configure_pillow
from ..utils.text import escape_unprintable
from . import duplicates, evaluation, indexing, maintenance, pca, prediction, searching, serving, training


class _CommandGroup(click.Group):
    """Lists commands in declaration order, configures the output encoding, and reports errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
                stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
        # click's wildcard expansion would also expand the value of --exclude; see `expand_wildcards`.
        return super().main(*arguments, windows_expand_args=False, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click handles this by exiting silently
        except (EigenlensError, OSError) as error:
            raise click.ClickException(escape_unprintable(str(error))) from error


_COMMANDS = [
    indexing.index_sources,
    searching.search_library,
    serving.serve_site,
    searching.compare_images,
    duplicates.list_duplicates,
    duplicates.tidy_duplicates,
    maintenance.tag_images,
    maintenance.show_status,
    maintenance.check_library,
    maintenance.forget_path,
    maintenance.relocate_directory,
    maintenance.refit_library,
    maintenance.export_vectors,
    training.train_model,
    prediction.recognize_images,
    prediction.detect_objects,
    evaluation.evaluate_model,
    evaluation.audit_examples,
    pca.pca_group,
]


@click.group(cls=_CommandGroup, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="eigenlens")
def main() -> None:
    """Search your images by image or by text.

    Start with: eigenlens serve ~/Pictures
    """
    configure_pillow()
