"""The images that HTML, CSS and Markdown files refer to.

No markup is parsed. Each image suffix in a document ends a possible reference, which may start after any delimiter
before it. That covers `src`, `srcset`, `url()`, links, front matter and template calls alike, and an error only
protects a file that needed no protection.
"""

import codecs
import html
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import PurePath
from urllib.parse import unquote

from ...media.formats import IMAGE_SUFFIXES, RAW_SUFFIXES

# fmt: off
DOCUMENT_SUFFIXES = frozenset({
    "adoc", "css", "htm", "html", "markdown", "md", "mdown", "mdx", "mkd", "qmd", "rmd", "rst", "shtml", "xhtml",
})
# fmt: on
_CHUNK_LENGTH = 1 << 20  # characters
_MAX_REFERENCE_LENGTH = 512  # characters, after decoding
_OVERLAP_LENGTH = 12 * _MAX_REFERENCE_LENGTH  # percent-encoding takes up to 12 characters for one
_MAX_START_COUNT = 32  # delimiters that one reference may contain
_CACHED_PATH_COUNT = 4096
_STATIC_DIRECTORY_NAMES = ("", "static", "public")  # site generators serve these at "/"
_DELIMITER = re.compile(r"""[\s"'`<>()\[\]{}=,;:|*]""")
_IMAGE_SUFFIX = re.compile(rf"\.(?:{'|'.join(sorted(IMAGE_SUFFIXES | RAW_SUFFIXES))})\b", re.I)
_MARKDOWN_ESCAPE = re.compile(r"\\([()\[\]_* '])")
_BASE_URL = re.compile(r"""<base\s[^<>]{0,200}?href\s{0,9}=\s{0,9}["']?([^"'<>]{1,512})""", re.I)
_ENTITY = re.compile(r"&#?\w{1,32};")
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")


def normalize_path(path: str) -> str:
    """Return `path` with forward slashes and without differences of case or Unicode composition."""
    return unicodedata.normalize("NFC", path).lower().replace("\\", "/")


