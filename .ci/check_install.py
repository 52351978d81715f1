"""Check the wheel's contents, that every module in it imports without extras, and that `eigenlens serve` works.

The server is started from the wheel, from a git URL, and by the README's `make serve` in a fresh clone.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path, PurePosixPath
from urllib.parse import urljoin

import requests
import skimage.data
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
UNPACKAGED_DIRECTORIES = (".ci/", "benchmarks/", "docs/", "tests/")
PACKAGED_SUFFIXES = (".py", ".typed")


def run_command(*command, **options):
    """Return the standard output of `command`. Raise CalledProcessError if it fails."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def check_wheel_contents(wheel):
    """Exit with an error unless `wheel` contains exactly the package files that git tracks."""
    names = (
        name for name in run_command("git", "ls-files", cwd=ROOT).split() if not name.startswith(UNPACKAGED_DIRECTORIES)
    )
    tracked = {f"eigenlens/{name}" for name in names if "/" in name or name.endswith(PACKAGED_SUFFIXES)}
    packaged = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    if packaged != tracked:
        sys.exit(f"the wheel is missing {sorted(tracked - packaged)} and has unexpected {sorted(packaged - tracked)}")


def check_imports(python, wheel, work_directory):
    """Import every module of `wheel` with the interpreter `python`, whose environment has no extras."""
    paths = [PurePosixPath(name) for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")]
    modules = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    modules.remove("eigenlens.migrations.env")  # a script that runs only inside Alembic
    subprocess.run([python, "-I", ROOT / ".ci" / "import_modules.py", *modules], check=True, cwd=work_directory)


def check_server(name, command, image_path, **options):
    """Start the server with `command`, and exit with an error unless a search for `image_path` matches it."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True, **options) as server:
        try:
            url = next(line.split()[-1] for line in server.stdout if line.startswith("eigenlens is at"))
            (session := requests.Session()).get(url, timeout=60).raise_for_status()
            upload = {"image": image_path.read_bytes()}
            for _ in range(120):
                matches = session.post(urljoin(url, "api/search"), files=upload, timeout=60).json()["matches"]
                if [match["verdict"] for match in matches] == ["same"]:
                    print(f"{name}: the search matches {image_path.name}")
                    return
                time.sleep(0.5)
            sys.exit(f"{name}: no search matched {image_path.name} in 120 attempts")
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def check_readme(work_directory, image_path):
    """Run the README's `make serve` command in a fresh clone, with `work_directory` as the home directory."""
    run_command("git", "clone", "--quiet", ROOT, work_directory / "clone")
    command = re.search(r"^make serve.*", (work_directory / "clone" / "README.md").read_text(), re.M)[0]
    # pip keeps the real home's settings and cache, and `true` replaces the browser.
    pip_defaults = {"XDG_CONFIG_HOME": Path.home() / ".config", "XDG_CACHE_HOME": Path.home() / ".cache"}
    overrides = {
        "HOME": work_directory,
        "XDG_DATA_HOME": work_directory / "data",
        "EIGENLENS_LIBRARY": "",
        "BROWSER": "true",
    }
    environment = (
        pip_defaults
        | dict(os.environ)
        | overrides
        | {"PATH": f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}"}
    )
    check_server(command, command, image_path, shell=True, cwd=work_directory / "clone", env=environment)


def main():
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        (work_directory / "Pictures").mkdir()
        Image.fromarray(skimage.data.chelsea()).save(image_path := work_directory / "Pictures" / "cat.jpg")
        run_command(sys.executable, "-m", "build", "--outdir", work_directory, ROOT, stderr=subprocess.DEVNULL)
        (wheel,) = work_directory.glob("*.whl")
        check_wheel_contents(wheel)
        run_command(sys.executable, "-m", "venv", work_directory / "env")
        bin_directory = work_directory / "env" / "bin"
        for name, source in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
            run_command(bin_directory / "pip", "install", "--quiet", source, cwd=work_directory)
            if source == wheel:
                check_imports(bin_directory / "python", wheel, work_directory)
            serve = [bin_directory / "eigenlens", "serve", "Pictures", "--library", name, "--port", "0", "--no-browser"]
            check_server(f"installed from {name}", serve, image_path, cwd=work_directory)
            run_command(bin_directory / "pip", "uninstall", "--yes", "eigenlens", cwd=work_directory)
        check_readme(work_directory, image_path)


if __name__ == "__main__":
    main()
