"""Recognition of image and video files by name, or by signature if the name has no suffix."""

import re
from pathlib import Path

# fmt: off
IMAGE_SUFFIXES = frozenset({
    "apng", "avif", "avifs", "bmp", "dib", "gif", "heic", "heics", "heif", "heifs", "hif", "ico", "j2k",
    "jfi", "jfif", "jif", "jp2", "jpe", "jpeg", "jpf", "jpg", "jpg_large", "jpx", "jxl", "mpo", "pbm", "pcx",
    "pgm", "pjpeg", "png", "png_large", "pnm", "ppm", "psd", "qoi", "tga", "tif", "tiff", "webp",
})
RAW_SUFFIXES = frozenset({
    "3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "iiq", "kdc", "mef", "mos", "mrw", "nef", "nrw",
    "orf", "pef", "raf", "rw2", "rwl", "sr2", "srf", "srw", "x3f",
})
VIDEO_SUFFIXES = frozenset({
    "3gp", "avi", "flv", "h264", "m2ts", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "ogv", "ts", "webm", "wmv",
})
# fmt: on

_COMMON_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(hei|mif1|avi)", re.S)


def get_suffix(name: str) -> str:
    """Return the lowercase suffix of the file `name` without its dot, or "" if it has none."""
    stem, _, suffix = name.rpartition(".")
    return suffix.lower() if stem else ""


def is_image_candidate(name: str) -> bool:
    """Return whether the file `name` has an image suffix, or no suffix, in which case `is_image_file` decides."""
    suffix = get_suffix(name)
    return not suffix or suffix in IMAGE_SUFFIXES or suffix in RAW_SUFFIXES


def is_image_file(path: str) -> bool:
    """Return whether `path`, which passed `is_image_candidate`, has a suffix or starts with an image signature."""
    file = Path(path)
    if get_suffix(file.name):
        return True
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            return _COMMON_SIGNATURE.match(stream.read(32)) is not None
    except OSError:
        return False
