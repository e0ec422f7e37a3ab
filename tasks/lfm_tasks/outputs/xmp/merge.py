"""Merge one photo's answers into its sidecar's XMP."""

from dataclasses import dataclass, field

from . import descriptions, tags
from .descriptions import CAPTIONS, DESCRIPTION, personal_captions
from .history import HISTORY, History, Source, digest
from .packet import Packet, qualified

_RATING = qualified("xmp:Rating")


@dataclass(slots=True)
class Metadata:
    """What the rows of one task give for one photo."""

    tags: list[str] = field(default_factory=list)
    description: str = ""
    is_checked: bool = False  # A person corrected or confirmed the description.
    answers: set[str] = field(default_factory=set)  # The model's descriptions, word for word.
    is_partial: bool = False  # A page has no current answer, so the task's earlier tags and description stay.


@dataclass(slots=True)
class Edits:
    added_tags: list[str]
    removed_tags: list[str]
    description: str = ""
    removed_description: bool = False
    kept_description: bool = False


def merge(packet: Packet, by_task: dict[str, Metadata], places: list[str], inherited: list[Packet]) -> Edits:
    """`inherited` is the metadata that this sidecar would hide, and `places` identifies the results file."""
    history = History.read(packet) or History()
    given = [(history.source(task, places), metadata) for task, metadata in by_task.items()]
    for source, metadata in given:
        source.tags = sorted({*map(tags.key, metadata.tags), *(source.tags if metadata.is_partial else ())})
    # A sidecar with no record may still hold a model's answer word for word, which no person wrote.
    ours = {history.description, *(digest(text) for _, metadata in given for text in metadata.answers)}
    _copy_properties(packet, history, inherited, ours)
    names = [name for metadata in by_task.values() for name in metadata.tags]
    edits = Edits(*tags.merge_tags(packet, history, names, inherited))
    _merge_description(packet, history, given, ours, inherited, edits)
    history.write(packet)
    return edits


def without_ours(packet: Packet) -> Packet:
    """Remove what we wrote from a packet that is only read, so that it is not taken for a person's."""
    if history := History.read(packet):
        tags.remove_tags(packet, set(history.added_tags))
        descriptions.remove_description(packet, {history.description})
    return packet


def _copy_properties(packet: Packet, history: History, inherited: list[Packet], ours: set[str]) -> None:
    """Copy the rating, caption and so on. A copy follows its original until a person changes it in the sidecar."""
    originals: dict[str, Packet] = {}
    for other in inherited:
        for name in other.names():
            if name not in (HISTORY, *tags.TAG_PROPERTIES) and _has_value(other, name, ours):
                originals.setdefault(name, other)
    for name, other in originals.items():
        is_replaceable = not _has_value(packet, name, ours) or _state(packet, name) in history.copied
        is_cleared = name == _RATING and packet.texts(name) == ["0"]
        if is_replaceable and not is_cleared and _state(other, name) not in history.copied:
            packet.copy_from(other, name)
    history.copied = sorted(_state(other, name) for name, other in originals.items())


def _has_value(packet: Packet, name: str, ours: set[str]) -> bool:
    if name in CAPTIONS:
        return bool(personal_captions(packet, name, ours))
    return packet.texts(name) not in ([], ["0"] if name == _RATING else [])  # Cameras write 0 for "not rated".


def _state(packet: Packet, name: str) -> str:
    return digest(name, *sorted(packet.texts(name)))


def _merge_description(
    packet: Packet,
    history: History,
    given: list[tuple[Source, Metadata]],
    ours: set[str],
    inherited: list[Packet],
    edits: Edits,
) -> None:
    # A person's correction comes first, and then the task that gave the description last time.
    source, best = max(given, key=lambda pair: (bool(pair[1].description), pair[1].is_checked, pair[0].has_description))
    current = packet.texts(DESCRIPTION)
    has_ours = any(digest(text) in ours for text in current)
    own = next((metadata for source, metadata in given if source.has_description), None)
    if any(personal_captions(packet, name, ours) for name in CAPTIONS):
        edits.kept_description = bool(best.description) and best.description not in current
        descriptions.remove_description(packet, ours, CAPTIONS[1:])  # Our other copies would hide the person's edit.
    elif history.description and not has_ours and not (best.is_checked and digest(best.description) not in ours):
        descriptions.remove_description(packet, ours)  # A person deleted it.
    elif history.is_description_checked and not best.is_checked and not own:
        edits.kept_description = bool(best.description) and best.description not in current
    elif best.description:
        if set(current) != {best.description}:
            descriptions.write_description(packet, best.description, ours, inherited)
            edits.description = best.description
        history.description, history.is_description_checked = digest(best.description), best.is_checked
        for other in history.sources:
            other.has_description = other is source
    elif own and not own.is_partial and history.description:
        descriptions.remove_description(packet, ours)
        history.description, history.is_description_checked, edits.removed_description = "", False, True