class ReferenceFinder:
    """Finds references to a fixed set of images. Memory grows with that set, and not with the documents.

    Args:
        real_paths: The images, with symbolic links resolved.
    """

    def __init__(self, real_paths: Iterable[str]) -> None:
        self._paths = set(map(normalize_path, real_paths))
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            self._paths_by_name[path.rpartition("/")[2]].append(path)
        self._name_endings = {_DELIMITER.split(name)[-1] for name in self._paths_by_name}
        self._resolve_directory = lru_cache(_CACHED_PATH_COUNT)(_resolve_directory)
        self._match_ending = lru_cache(_CACHED_PATH_COUNT)(self._list_paths_ending_in)

    def may_match(self, name_endings: frozenset[str]) -> bool:
        """Return whether a document may refer to one of the images, given its `name_endings`."""
        return not self._name_endings.isdisjoint(name_endings)

    def find_referenced_paths(self, document_path: str) -> set[str]:
        """Read one document, in chunks, and return the images that it refers to.

        Args:
            document_path: An absolute path.

        Returns:
            A subset of `real_paths`, each passed through `normalize_path`.

        Raises:
            OSError: The document cannot be read.
        """
        directories = [os.path.dirname(document_path)]
        site_roots = [
            os.path.join(ancestor, name)
            for ancestor in PurePath(document_path).parents
            for name in _STATIC_DIRECTORY_NAMES
        ]
        paths = set[str]()
        for text in _read_chunks(document_path):
            if len(directories) == 1 and (base := _BASE_URL.search(text)):
                base_path = re.sub(r"^(\w+:)?//[^/]*", "", os.path.dirname(base[1]))
                directories += [os.path.join(root, base_path.lstrip("/")) for root in site_roots]
            for reference, is_wiki_link in set(self._list_references(text)):
                paths.update(self._resolve_reference(reference, is_wiki_link, directories, site_roots))
        return paths

    def _list_references(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield each substring of `text` that may be a path to one of the images, and whether `[[` precedes it."""
        for reversed_line in _list_reversed_lines(text):
            for count, delimiter in enumerate(_DELIMITER.finditer(reversed_line)):
                reference = reversed_line[: delimiter.start()][::-1]
                name = reference.rpartition("/")[2].lower()
                if count == _MAX_START_COUNT or (count == 0 and name not in self._name_endings):
                    break
                if name in self._paths_by_name:
                    yield reference, reversed_line.startswith("[[", delimiter.start())

    def _resolve_reference(
        self, reference: str, is_wiki_link: bool, directories: list[str], site_roots: list[str]
    ) -> Iterable[str]:
        """Return the images that `reference` may name. A wiki finds a file by the end of its path."""
        if reference.startswith("//"):  # a URL, which may be that of this site
            return self._match_below(site_roots, reference[2:].partition("/")[2])
        if reference.startswith("/"):
            if any(os.path.exists(root.rstrip("/") + reference) for root in site_roots):
                return self._match_below(site_roots, reference.lstrip("/"))
            return self._match_ending(reference.lower())  # The site's root is unknown.
        paths = self._match_below(directories, reference)
        return [*paths, *self._match_ending(f"/{reference.lower()}")] if is_wiki_link else paths

    def _match_below(self, directories: list[str], relative_path: str) -> list[str]:
        parent, _, name = relative_path.rpartition("/")
        real_parents = (real for directory in directories for real in self._resolve_directory(directory, parent))
        return [path for real_parent in real_parents if (path := f"{real_parent}/{name.lower()}") in self._paths]

    def _list_paths_ending_in(self, ending: str) -> list[str]:
        return [path for path in self._paths_by_name[ending.rpartition("/")[2]] if path.endswith(ending)]


def read_name_endings(document_path: str) -> frozenset[str]:
    """Return the image names in `document_path`, in lower case and from their last delimiter on. Raises `OSError`."""
    reversed_lines = (line for text in _read_chunks(document_path) for line in _list_reversed_lines(text))
    return frozenset(_DELIMITER.split(line, 1)[0][::-1].rpartition("/")[2].lower() for line in reversed_lines)


def _list_reversed_lines(text: str) -> Iterator[str]:
    """Yield for each image suffix in `text` the line that it ends, reversed and followed by a newline."""
    for variant in _decode_variants(text):
        for suffix in _IMAGE_SUFFIX.finditer(variant):
            reversed_text = variant[max(suffix.end() - _MAX_REFERENCE_LENGTH, 0) : suffix.end()][::-1]
            yield reversed_text.partition("\n")[0] + "\n"


def _resolve_directory(start: str, relative_path: str) -> set[str]:
    """Return the normalized real path of `relative_path` below `start`, as a browser and as the system resolve `..`."""
    path = os.path.join(start, relative_path)
    try:
        return {normalize_path(os.path.realpath(form)).rstrip("/") for form in {path, os.path.normpath(path)}}
    except ValueError:  # a character that no path can contain
        return set()


def _read_chunks(path: str) -> Iterator[str]:
    """Yield the text of a UTF-8 or UTF-16 file in overlapping chunks. Other bytes become lone surrogates."""
    with open(path, "rb") as file:
        is_utf_16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding, errors = ("utf-16", "replace") if is_utf_16 else ("utf-8-sig", "surrogateescape")
    with open(path, encoding=encoding, errors=errors) as document:
        text = ""
        while chunk := document.read(_CHUNK_LENGTH):
            yield (text := text[-_OVERLAP_LENGTH:] + chunk)


def _decode_variants(text: str) -> set[str]:
    """Return `text` as it is and with its escapes decoded, in NFC and with forward slashes."""
    decoded = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    decoded = _MARKDOWN_ESCAPE.sub(r"\1", unquote(decoded, errors="surrogateescape"))
    latin_1 = _UNDECODED_BYTE.sub(lambda byte: chr(ord(byte[0]) - 0xDC00), decoded)
    return {unicodedata.normalize("NFC", variant).replace("\\", "/") for variant in {text, decoded, latin_1}}
