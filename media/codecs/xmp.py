"""XMP packets, flattened into named values."""

import re
from collections.abc import Callable
from typing import NamedTuple
from xml.etree import ElementTree

# Tags in these namespaces are document structure, and no part of a name.
_RDF_NAMESPACE, _WRAPPER_NAMESPACE = "syntax-ns#", "adobe:ns:meta/"


class XmpValue(NamedTuple):
    """One non-blank value of an XMP property.

    Attributes:
        name: The local names from the top-level property down, such as "Regions/RegionList[1]/Name".
        namespace: The namespace of the top-level property.
        text: The value, with its whitespace collapsed.
    """

    name: str
    namespace: str
    text: str


def parse_xmp_packet(
    packet: bytes | str, is_selected: Callable[[str], object], unordered_names: re.Pattern[str]
) -> list[XmpValue]:
    """List the values of an XMP packet in document order, whether they are written as elements or as attributes.

    Args:
        packet: The XML, possibly padded.
        is_selected: Takes a tag as "{namespace}name". An attribute or subtree for which it is false is skipped.
        unordered_names: The properties whose items get no index in their names even in an `rdf:Seq`.

    Returns:
        The values. Empty for a blank packet.

    Raises:
        ElementTree.ParseError: `packet` is not XML.
        RecursionError: `packet` is nested too deeply.
    """
    values: list[XmpValue] = []

    def visit_element(element: ElementTree.Element, name: str, namespace: str) -> None:
        if element.text and (words := element.text.split()):
            values.append(XmpValue(name, namespace, " ".join(words)))
        for tag, text in element.attrib.items():
            if is_selected(tag) and (words := text.split()):
                values.append(XmpValue(*_extend_name(name, namespace, tag), " ".join(words)))
        is_ordered = "syntax-ns#}Seq" in element.tag and not unordered_names.fullmatch(name)
        for index, child in enumerate(element):
            if is_ordered and index:
                visit_element(child, f"{name}[{index}]", namespace)
            elif is_selected(child.tag):
                visit_element(child, *_extend_name(name, namespace, child.tag))

    if document := packet.strip(b"\0 \r\n") if isinstance(packet, bytes) else packet:
        visit_element(ElementTree.fromstring(document), "", "")
    return values


def _extend_name(name: str, namespace: str, tag: str) -> tuple[str, str]:
    if tag[:1] != "{" or _RDF_NAMESPACE in tag or _WRAPPER_NAMESPACE in tag:
        return name, namespace
    tag_namespace, _, local_name = tag.rpartition("}")
    return f"{name}/{local_name}" if name else local_name, namespace or tag_namespace
