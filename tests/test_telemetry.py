"""No process opens an outside connection or writes a device id. Each runs behind a proxy that forwards nothing."""

import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from libraries import wait_until
from mock_hub import run_hub
from synthetic_images import save_scenes

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "upgrades" / "0.2.0"
DETECTOR = FIXTURES / "detector.model"
# ONNX Runtime and the hub client send no telemetry if one of these variables is set, which would mask a failure.
OPT_OUT_VARIABLE_PREFIXES = (
    "ORT_",
    "HF_",
    "XDG_",
    "CI",
    "DISABLE_TELEMETRY",
    "DO_NOT_TRACK",
    "GITHUB_",
    "EIGENLENS_TOKEN",
)


@pytest.fixture
def sandbox(tmp_path):
    """An empty home directory, a mock hub with a tiny model, and a proxy that records every other request."""
    proxied_requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            proxied_requests.append(self.rfile.readline().decode())

    with zipfile.ZipFile(FIXTURES / "hub.zip") as archive:
        files = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}
    (home := tmp_path / "home").mkdir()
    save_scenes(tmp_path / "photos", range(3))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy, run_hub(files) as hub:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(OPT_OUT_VARIABLE_PREFIXES)
        }
        environment |= {"HOME": str(home), "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hub")}
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            value = "127.0.0.1" if name == "no_proxy" else f"http://127.0.0.1:{proxy.server_address[1]}"
            environment |= {name: value, name.upper(): value}
        options = {"env": environment, "cwd": tmp_path, "text": True}
        yield SimpleNamespace(home=home, hub=hub, proxied_requests=proxied_requests, options=options)
        proxy.shutdown()


def run_python(sandbox, *arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, **sandbox.options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def start_module(sandbox, *arguments, **options):
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **sandbox.options, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def assert_no_telemetry(sandbox):
    """ONNX Runtime writes its device id and event queue as it loads, and uploads seconds later, if still running."""
    assert sandbox.proxied_requests == []
    assert [path for path in sandbox.home.rglob("*") if "onnxruntime" in str(path.relative_to(sandbox.home))] == []
    for path, headers in sandbox.hub.requests:
        assert "/resolve/" in path
        user_agent = {name.lower(): value for name, value in headers.items()}["user-agent"]
        assert {part.partition("/")[0] for part in user_agent.split("; ")} <= {"unknown", "hf_hub", "python"}


def post_image(url, tmp_path):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(url, files={"image": (tmp_path / "photos/1.jpg").read_bytes()}, timeout=120)


def test_proxy_records_requests(sandbox):
    url = f"http://localhost:{sandbox.hub.server_port}/"  # only 127.0.0.1 bypasses the proxy
    program = f"import contextlib, urllib.request\nwith contextlib.suppress(OSError): urllib.request.urlopen({url!r})"
    run_python(sandbox, "-c", program)
    assert sandbox.proxied_requests == [f"GET {url} HTTP/1.1\r\n"]


@pytest.mark.slow
def test_commands_and_their_workers_send_no_telemetry(sandbox, tmp_path):
    run_python(sandbox, "-m", "eigenlens", "index", "photos", "--features", "neural", "--model", "example/tiny")
    assert "1.jpg" in run_python(sandbox, "-m", "eigenlens", "search", "photos/1.jpg")
    assert "1.jpg" in run_python(sandbox, "-m", "eigenlens", "detect", DETECTOR, "photos/1.jpg")
    arguments = "serve", "--no-browser", "--no-token", "--port", 0, "--json", "--model", DETECTOR
    with start_module(sandbox, "eigenlens", *arguments) as server:
        url = json.loads(server.stdout.readline())["url"]
        assert post_image(f"{url}api/search", tmp_path).ok and post_image(f"{url}api/detect", tmp_path).ok
    assert sandbox.hub.sent_bytes
    assert_no_telemetry(sandbox)


@pytest.mark.slow
@pytest.mark.parametrize("prelude", ["", "import huggingface_hub.file_download"])
def test_host_program_sends_no_telemetry(sandbox, prelude):
    program = "import eigenlens; eigenlens.Recognizer('neural', model='example/tiny').fit(['photos/1.jpg'], ['a'])"
    run_python(sandbox, "-c", f"{prelude}\n{program}")
    assert sandbox.hub.sent_bytes
    assert_no_telemetry(sandbox)


@pytest.mark.slow
def test_no_event_is_queued_when_the_host_imported_onnxruntime_first(sandbox):
    """The host's import of ONNX Runtime queues its startup events. Running eigenlens's models adds none."""
    count_events = (
        "import pathlib, sqlite3; [queue] = pathlib.Path.home().rglob('onnxruntime.db')\n"
        "print(sqlite3.connect(queue).execute('SELECT count(*) FROM events').fetchone()[0])"
    )
    run_python(sandbox, "-c", "import onnxruntime")
    if not any(sandbox.home.rglob("onnxruntime.db")):
        pytest.skip("this build of ONNX Runtime has no telemetry")
    events_per_import = int(run_python(sandbox, "-c", count_events))
    run_python(
        sandbox,
        "-c",
        f"import onnxruntime, eigenlens; eigenlens.Detector.load({str(DETECTOR)!r}).detect('photos/1.jpg')",
    )
    assert int(run_python(sandbox, "-c", count_events)) <= 2 * events_per_import


@pytest.mark.slow
def test_gunicorn_workers_send_no_telemetry(sandbox, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = "--bind", f"fd://{listener.fileno()}", f"eigenlens:create_app(model={str(DETECTOR)!r})"
        with start_module(sandbox, "gunicorn", *arguments, pass_fds=[listener.fileno()]):
            assert post_image(f"http://127.0.0.1:{listener.getsockname()[1]}/api/detect", tmp_path).ok
    assert_no_telemetry(sandbox)


@pytest.mark.slow
def test_dask_workers_send_no_telemetry(sandbox, tmp_path):
    pytest.importorskip("distributed", reason="needs the cluster extra")
    scheduler_file = tmp_path / "scheduler.json"
    loopback_options = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", scheduler_file
    with start_module(sandbox, "dask", "scheduler", "--port", 0, "--no-dashboard", *loopback_options):
        address = json.loads(wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text()))["address"]
        with start_module(
            sandbox, "dask", "worker", "--nthreads", 1, "--no-nanny", "--no-dashboard", *loopback_options
        ):
            arguments = "--features", "neural", "--model", "example/tiny", "--scheduler", address, "--json"
            assert json.loads(run_python(sandbox, "-m", "eigenlens", "index", "photos", *arguments))["added"] == 3
    assert_no_telemetry(sandbox)
