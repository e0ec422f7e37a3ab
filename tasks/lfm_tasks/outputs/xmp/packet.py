"""Read and edit the properties of an XMP document, and keep the rest of its XML as it is."""

import copy
import re
from collections.abc import Callable, Iterable
from typing import Any

from lxml import etree

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "pdf": "http://ns.adobe.com/pdf/1.3/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "lfm": "urn:llm-lfm:xmp:1/",
}
RDF, XML = "{" + NAMESPACES["rdf"] + "}", "{http://www.w3.org/XML/1998/namespace}"
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()
_LISTS = (f"{RDF}Bag", f"{RDF}Seq", f"{RDF}Alt")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class InvalidXmp(ValueError):
    pass


def qualified(name: str) -> str:
    """Turn `dc:subject` into `{namespace}subject`, which is how lxml and `Packet` name a property."""
    prefix, local = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


def xml_text(text: str) -> str:
    return _NOT_XML.sub("", text).strip()


class Packet:
    """A property is an attribute or an element of any `rdf:Description`, and holds one value or a list."""

    def __init__(self, data: bytes = b"", *, recover: bool = False) -> None:
        """`recover` reads what it can of broken XML, so it is only for documents that are not written back."""
        parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True, recover=recover)
        self._is_new = not data.strip()
        try:
            self._root = etree.fromstring(_EMPTY if self._is_new else data, parser)
        except etree.XMLSyntaxError as error:
            raise InvalidXmp(error) from None
        if self._root is None or (rdf := next(self._root.iter(f"{RDF}RDF"), None)) is None:
            raise InvalidXmp("it has no rdf:RDF element")
        self._rdf = rdf

    def to_bytes(self) -> bytes:
        if self._is_new:
            etree.indent(self._root)
        return bytes(etree.tostring(self._root.getroottree(), encoding="utf-8")) + b"\n"

    def names(self) -> list[str]:
        names = (name for record in self._records() for name in (*record.attrib, *(e.tag for e in record.findall("*"))))
        return [name for name in dict.fromkeys(names) if name.startswith("{") and not name.startswith((RDF, XML))]

    def texts(self, name: str) -> list[str]:
        """Return a property's values that are not blank. For a structure, these are the values of all its fields."""
        found = [record.get(name) for record in self._records()]
        for element in self._elements(name):
            for part in element.iter("*"):
                found += [part.text, *(value for key, value in part.items() if not key.startswith((RDF, XML)))]
        return [text.strip() for text in found if text and text.strip()]

    def append(self, name: str, kind: str, texts: Iterable[str]) -> None:
        """Add items to a list. `kind` is Bag, Seq or Alt for a new list, or "" for a single value."""
        for text in texts:
            if kind:
                self._add_item(self._list(name, kind), text)
            else:
                self._element(name).text = text

    def discard(self, name: str, is_dropped: Callable[[str], bool] = lambda text: True) -> None:
        """Remove some values of a property, and the property itself if that leaves it blank."""
        for element in self._elements(name):
            for item in element.findall(f"*/{RDF}li"):
                if is_dropped((item.text or "").strip()):
                    item.getparent().remove(item)
        if all(map(is_dropped, self.texts(name))):
            for record in self._records():
                record.attrib.pop(name, None)
            for element in self._elements(name):
                element.getparent().remove(element)

    def copy_from(self, other: "Packet", name: str) -> None:
        self.discard(name)
        if elements := other._elements(name):
            self._record().append(copy.deepcopy(elements[0]))
        else:
            self._element(name, other._rdf.find(f"*[@{name}]").nsmap).text = "".join(other.texts(name)[:1])

    def _records(self) -> list[Any]:
        return list(self._rdf.iterchildren(f"{RDF}Description"))

    def _record(self) -> Any:
        return (self._records() or [etree.SubElement(self._rdf, f"{RDF}Description", {f"{RDF}about": ""})])[0]

    def _elements(self, name: str) -> list[Any]:
        return [element for record in self._records() for element in record.iterchildren(name)]

    def _element(self, name: str, prefixes: dict[str, str] = NAMESPACES) -> Any:
        """Find or make a property's element. An attribute is turned into one."""
        if elements := self._elements(name):
            return elements[0]
        record = next((record for record in self._records() if name in record.attrib), self._record())
        nsmap = {prefix: uri for prefix, uri in prefixes.items() if uri == etree.QName(name).namespace}
        element = etree.SubElement(record, name, nsmap=nsmap)
        element.text = record.attrib.pop(name, None)
        return element

    def _list(self, name: str, kind: str) -> Any:
        """Find or make a property's list. Some programs write a single value, which becomes its first item."""
        element = self._element(name)
        if (items := next(element.iterchildren(*_LISTS), None)) is None:
            if element.findall("*"):
                raise InvalidXmp(f"{etree.QName(name).localname} is not a list")
            items = etree.SubElement(element, f"{RDF}{kind}")
            if (element.text or "").strip():
                self._add_item(items, element.text)
                element.text = None
        return items

    @staticmethod
    def _add_item(items: Any, text: str) -> None:
        language = {f"{XML}lang": "x-default"} if items.tag == f"{RDF}Alt" else {}
        etree.SubElement(items, f"{RDF}li", language).text = text
