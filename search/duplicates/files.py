"""The files of stored images as they are on disk now: whether they may be listed, and which of equals to keep."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from ...utils.file_status import is_cloud_only

FILE_CHANGED_REASON = "it has changed or gone since it was indexed"
_MANAGED_DIRECTORY_NAME = re.compile(
    r".+\.(photoslibrary|photolibrary|aplibrary|migrated\w*library|lrdata|lrlibrary|cocatalog|fcpbundle|imovielibrary"
    r"|app|bundle|framework|xcassets|rtfd|pages|numbers|key|scriv|textbundle)|(iphoto|photo booth) library"
    r"|\$recycle\.bin|recycle[rd]|[#@]recycle|\.?trash(es|-\d+)?",
    re.I,
)
_COPY_NAME = re.compile(r"copy( \(\d+\))? of .*|.*(\(\d+\)|[-_ ](copy|kopie|copie|copia|edited)( ?\d+)?| \d)", re.I)


@dataclass(frozen=True)
class DiskFile:
    """One file of a stored image, as it is on disk now.

    Attributes:
        path: Its absolute path.
        reclaimable_bytes: Its size, or 0 if another hard link would keep its data.
        mtime_ns: Its modification time.
        device: Its `st_dev`.
        dependent: A clause that names a file that needs it to stay at `path`, if there is one.
        extended_attributes: As `read_extended_attributes` returns them.
        is_preferred: Whether it is in a directory that the user prefers.
        is_chosen: Whether the user named it as a file to keep.
    """

    path: str
    reclaimable_bytes: int
    mtime_ns: int
    device: int
    dependent: str | None
    extended_attributes: Mapping[str, bytes]
    is_preferred: bool
    is_chosen: bool

    @property
    def sort_key(self) -> tuple[bool, bool, bool, int, bool, int, str]:
        """The sort key among files of equal content. The lowest is kept."""
        is_named_as_copy = bool(_COPY_NAME.fullmatch(PurePath(self.path).stem))
        priorities = not self.is_chosen, not self.is_preferred, not self.dependent, -len(self.extended_attributes)
        return *priorities, is_named_as_copy, self.mtime_ns, self.path


def is_managed(path: str) -> bool:
    """Return whether the file `path` is inside another program's package or a recycle bin, by its real path too."""
    directory = os.path.dirname(path)
    parts = {*PurePath(directory).parts, *PurePath(os.path.realpath(directory)).parts}
    return any(map(_MANAGED_DIRECTORY_NAME.fullmatch, parts))


def get_regular_file_status(path: str) -> os.stat_result | None:
    """Return `lstat(path)`, or None for a link or cloud-only file, which frees nothing. Raises `OSError`."""
    status = os.lstat(path)
    return status if stat.S_ISREG(status.st_mode) and not is_cloud_only(status) else None
