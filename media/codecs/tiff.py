"""The image file directories (IFDs) of TIFF files and EXIF blocks."""

import struct
from collections import deque
from typing import NamedTuple

BYTE, ASCII, UNDEFINED = 1, 2, 7  # field types
_FORMATS = {
    1: "B",
    2: "B",
    3: "H",
    4: "I",
    5: "2I",
    6: "b",
    7: "B",
    8: "h",
    9: "i",
    10: "2i",
    11: "f",
    12: "d",
    13: "I",
}
_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_SUBDIRECTORY_NAMES = {34665: "Exif", 34853: "GPS", 40965: "Interop"}
_BYTE_COUNT_TAGS = {273: 279, 324: 325}  # by the tag of the offsets: strips, tiles
_ENTRY_SIZE = 12


class IfdEntry(NamedTuple):
    """One tag of an IFD.

    Attributes:
        page: The index of its IFD in the main chain, or of the one that points to its IFD.
        directory: "Image", "Exif", "GPS" or "Interop".
        tag: The tag number.
        field_type: The TIFF type number.
        byte_order: "<" or ">".
        value: The stored bytes.
    """

    page: int
    directory: str
    tag: int
    field_type: int
    byte_order: str
    value: bytes

    def unpack_numbers(self) -> list[float]:
        """Return `value` as numbers. A rational with a denominator of 0, which stands for unknown, is NaN."""
        items = struct.iter_unpack(self.byte_order + _FORMATS[self.field_type], self.value)
        return [item[0] if len(item) == 1 else item[0] / item[1] if item[1] else float("nan") for item in items]


class TiffStructure(NamedTuple):
    """The `entries` of all IFDs, without pointers to IFDs, and the `unreferenced` byte ranges that none points to."""

    entries: list[IfdEntry]
    unreferenced: list[bytes]


def parse_tiff(data: bytes) -> TiffStructure:
    """Read every IFD of a TIFF file or an EXIF block, in time and memory linear in its size.

    Args:
        data: Bytes that start with a TIFF header.

    Returns:
        Its entries and unreferenced bytes.

    Raises:
        ValueError: It is damaged, or is BigTIFF.
    """
    if (byte_order := _BYTE_ORDERS.get(data[:4])) is None:
        raise ValueError("no classic TIFF header")
    entries, ranges, remaining_bytes = list[IfdEntry](), [(0, 8)], 4 * len(data)

    def read_range(start: int, size: int) -> bytes:
        nonlocal remaining_bytes
        remaining_bytes -= size
        if start + size > len(data) or remaining_bytes < 0:
            raise ValueError("an IFD points past the end of the data, or into a loop")
        ranges.append((start, start + size))
        return data[start : start + size]

    def unpack_offset(raw: bytes) -> int:
        return int.from_bytes(raw, "little" if byte_order == "<" else "big")

    pending = deque([(0, "Image", unpack_offset(data[4:8]))])
    while pending:
        page, directory, offset = pending.popleft()
        if not offset:
            continue
        table = read_range(offset + 2, _ENTRY_SIZE * unpack_offset(read_range(offset, 2)))
        table_end, by_tag = offset + 2 + len(table), dict[int, IfdEntry]()
        ranges.append((table_end, table_end + 4))
        if directory == "Image":
            pending.append((page + 1, directory, unpack_offset(data[table_end : table_end + 4])))
        for tag, field_type, count, inline in struct.iter_unpack(f"{byte_order}HHI4s", table):
            if field_type not in _FORMATS:
                raise ValueError(f"tag {tag} has the unknown type {field_type}")
            size = count * struct.calcsize(byte_order + _FORMATS[field_type])
            value = inline[:size] if size <= 4 else read_range(unpack_offset(inline), size)
            if tag in _SUBDIRECTORY_NAMES:
                pending.append((page, _SUBDIRECTORY_NAMES[tag], unpack_offset(inline)))
            else:
                by_tag[tag] = IfdEntry(page, directory, tag, field_type, byte_order, value)
                entries.append(by_tag[tag])
        for offsets_tag, counts_tag in _BYTE_COUNT_TAGS.items():
            if offsets_tag in by_tag and counts_tag in by_tag:
                pairs = zip(by_tag[offsets_tag].unpack_numbers(), by_tag[counts_tag].unpack_numbers(), strict=True)
                ranges += [(int(start), int(start + size)) for start, size in pairs]
    return TiffStructure(entries, list_gaps(data, ranges))


def split_maker_note(note: IfdEntry) -> list[bytes]:
    """Split a maker note into parts that stay equal when a program moves it, whether or not it adjusts the offsets.

    Args:
        note: The MakerNote tag.

    Returns:
        Each tag's number and value, if the note is an IFD whose tags account for most of it; else the whole note.
    """
    data = note.value[_ENTRY_SIZE:] if note.value.startswith(b"SONY ") else note.value
    try:
        table_end = 2 + _ENTRY_SIZE * struct.unpack_from(f"{note.byte_order}H", data)[0]
        fields = [
            (tag, count * struct.calcsize(note.byte_order + _FORMATS[field_type]), inline)
            for tag, field_type, count, inline in struct.iter_unpack(f"{note.byte_order}HHI4s", data[2:table_end])
        ]
    except (KeyError, struct.error):
        return [note.value]
    offsets = {inline: struct.unpack(f"{note.byte_order}I", inline)[0] for _, size, inline in fields if size > 4}
    if not len(data) / 2 < table_end + sum(size for _, size, _ in fields if size > 4) <= len(data):
        return [note.value]
    shift = table_end + 4 - min(offsets.values(), default=0)  # The first value follows the next-IFD pointer.
    return [
        tag.to_bytes(2) + (inline[:size] if size <= 4 else data[(start := offsets[inline] + shift) : start + size])
        for tag, size, inline in fields
    ]


def list_gaps(data: bytes, ranges: list[tuple[int, int]]) -> list[bytes]:
    """Return the runs of `data` outside all (start, end) `ranges`, except those that hold only zeros."""
    gaps, position = [], 0
    for start, end in sorted([*ranges, (len(data), len(data))]):
        if (gap := data[position:start]).strip(b"\0"):
            gaps.append(gap)
        position = max(position, end)
    return gaps
