"""Browser sessions: signed cookies that expire, and a revocation list that all server processes share."""

import hmac
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

SESSION_SECONDS = 30 * 24 * 3600
_COOKIE_PATTERN = re.compile(r"(?P<id>[0-9a-f]{32})\.(?P<expiry>[0-9]{1,12})\.[0-9a-f]{64}")


class SessionStore:
    """Issues, validates and revokes the cookies of one library's site.

    A cookie is `id.expiry.signature`, so signing in writes nothing and works on a full or read-only disk. A revocation
    is an empty file named by the id: in the library, or in the user's state directory if the library is not writable.

    Args:
        token: The site's token. Changing it invalidates every cookie.
        library_directory: Signed too, so that a site with the same token cannot accept a cookie that is revoked here.
    """

    def __init__(self, token: str, library_directory: Path) -> None:
        self._key = hmac.digest(token.encode(), os.fsencode(os.path.realpath(library_directory)), "sha256")
        self._revocation_directories = (
            library_directory / ".revoked-sessions",
            platformdirs.user_state_path("eigenlens", False) / "revoked-sessions",
        )

    def issue_cookie(self, current_cookie: str) -> str:
        """Return a cookie that lasts `SESSION_SECONDS`.

        A valid `current_cookie` passes on its session id, so that signing out revokes both.
        """
        session_id = self._get_session_id(current_cookie) or secrets.token_hex(16)
        return self._sign_cookie(session_id, int(time.time()) + SESSION_SECONDS)

    def is_valid(self, cookie: str) -> bool:
        """Return whether `cookie` was issued for this token and library, and is neither expired nor revoked."""
        return self._get_session_id(cookie) is not None

    def revoke_session(self, cookie: str) -> bool:
        """Invalidate the session of `cookie` in every process. Return False if no directory could be written."""
        if (session_id := self._get_session_id(cookie)) is None:
            return True
        for directory in self._revocation_directories:
            with suppress(OSError):
                directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                directory.mkdir(exist_ok=True)
                (directory / session_id).touch()
                os.utime(directory / session_id, (time.time(),) * 2)  # a file server's clock may differ from ours
                _delete_expired_revocations(directory)
                return True
        return False

    def _get_session_id(self, cookie: str) -> str | None:
        """Return None unless `cookie` is valid."""
        match = _COOKIE_PATTERN.fullmatch(cookie)
        if not match or not hmac.compare_digest(cookie, self._sign_cookie(match["id"], expiry := int(match["expiry"]))):
            return None
        is_revoked = any(os.path.exists(directory / match["id"]) for directory in self._revocation_directories)
        return None if is_revoked or time.time() >= expiry else match["id"]

    def _sign_cookie(self, session_id: str, expiry: int) -> str:
        payload = f"{session_id}.{expiry}"
        return f"{payload}.{hmac.digest(self._key, payload.encode(), 'sha256').hex()}"


def _delete_expired_revocations(directory: Path) -> None:
    """A revoked session is never renewed, so its cookies have all expired `SESSION_SECONDS` after the revocation."""
    for path in directory.iterdir():
        with suppress(OSError):  # another process is deleting it too
            if path.stat().st_mtime + SESSION_SECONDS < time.time():
                path.unlink()
