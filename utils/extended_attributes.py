"""Extended attributes of files, in which file managers store tags, ratings and comments."""

import ctypes
import errno
import os
import re
import sys

# Written by the operating system or a file server about the directory entry; they say nothing about the image.
_BOOKKEEPING_NAME = re.compile(
    r"(security|system|trusted|btrfs)\..+|user\.(DOSATTRIB|SAMBA_PAI|(fuse)?overlay(fs)?\..+|mergerfs\..+)"
    r"|(user\.)?com\.dropbox\.(attrs|attributes)|com\.apple\.(quarantine|provenance|macl|lastuseddate#PS|decmpfs)"
)


def read_extended_attributes(path: str) -> dict[str, bytes]:
    """Read the extended attributes of a file, except access control and other bookkeeping of the system.

    Args:
        path: The file.

    Returns:
        Each value by its name. Empty on Windows, and on a file system without extended attributes.

    Raises:
        OSError: The file or one of its attributes cannot be read.
    """
    try:
        names = _list_names(path)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS):
            raise
        return {}
    return {name: _read_value(path, name) for name in names if not _BOOKKEEPING_NAME.fullmatch(name)}


if sys.platform == "linux":
    _list_names, _read_value = os.listxattr, os.getxattr
elif sys.platform == "darwin":  # Python's os module has these calls on Linux only.
    _LIBC = ctypes.CDLL(None, use_errno=True)

    def _call_libc(function_name: str, leading: tuple[bytes, ...], trailing: tuple[int, ...]) -> bytes:
        """Call `function_name(*leading, buffer, size, *trailing)` once for the size and once for the content."""
        function = getattr(_LIBC, function_name)
        function.restype = ctypes.c_ssize_t
        if (size := function(*leading, None, ctypes.c_size_t(0), *trailing)) >= 0:
            buffer = ctypes.create_string_buffer(size)
            if (size := function(*leading, buffer, ctypes.c_size_t(size), *trailing)) >= 0:
                return buffer.raw[:size]
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _list_names(path: str) -> list[str]:
        return os.fsdecode(_call_libc("listxattr", (os.fsencode(path),), (0,))).split("\0")[:-1]

    def _read_value(path: str, name: str) -> bytes:
        return _call_libc("getxattr", (os.fsencode(path), os.fsencode(name)), (0, 0))
else:

    def _list_names(path: str) -> list[str]:
        return []

    def _read_value(path: str, name: str) -> bytes:
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP), path)
