"""Merge tags and descriptions into XMP sidecars. Originals are only read, and a sidecar only gains."""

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

RDF, DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"/></x:xmpmeta>'.encode()
TAG_FIELDS, DESCRIPTION_FIELDS = ("tags", "keywords"), ("description", "caption")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(slots=True)
class Notes:
    """What the rows say of one original."""

    tags: list[str] = field(default_factory=list)
    description: str = ""


@dataclass(frozen=True, slots=True)
class Change:
    sidecar: Path
    tags: tuple[str, ...] = ()
    description: str = ""
    kept_description: bool = False  # It had another, which stays.
    problem: str = ""


def write_sidecars(rows: Iterable[Row], naming: Literal["full", "stem"], *, dry_run: bool) -> Iterator[Change]:
    """`full` gives x.jpg.xmp, and `stem` x.xmp. A sidecar that two originals would share stops it before it starts."""
    notes: defaultdict[Path, Notes] = defaultdict(Notes)
    outdated: set[Path] = set()
    missing: set[str | None] = set()
    present: set[str | None] = set()
    for row in rows:
        tags, description = _said(row)
        if not tags and not description:
            continue
        if not (original := path_of(row["uri"])).is_file():
            missing.add(row["sha256"])
        else:
            present.add(row["sha256"])
            if not _is_unchanged(original, row):
                outdated.add(original)
                continue
            notes[original].tags += tags
            notes[original].description = notes[original].description or description
    if not notes and not outdated:
        raise OutputError("No row has tags or a description for a file that still exists. Run tags or caption first.")
    if gone := missing - present:
        warn(f"{len(gone):,} of the pictures are no longer where they were. Run the task on their new folder first.")
    owners: dict[str, Path] = {}
    for original in notes:
        if (other := owners.setdefault(os.path.normcase(_sidecar(original, naming)), original)) != original:
            raise OutputError(
                f"{other} and {original.name} would share {_sidecar(original, naming).name}, so nothing was written. "
                "Use --sidecar-name full, or rename one."
            )
    for original in sorted(outdated - notes.keys()):
        yield Change(_sidecar(original, naming), problem="the picture has changed since its row was made")
    for original, own in notes.items():
        sidecar = _sidecar(original, naming)
        try:
            yield _merge(sidecar, own, dry_run)
        except (OSError, ValueError, etree.XMLSyntaxError) as error:
            yield Change(
                sidecar, problem=getattr(error, "strerror", None) or f"not valid XMP ({first_line(error, 80)})"
            )


def _said(row: Row) -> tuple[list[str], str]:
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
        if ((facts := original.stat()).st_size, facts.st_mtime_ns) == (row["size"], row["mtime_ns"]):
            return True
        with original.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == row["sha256"]
    except OSError:
        return False


def _sidecar(original: Path, naming: str) -> Path:
    base = original.name if naming == "full" else original.stem
    lower, upper = original.with_name(f"{base}.xmp"), original.with_name(f"{base}.XMP")
    return upper if os.path.exists(upper) and not os.path.exists(lower) else lower


def _merge(sidecar: Path, notes: Notes, dry_run: bool) -> Change:
    if os.path.lexists(sidecar) and not sidecar.is_file():
        raise ValueError("it is not a regular file")
    data = (sidecar.read_bytes() if sidecar.exists() else b"") or EMPTY
    root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True))
    if (rdf := next(root.iter(f"{{{RDF}}}RDF"), None)) is None:
        raise ValueError("it has no rdf:RDF element")

    subjects = _container(rdf, "subject", "Bag") if notes.tags else []
    known = {(item.text or "").casefold() for item in subjects}
    fresh = list({tag.casefold(): tag for tag in notes.tags if tag.casefold() not in known}.values())
    for tag in fresh:
        etree.SubElement(subjects, f"{{{RDF}}}li").text = tag

    described, is_kept = "", False
    if notes.description:
        texts = _container(rdf, "description", "Alt")
        default = next(
            (item for item in texts.iter(f"{{{RDF}}}li") if item.get(LANGUAGE, "x-default") == "x-default"), None
        )
        if default is None:
            texts.insert(0, default := etree.Element(f"{{{RDF}}}li", {LANGUAGE: "x-default"}))
        if (default.text or "").strip() or len(default):
            is_kept = default.text != notes.description
        else:
            default.text = described = notes.description
    if data is EMPTY:
        etree.indent(root)
    if (fresh or described) and sidecar.exists() and not sidecar.stat().st_mode & 0o222:
        raise PermissionError(0, "it is read-only")
    if (fresh or described) and not dry_run:
        replace_file(sidecar.resolve(), [etree.tostring(root.getroottree(), encoding="utf-8"), b"\n"])
    return Change(sidecar, tuple(fresh), described, is_kept)


def _container(rdf: Any, name: str, kind: str) -> Any:
    """A property's list, made if need be. Some programs write a single value in its place, or an attribute."""
    tag, records = f"{{{DC}}}{name}", rdf.findall(f"{{{RDF}}}Description")
    if (element := rdf.find(f"{{{RDF}}}Description/{tag}")) is None:
        records = records or [etree.SubElement(rdf, f"{{{RDF}}}Description", {f"{{{RDF}}}about": ""})]
        record = next((record for record in records if tag in record.attrib), records[0])
        element = etree.SubElement(record, tag, nsmap={"dc": DC})
        element.text = record.attrib.pop(tag, None)
    if (container := next(element.iterchildren(*(f"{{{RDF}}}{k}" for k in ("Bag", "Seq", "Alt"))), None)) is None:
        if len(element):
            raise ValueError(f"dc:{name} is not a list")
        container = etree.SubElement(element, f"{{{RDF}}}{kind}")
        if (element.text or "").strip():
            item = etree.SubElement(container, f"{{{RDF}}}li", {LANGUAGE: "x-default"} if kind == "Alt" else {})
            item.text, element.text = element.text, None
    return container
