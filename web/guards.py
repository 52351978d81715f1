"""Access control and security headers. They apply under any WSGI server."""

import hmac
import os
import re
import secrets
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from flask import Flask, Response, after_this_request, current_app, redirect, request, url_for
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, ServiceUnavailable, Unauthorized
from werkzeug.wrappers import Response as BaseResponse

from .sessions import SESSION_SECONDS, SessionStore

TOKEN_FILENAME = ".token"
_PROXY_HEADERS = frozenset({"forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip"})
_HTTPS_PATTERNS = {"X-Forwarded-Proto": "^https", "Forwarded": 'proto="?https', "Origin": "^https://"}
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
_MAX_SIGN_IN_BYTES = 4096
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    address = _parse_ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def load_or_create_token(library_directory: Path) -> str:
    """Return the token stored in `library_directory`, first creating it with mode 0600 if there is none.

    If the file cannot be written or read, or other users have access to it, return a new token that is not stored.
    """
    path, token = library_directory / TOKEN_FILENAME, secrets.token_urlsafe(24)
    with suppress(OSError, UnicodeError):
        if not path.exists():
            library_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(path, "x", opener=partial(os.open, mode=0o600)) as stream:
                stream.write(token)
        if os.name != "posix" or not path.stat().st_mode & 0o077:
            return path.read_text().strip() or token
    return token


def create_one_time_token(app: Flask) -> str:
    """Return a secret that `app` accepts once in place of its token.

    It is for the URL that opens the browser, because other users can read a browser's command line.
    """
    guard: AccessGuard = app.extensions["eigenlens.guard"]
    guard.one_time_tokens.add(secret := secrets.token_urlsafe(24))
    return secret


def is_owner() -> bool:
    """Return whether the request is authenticated and comes directly from this machine, and so may name a path."""
    guard: AccessGuard = current_app.extensions["eigenlens.guard"]
    return guard.has_token and _is_direct_request() and is_loopback(_get_hostname())


def get_next_url() -> str:
    """Return the URL to redirect to after signing in: the requested page if it is on this site, else the home page."""
    next_url = request.args.get("next", "") if request.endpoint == "sign_in" else ""
    if request.method == "GET" and request.endpoint:
        next_url = _get_url_without_token()
    is_local_url = re.fullmatch(rf"{re.escape(request.script_root)}/(?![/\\])[!-~]*", next_url)
    return next_url if is_local_url else url_for("search.show_home")


class AccessGuard:
    """Accepts only requests that carry the token or, if there is none, only direct requests from this machine.

    An unlisted host name is rejected in both cases, which prevents DNS rebinding.

    Args:
        token: The site's secret, if any.
        hosts: Host names to accept when there is a token, besides IP addresses and this machine's name.
        library_directory: Where revoked sessions are stored.
    """

    def __init__(self, token: str | None, hosts: Iterable[str], library_directory: Path) -> None:
        self._token, self.one_time_tokens = token, set[str]()
        self.has_token = bool(token)
        hostname = socket.gethostname().lower()
        self._allowed_hosts = {host.lower() for host in hosts} | {hostname, f"{hostname.partition('.')[0]}.local"}
        self._sessions = SessionStore(token or "", library_directory)

    def init_app(self, app: Flask) -> None:
        """Register the access check, the security headers and the sign-in routes on `app`."""
        app.extensions["eigenlens.guard"] = self
        app.before_request(self._authorize_request)
        app.after_request(_add_security_headers)
        if self._token:
            app.add_url_rule("/sign-in", "sign_in", self._sign_in, methods=["POST"])
            app.add_url_rule("/sign-out", "sign_out", self._sign_out, methods=["POST"])

    def _authorize_request(self) -> BaseResponse | None:
        if not self._token and not _is_direct_request():
            raise Forbidden("with no token set, this site answers only direct requests from its own machine")
        self._validate_host()
        _reject_cross_site_request()
        if not self._token or request.endpoint in ("static", "sign_in"):
            return None
        if (query_token := request.args.get("token")) in self.one_time_tokens or _matches_secret(
            query_token, self._token
        ):
            self.one_time_tokens.discard(query_token or "")
            if request.method != "GET" or request.blueprint == "api" or request.endpoint is None:
                return None
            return self._start_session(get_next_url())
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches_secret(bearer, self._token):
            return None
        if self._sessions.is_valid(_get_cookie()):
            return None
        raise _build_unauthorized_error("this site needs its token, which was printed when it started")

    def _validate_host(self) -> None:
        name = _get_hostname()
        if not (is_loopback(name) or (self._token and (_parse_ip_address(name) or name in self._allowed_hosts))):
            raise Forbidden("the Host header is not an allowed name; start the site with a token and --allow-host NAME")

    def _sign_in(self) -> BaseResponse:
        request.max_content_length = _MAX_SIGN_IN_BYTES
        if not _matches_secret(request.form.get("token", "").strip(), self._token or ""):
            raise _build_unauthorized_error("that is not this site's token")
        return self._start_session(get_next_url())

    def _start_session(self, next_url: str) -> BaseResponse:
        response, cookie = redirect(next_url, 303), self._sessions.issue_cookie(_get_cookie())
        response.set_cookie(_get_cookie_name(), cookie, max_age=SESSION_SECONDS, **_get_cookie_attributes())
        return response

    def _sign_out(self) -> BaseResponse:
        @after_this_request
        def delete_cookie(response: Response) -> Response:
            response.delete_cookie(_get_cookie_name(), **_get_cookie_attributes())
            return response

        if not self._sessions.revoke_session(_get_cookie()):
            raise ServiceUnavailable(
                "this browser is signed out, but the server could not store that, so a copy of its cookie stays "
                "valid; change the token to end every session"
            )
        return redirect(url_for("search.show_home"), 303)


