"""The HTTP server. uvicorn streams request bodies to the app, so they are never written to disk."""

import asyncio
import socket
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlencode

import uvicorn
from a2wsgi import WSGIMiddleware
from flask import Flask

from ..errors import InputError

_MAX_THREADS = 1000  # created on demand; a slow upload, or one that waits for the budget, occupies one
_RECEIVE_TIMEOUT_SECONDS = 60  # a client whose request body stalls for this long is treated as disconnected


class Server:
    """An HTTP server, which listens as soon as it is constructed.

    Args:
        app: The WSGI app to serve.
        host: The address to listen on.
        port: The TCP port, or 0 for any free one.

    Raises:
        InputError: The address cannot be resolved or bound.
    """

    def __init__(self, app: Flask, host: str = "127.0.0.1", port: int = 0) -> None:
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._listener = socket.create_server(address, family=family, backlog=2048)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot listen on {host} port {port}: {error}") from error
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._host, self._port = self._listener.getsockname()[:2]

        def call_wsgi_app(environ: Any, start_response: Any) -> Any:
            return app(environ | {"wsgi.input_terminated": True}, start_response)  # lets Flask read a chunked body

        self._app = WSGIMiddleware(call_wsgi_app, workers=_MAX_THREADS)
        config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,  # `AccessGuard` needs the real peer address
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)

    def get_url(self, token: str | None = None) -> str:
        """Return the URL of the home page. With a `token`, opening it also signs in."""
        host = socket.gethostname() if ip_address(self._host).is_unspecified else self._host
        origin = f"http://[{host}]:{self._port}" if ":" in host else f"http://{host}:{self._port}"
        return f"{origin}/?{urlencode({'token': token})}" if token else f"{origin}/"

    def run(self) -> None:
        """Serve requests until Ctrl-C or `stop`."""
        self._server.run([self._listener])

    def stop(self) -> None:
        """Make `run` return. It can be called from any thread."""
        self._server.should_exit = True

    async def _handle_request(self, scope: Any, receive: Any, send: Any) -> None:
        async def receive_with_timeout() -> Any:
            try:
                async with asyncio.timeout(_RECEIVE_TIMEOUT_SECONDS):
                    return await receive()
            except TimeoutError:
                return {"type": "http.disconnect"}

        await self._app(scope, receive_with_timeout, send)
