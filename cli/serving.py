"""`eigenlens serve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from .options import PATH, expand_wildcards, pass_library
from .output import print_diagnostic, print_json, print_line

if TYPE_CHECKING:
    from flask import Flask

    from ..library import Library
    from ..web.server import Server

DEFAULT_PORT = 8000


@click.command("serve")
@pass_library
@click.argument("directories", nargs=-1, type=PATH, callback=expand_wildcards, metavar="[DIRECTORY]...")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"0 takes any free port.  [default: {DEFAULT_PORT}, or any if that is taken]",
)
@click.option("--no-browser", is_flag=True, help="Do not open the site in a browser.")
@click.option("--token", envvar="EIGENLENS_TOKEN", show_envvar=True, help="In place of the library's own.")
@click.option("--no-token", is_flag=True, help="Let in every account on this machine, and no other machine.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Also answer to this host name.")
@click.option("--model", type=PATH, metavar="FILE", help="Add a Recognise page for a model made by `train`.")
def serve_site(
    library: "Library",
    directories: tuple[Path, ...],
    host: str,
    port: int | None,
    no_browser: bool,
    token: str | None,
    no_token: bool,
    allow_host: tuple[str, ...],
    model: Path | None,
    as_json: bool,
) -> None:
    """Open the search site. Each DIRECTORY is indexed in the background, and all roots of the library are watched.

    Example: eigenlens serve ~/Pictures
    """
    import signal
    import threading
    import webbrowser
    from contextlib import closing, suppress

    from ..web.app import create_app
    from ..web.guards import create_one_time_token, is_loopback, load_or_create_token
    from ..web.state import get_app_state
    from .indexing import print_index_report

    if no_token and (token or allow_host or not is_loopback(host)):
        raise click.UsageError(
            "--no-token cannot be combined with --token, EIGENLENS_TOKEN, --allow-host or a non-loopback --host"
        )
    roots = {Path(root.path) for root in library.status().roots}
    for directory in directories:
        if not directory.is_dir() and directory.resolve() not in roots:
            raise InputError(f"{directory} is not a directory")
    token = None if no_token else token or load_or_create_token(library.path)
    app = create_app(library, token=token, model=model, hosts=(host, *allow_host), processes=True)
    server = _create_server(app, host, port)
    url = server.get_url(token)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(get_app_state(app)) as state:
        if as_json:
            print_json({"url": url, "token": token})
        else:
            print_line(f"eigenlens is at {url}")
            print_diagnostic("Press Ctrl-C to stop.")
        if not is_loopback(host):
            print_diagnostic("Other devices can use this machine's IP address in that link.")
            print_diagnostic("Plain HTTP can be read on its way: outside a network you trust, put HTTPS in front.")
        if directories or not library.path.exists() or os.access(library.path, os.W_OK):
            state.indexer.start_watching(directories, lambda report: print_index_report(report, as_json))
        if not no_browser:
            threading.Thread(
                target=webbrowser.open, args=[server.get_url(token and create_one_time_token(app))], daemon=True
            ).start()
        server.run()


def _create_server(app: "Flask", host: str, port: int | None) -> "Server":
    from ..web.server import Server

    if port is not None:
        return Server(app, host, port)
    try:
        return Server(app, host, DEFAULT_PORT)
    except InputError:
        return Server(app, host, 0)
