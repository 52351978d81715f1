"""Portable access to the fields of `os.stat_result`."""

import os
import stat

_MAX_SQLITE_INTEGER = (1 << 63) - 1
_RECALL_ON_OPEN, _RECALL_ON_DATA_ACCESS, _SF_DATALESS = 0x40000, 0x400000, 0x40000000


def get_size_and_times(status: os.stat_result) -> tuple[int, int, int]:
    """Return the size, mtime and ctime (ns) of `status`. Times are clamped to SQLite's integer range."""
    return (
        status.st_size,
        max(min(status.st_mtime_ns, _MAX_SQLITE_INTEGER), -_MAX_SQLITE_INTEGER),
        max(min(status.st_ctime_ns, _MAX_SQLITE_INTEGER), -_MAX_SQLITE_INTEGER),
    )


def get_inode(file: os.stat_result | os.DirEntry[bytes]) -> int:
    """Return the inode of `file` reduced to SQLite's integer range, or 0 if unknown. Different files can collide."""
    return (file.inode() if isinstance(file, os.DirEntry) else file.st_ino) % _MAX_SQLITE_INTEGER


def is_cloud_only(status: os.stat_result) -> bool:
    """Return whether reading the file with this `status` would download it, as with OneDrive and iCloud."""
    windows_mask = stat.FILE_ATTRIBUTE_OFFLINE | _RECALL_ON_OPEN | _RECALL_ON_DATA_ACCESS
    return bool(
        getattr(status, "st_file_attributes", 0) & windows_mask or getattr(status, "st_flags", 0) & _SF_DATALESS
    )


def is_marked_hidden(path: bytes) -> bool:
    """Return whether `path` has the hidden flag of Windows or macOS. False if it cannot be accessed."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    is_hidden_on_windows = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    return bool(is_hidden_on_windows or getattr(status, "st_flags", 0) & stat.UF_HIDDEN)
