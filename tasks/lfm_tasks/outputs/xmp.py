"""Merge tags and descriptions into XMP sidecars. Pictures are never changed, and nothing is removed from a sidecar."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lxml import etree

from ..errors import OutputError, first_line, warn
from ..presets.classify import UNSURE
from .base import replace_file
from .rows import Row, path_of

RDF_URI, DC_URI = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
RDF, DC = "{" + RDF_URI + "}", "{" + DC_URI + "}"  # lxml writes a name as {namespace}name.
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF_URI}"/></x:xmpmeta>'.encode()
TAG_FIELDS, DESCRIPTION_FIELDS = ("tags", "keywords"), ("description", "caption")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(slots=True)
class Metadata:
    """The tags and description that the rows give for one picture."""

    tags: list[str] = field(default_factory=list)
    description: str = ""


@dataclass(frozen=True, slots=True)
class Change:
    sidecar: Path
    tags: tuple[str, ...] = ()
    description: str = ""
    kept_description: bool = False  # The sidecar already had a different description, which was kept.
    problem: str = ""


def write_sidecars(rows: Iterable[Row], naming: Literal["full", "stem"], *, dry_run: bool) -> Iterator[Change]:
    """`full` names a sidecar x.jpg.xmp, and `stem` x.xmp. If two pictures would share one, nothing is written."""
    metadata: defaultdict[Path, Metadata] = defaultdict(Metadata)
    outdated: set[Path] = set()
    missing: set[str | None] = set()
    present: set[str | None] = set()
    for row in rows:
        tags, description = _tags_and_description(row)
        if not tags and not description:
            continue
        if not (original := path_of(row["uri"])).is_file():
            missing.add(row["sha256"])
            continue
        present.add(row["sha256"])
        if not _is_unchanged(original, row):
            outdated.add(original)
            continue
        metadata[original].tags += tags
        metadata[original].description = metadata[original].description or description
    if not metadata and not outdated:
        raise OutputError("No row has tags or a description for a file that still exists. Run tags or caption first.")
    if gone := missing - present:
        warn(f"{len(gone):,} of the pictures are no longer where they were. Run the task on their new folder first.")
    owners: dict[str, Path] = {}
    for original in metadata:
        if (other := owners.setdefault(os.path.normcase(_sidecar(original, naming)), original)) != original:
            raise OutputError(
                f"{other} and {original.name} would share {_sidecar(original, naming).name}, so nothing was written. "
                "Use --sidecar-name full, or rename one."
            )
    for original in sorted(outdated - metadata.keys()):
        yield Change(_sidecar(original, naming), problem="the picture has changed since its row was made")
    for original, own in metadata.items():
        sidecar = _sidecar(original, naming)
        try:
            yield _merge(sidecar, own, dry_run)
        except (OSError, ValueError, etree.XMLSyntaxError) as error:
            problem = getattr(error, "strerror", None) or f"not valid XMP ({first_line(error, 80)})"
            yield Change(sidecar, problem=problem)


def _tags_and_description(row: Row) -> tuple[list[str], str]:
    value, tags, description = row["value"], [], ""
    if isinstance(value, dict):
        tags = [tag for name in TAG_FIELDS if isinstance(value.get(name), list) for tag in value[name]]
        description = next((value[name] for name in DESCRIPTION_FIELDS if isinstance(value.get(name), str)), "")
    elif isinstance(value, list):
        tags = [item.get("label") if isinstance(item, dict) else item for item in value]
    elif row["task"] == "classify":
        tags = [] if value == UNSURE else [value]
    elif isinstance(value, str) and row["task"] != "ocr":
        description = value
    cleaned = (_NOT_XML.sub("", tag).strip() for tag in tags if isinstance(tag, str))
    return list(filter(None, cleaned)), _NOT_XML.sub("", description).strip()


def _is_unchanged(original: Path, row: Row) -> bool:
    try:
        if ((status := original.stat()).st_size, status.st_mtime_ns) == (row["size"], row["mtime_ns"]):
            return True
        with original.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == row["sha256"]
    except OSError:
        return False


def _sidecar(original: Path, naming: str) -> Path:
    base = original.name if naming == "full" else original.stem
    lower, upper = original.with_name(f"{base}.xmp"), original.with_name(f"{base}.XMP")
    return upper if os.path.exists(upper) and not os.path.exists(lower) else lower


def _merge(sidecar: Path, metadata: Metadata, dry_run: bool) -> Change:
    if os.path.lexists(sidecar) and not sidecar.is_file():
        raise ValueError("it is not a regular file")
    data = (sidecar.read_bytes() if sidecar.exists() else b"") or EMPTY
    root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True))
    if (rdf := next(root.iter(f"{RDF}RDF"), None)) is None:
        raise ValueError("it has no rdf:RDF element")

    subjects = _container(rdf, "subject", "Bag") if metadata.tags else []
    known = {(item.text or "").casefold() for item in subjects}
    new_tags = list({tag.casefold(): tag for tag in metadata.tags if tag.casefold() not in known}.values())
    for tag in new_tags:
        etree.SubElement(subjects, f"{RDF}li").text = tag

    new_description, is_kept = "", False
    if metadata.description:
        texts = _container(rdf, "description", "Alt")
        defaults = (item for item in texts.iter(f"{RDF}li") if item.get(LANGUAGE, "x-default") == "x-default")
        if (default := next(defaults, None)) is None:
            texts.insert(0, default := etree.Element(f"{RDF}li", {LANGUAGE: "x-default"}))
        if (default.text or "").strip() or len(default):
            is_kept = default.text != metadata.description
        else:
            default.text = new_description = metadata.description
    if data is EMPTY:
        etree.indent(root)
    if (new_tags or new_description) and sidecar.exists() and not sidecar.stat().st_mode & 0o222:
        raise PermissionError(0, "it is read-only")
    if (new_tags or new_description) and not dry_run:
        replace_file(sidecar.resolve(), [etree.tostring(root.getroottree(), encoding="utf-8"), b"\n"])
    return Change(sidecar, tuple(new_tags), new_description, is_kept)


def _container(rdf: Any, name: str, kind: str) -> Any:
    """Find or make a property's list. Some programs write a single value or an attribute, which becomes its item."""
    tag, records = f"{DC}{name}", rdf.findall(f"{RDF}Description")
    if (element := rdf.find(f"{RDF}Description/{tag}")) is None:
        records = records or [etree.SubElement(rdf, f"{RDF}Description", {f"{RDF}about": ""})]
        record = next((record for record in records if tag in record.attrib), records[0])
        element = etree.SubElement(record, tag, nsmap={"dc": DC_URI})
        element.text = record.attrib.pop(tag, None)
    if (container := next(element.iterchildren(*(f"{RDF}{k}" for k in ("Bag", "Seq", "Alt"))), None)) is None:
        if len(element):
            raise ValueError(f"dc:{name} is not a list")
        container = etree.SubElement(element, f"{RDF}{kind}")
        if (element.text or "").strip():
            item = etree.SubElement(container, f"{RDF}li", {LANGUAGE: "x-default"} if kind == "Alt" else {})
            item.text, element.text = element.text, None
    return container
