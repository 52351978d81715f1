"""A model hub on loopback. Like the real one, it offers the Xet transport for weights, and honours `Range`."""

import hashlib
import os
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CHUNK_BYTES = 1 << 16


class MockHub(ThreadingHTTPServer):
    """Serves `files`, a dict of names and bytes, under any model name.

    `requests` lists the path and headers of each request, and `sent_bytes` counts the weights that were sent. While
    `truncate` is true, responses with weights have no body. After `gate_offset` bytes of them, it waits for `gate`.
    """

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.url = files, f"http://127.0.0.1:{self.server_port}"
        self.commit = hashlib.sha1(b"".join(files.values())).hexdigest()  # compiled graphs are cached by commit
        self.requests, self.sent_bytes, self.truncate = [], 0, False
        self.gate, self.gate_offset, self.connection = threading.Event(), None, None

    def build_environment(self, cache_directory):
        """Return this process's environment with the hub client's default settings, but for the endpoint and cache."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        no_proxy = dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1")
        return inherited | no_proxy | {"HF_ENDPOINT": self.url, "HF_HOME": str(cache_directory)}

    def drop_connection(self):
        """End the latest transfer of weights, as a server does with an idle client."""
        self.connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        hub.requests.append((self.path, dict(self.headers)))
        data, is_weights = hub.files.get(name, b""), name.endswith(".safetensors")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        digest = hashlib.sha256(data).hexdigest()
        headers = {"X-Repo-Commit": self.server.commit, "ETag": digest, "Content-Length": len(data) - start}
        if not data:
            headers["X-Error-Code"] = "EntryNotFound"
        elif start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        elif is_weights:
            headers |= {"X-Xet-Hash": digest, "X-Xet-Refresh-Route": f"{hub.url}/xet-read-token"}
        self.send_response(404 if not data else 206 if start else 200)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and not is_weights:
            self.wfile.write(data)
        elif self.command == "GET" and not hub.truncate:
            with suppress(OSError):  # the client has disconnected
                self._send_weights(data, start)

    do_HEAD = do_GET  # noqa: N815

    def _send_weights(self, data, start):
        hub = self.server
        hub.connection = self.connection
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK_BYTES)
        for offset in range(start, len(data), _CHUNK_BYTES):
            if hub.gate_offset is not None and offset >= hub.gate_offset:
                hub.gate.wait()
            hub.sent_bytes += self.wfile.write(data[offset : offset + _CHUNK_BYTES])

    def log_message(self, *arguments):
        pass


@contextmanager
def run_hub(files):
    with MockHub(files) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.gate.set()
            hub.shutdown()