def _get_cookie() -> str:
    return request.cookies.get(_get_cookie_name(), "")


def _get_cookie_attributes() -> dict[str, Any]:
    return {"path": request.script_root or "/", "secure": _is_https(), "httponly": True, "samesite": "Lax"}


def _is_https() -> bool:
    """Whether the browser uses HTTPS, to this server or to a proxy before it.

    The headers need no trusted proxy: a client that forges them only restricts its own cookie.
    """
    return request.is_secure or any(
        re.search(pattern, request.headers.get(name, "").partition(",")[0].lower())  # the hop nearest the browser
        for name, pattern in _HTTPS_PATTERNS.items()
    )


def _get_url_without_token() -> str:
    query_string = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "token"])
    return url_for(request.endpoint or "", **request.view_args or {}) + (query_string and f"?{query_string}")


def _is_direct_request() -> bool:
    names = (name.lower() for name, _ in request.headers)
    proxied = any(name in _PROXY_HEADERS or name.startswith("x-forwarded") for name in names)
    return not proxied and is_loopback(request.remote_addr or "")


def _reject_cross_site_request() -> None:
    """Raise `Forbidden` for a cross-site request, unless it is a navigation with a safe method."""
    fetch_site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if fetch_site is not None:
        is_cross_site = fetch_site not in ("same-origin", "none")
    else:
        is_cross_site = origin is not None and origin.partition("://")[2].lower() != request.host.lower()
    is_navigation = request.method in _SAFE_METHODS and request.headers.get("Sec-Fetch-Mode") == "navigate"
    if is_cross_site and not is_navigation:
        raise Forbidden("requests from other sites are refused")


def _add_security_headers(response: Response) -> Response:
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    if not (_is_https() or is_loopback(_get_hostname())):
        del response.headers["Cross-Origin-Opener-Policy"]  # browsers reject it over plain HTTP
    return response


def _get_hostname() -> str:
    try:
        return urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        return ""


def _get_cookie_name() -> str:
    """Include the port, because browsers share cookies between ports, and each site has its own token."""
    port = request.host.rpartition(":")[2]
    return f"eigenlens-{port}" if port.isdecimal() else "eigenlens"


def _parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _matches_secret(candidate: str | None, secret: str) -> bool:
    return candidate is not None and hmac.compare_digest(_encode_text(candidate), _encode_text(secret))


def _build_unauthorized_error(reason: str) -> Unauthorized:
    return Unauthorized(reason, www_authenticate=WWWAuthenticate("Bearer"))
