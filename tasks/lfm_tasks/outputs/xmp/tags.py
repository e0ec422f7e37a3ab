"""Keep a photo's tags in each of the lists that photo managers read. docs/sidecars.md says who reads which."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from .history import History, digest
from .packet import Packet, qualified

Tag = tuple[str, ...]  # The levels of a tag, such as ("Places", "Coast").
# No program can escape its separator, so inside a level it is replaced by a character that looks like it.
_LOOK_ALIKES = {"/": "\N{DIVISION SLASH}", "|": "\N{BROKEN BAR}"}
_ANY_SEPARATOR = re.compile(f"[{''.join(map(''.join, _LOOK_ALIKES.items()))}]")


@dataclass(frozen=True, slots=True)
class TagList:
    name: str
    kind: str
    separator: str = ""  # A flat list has none.

    def read(self, packet: Packet) -> list[Tag]:
        return [tuple(text.split(self.separator)) if self.separator else (text,) for text in packet.texts(self.name)]

    def add(self, packet: Packet, tags: Iterable[Tag]) -> list[Tag]:
        """Add the tags that the list lacks, and return them."""
        known, new = _keys(self.read(packet)), []
        for tag in tags:
            if (wanted := key(*(tag if self.separator else tag[-1:]))) not in known:
                known.add(wanted)
                new.append(tag)
        packet.append(self.name, self.kind, map(self._text, new))
        return new

    def _text(self, tag: Tag) -> str:
        if not self.separator:
            return tag[-1]
        return self.separator.join(level.replace(self.separator, _LOOK_ALIKES[self.separator]) for level in tag)


FLAT = TagList(qualified("dc:subject"), "Bag")
TREES = (TagList(qualified("lr:hierarchicalSubject"), "Bag", "|"), TagList(qualified("digiKam:TagsList"), "Seq", "/"))
# digiKam and Immich read these only when the lists above are missing, so their tags are copied to those lists.
_OTHER_TREES = (
    TagList("{http://ns.microsoft.com/photo/1.0/}LastKeywordXMP", "Bag", "/"),
    TagList("{http://ns.microsoft.com/photo/1.0}LastKeywordXMP", "Bag", "/"),  # Both spellings are in use.
    TagList(qualified("mediapro:CatalogSets"), "Bag", "|"),
)
_KEYWORD_LINE = qualified("pdf:Keywords")
TAG_PROPERTIES = {_KEYWORD_LINE, *(tag_list.name for tag_list in (FLAT, *TREES, *_OTHER_TREES))}


def key(*levels: str) -> str:
    """Return a digest that is the same however a program spells a tag's separators, case and accents."""
    return digest(_ANY_SEPARATOR.sub("/", unicodedata.normalize("NFC", "/".join(levels).casefold())))


def read_tags(packet: Packet) -> list[Tag]:
    """Return the tags of all lists. A flat keyword that only repeats a level of another tag is left out."""
    tags = [tag for tree in (*TREES, *_OTHER_TREES) for tag in tree.read(packet)]
    words = [word.strip() for line in packet.texts(_KEYWORD_LINE) for word in re.split("[,;]", line)]
    known = _keys(tags)
    return tags + [(word,) for word in (*packet.texts(FLAT.name), *words) if word and key(word) not in known]


def remove_tags(packet: Packet, keys: set[str]) -> list[str]:
    """Remove tags, and return their names. A flat keyword stays while it is a level of another tag."""
    if not keys:
        return []
    names = [text for text in packet.texts(FLAT.name) if key(text) in keys]
    for tree in (*TREES, *_OTHER_TREES):
        packet.discard(tree.name, lambda text: key(text) in keys)
    unused = keys - _keys(tag for tree in TREES for tag in tree.read(packet))
    packet.discard(FLAT.name, lambda text: key(text) in unused)
    return names


def merge_tags(
    packet: Packet, history: History, given: list[str], inherited: list[Packet]
) -> tuple[list[str], list[str]]:
    """Add `given`, and remove our tags that no source has any more. Return the names of the added and the removed."""
    seen, ours = set(history.seen_tags), set(history.added_tags)
    # Each program edits only some of the lists. So a tag that is missing from any of them was deleted or moved.
    deleted = {tag for tag_list in (FLAT, *TREES) for tag in ours - set(map(key, packet.texts(tag_list.name)))}
    outdated = ours - deleted - {tag for source in history.sources for tag in source.tags}
    remove_tags(packet, deleted)
    removed = remove_tags(packet, outdated)
    seen -= outdated

    theirs = _share_tags(packet, inherited, seen)
    spellings = {key(level): level for tag in theirs for level in tag}
    present = _keys(read_tags(packet))
    added: dict[str, str] = {}
    new = [(spellings.get(key(name), name),) for name in given if key(name) not in seen]
    for tag_list in (FLAT, *TREES):
        added |= {key(name): name for (name,) in tag_list.add(packet, new)}
    history.added_tags = sorted((ours - deleted - outdated) | (added.keys() - present))
    history.seen_tags = sorted(seen | {key(*tag) for tag in theirs} | set(map(key, given)))
    return list(added.values()), removed


def _share_tags(packet: Packet, inherited: list[Packet], seen: set[str]) -> list[Tag]:
    """Copy a person's new tags to every list, so that no list of ours hides them. Return all the tags found."""
    own, others = read_tags(packet), [tag for other in inherited for tag in read_tags(other)]
    # A tree that is older than our record is a photo manager's. What it lacks was left out on purpose.
    is_managed = not seen and any(tree.read(packet) for tree in TREES)
    for tag_list in (FLAT, *TREES):
        if not (is_managed and tag_list.read(packet)):
            is_hiding = not is_managed or any(tag_list.read(other) for other in inherited)
            tags = own + others if is_hiding else own
            tag_list.add(packet, [tag for tag in tags if key(*tag) not in seen])
    return others + own


def _keys(tags: Iterable[Tag]) -> set[str]:
    """Return the keys of these tags, and of each of their levels."""
    return {found for tag in tags for found in (key(*tag), *map(key, tag))}
