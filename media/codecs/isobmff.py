"""The boxes of the ISO base media file format (HEIF, AVIF and JPEG XL), and the items of HEIF and AVIF."""

import io
from collections.abc import Iterator

from .tiff import list_gaps

_FULL_BOX_HEADER_SIZE = 4  # a version and flags


def split_isobmff(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Split a file into parts that do not depend on where in the file they are stored.

    Args:
        data: A HEIF or AVIF file.

    Yields:
        A kind and its bytes: "item TYPE" for each item's data, "property TYPE" for each item property, "box TYPE" for
        every other box, and "unreferenced" for media data outside all items.

    Raises:
        ValueError: A box or an item's location is damaged or unsupported.
    """
    ranges, item_types, locations, inline_start = list[tuple[int, int]](), dict[int, str](), b"", 0
    for box_type, start, content_start, end in iter_boxes(data, 0, len(data)):
        ranges.append((start, content_start if box_type == "mdat" else end))
        if box_type not in ("mdat", "meta"):
            yield f"box {box_type}", data[content_start:end]
        children = iter_boxes(data, content_start + _FULL_BOX_HEADER_SIZE, end) if box_type == "meta" else ()
        for child_type, _, child_start, child_end in children:
            content = data[child_start:child_end]
            if child_type == "iloc":
                locations = content
            elif child_type == "iprp":
                yield from _split_properties(content)
            elif child_type == "iinf":
                for _, _, entry_start, entry_end in iter_boxes(content, 8 if content[0] else 6, len(content)):
                    entry = content[entry_start:entry_end]
                    id_end = 8 if entry[0] > 2 else 6
                    item_types[int.from_bytes(entry[4:id_end])] = entry[id_end + 2 : id_end + 6].decode("latin-1")
                    yield "box infe", entry
            else:
                inline_start = child_start if child_type == "idat" else inline_start
                yield f"box {child_type}", content
    remaining_bytes = 2 * len(data)
    for item_id, extents in _parse_locations(locations, inline_start):
        remaining_bytes -= sum(end - start for start, end in extents)
        if remaining_bytes < 0 or any(end > len(data) for _, end in extents):
            raise ValueError(f"item {item_id} extends past the end of the file")
        ranges += extents
        yield f"item {item_types.get(item_id)}", b"".join(data[start:end] for start, end in extents)
    yield from (("unreferenced", gap) for gap in list_gaps(data, ranges))


def iter_boxes(data: bytes, start: int, limit: int, *, strict: bool = True) -> Iterator[tuple[str, int, int, int]]:
    """Walk the sibling boxes in `data[start:limit]`.

    Args:
        data: A file, or the content of a box.
        start: The offset of the first box.
        limit: The offset at which the last box ends.
        strict: If false, an invalid box size is clamped to the valid range.

    Yields:
        Each box's type, and the offsets of its start, its content and its end.

    Raises:
        ValueError: A box has an invalid size, and `strict` is true.
    """
    while start + 8 <= limit:
        size, content_start = int.from_bytes(data[start : start + 4]) or limit - start, start + 8
        if size == 1:
            size, content_start = int.from_bytes(data[start + 8 : start + 16]), start + 16
        if not content_start <= (end := start + size) <= limit:
            if strict:
                raise ValueError(f"the box at offset {start} has the invalid size {size}")
            end = min(max(end, content_start), limit)
        yield data[start + 4 : start + 8].decode("latin-1"), start, content_start, end
        start = end


def unwrap_exif_item(content: bytes | memoryview) -> bytes:
    """Return the EXIF block in `content`, an `Exif` item or box, which starts with the offset of the block."""
    return bytes(content[4 + int.from_bytes(content[:4]) :])


def _split_properties(content: bytes) -> Iterator[tuple[str, bytes]]:
    for box_type, _, start, end in iter_boxes(content, 0, len(content)):
        if box_type == "ipco":
            for property_type, _, property_start, property_end in iter_boxes(content, start, end):
                yield f"property {property_type}", content[property_start:property_end]
        else:
            yield f"box {box_type}", content[start:end]


def _parse_locations(content: bytes, inline_start: int) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Yield each item's id and (start, end) file offsets from an `iloc` box. `idat` starts at `inline_start`."""
    stream = io.BytesIO(content)

    def read_integer(size: int) -> int:
        if len(raw := stream.read(size)) < size:
            raise ValueError("the iloc box is missing or truncated")
        return int.from_bytes(raw)

    version = read_integer(_FULL_BOX_HEADER_SIZE) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(read_integer(1), 16), divmod(read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    for _ in range(read_integer(id_size)):
        item_id, construction_method = read_integer(id_size), read_integer(2 if version else 0)
        if read_integer(2) or construction_method > 1 or not length_size:
            raise ValueError(f"item {item_id} is not stored as byte ranges of this file")
        base, extents = read_integer(base_size) + construction_method * inline_start, []
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            start = base + read_integer(offset_size)
            extents.append((start, start + read_integer(length_size)))
        yield item_id, extents
