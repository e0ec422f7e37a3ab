"""The record in each sidecar of what we put there. It is how a later run tells our text from a person's."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

from pydantic import TypeAdapter, ValidationError

from .packet import Packet, qualified

HISTORY = qualified("lfm:History")


def digest(*texts: str) -> str:
    """Return a short hash. The record holds these, so that it repeats no private path or deleted keyword."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:10]


@dataclass(slots=True)
class Source:
    """One task in one results file, and what it last gave for this photo."""

    task: str
    places: list[str]  # The results file's absolute path, and its path from the picture. Either one identifies it.
    tags: list[str] = field(default_factory=list)
    has_description: bool = False  # Our description came from here.


@dataclass(slots=True)
class History:
    """Every string but a task's name is a digest. This is a stored format, so its fields must keep their meaning."""

    sources: list[Source] = field(default_factory=list)
    added_tags: list[str] = field(default_factory=list)  # Only these tags may be removed.
    seen_tags: list[str] = field(default_factory=list)  # If one of these is missing, a person deleted it.
    copied: list[str] = field(default_factory=list)  # The picture's own properties, as they were at the last run.
    description: str = ""
    is_description_checked: bool = False

    @classmethod
    def read(cls, packet: Packet) -> "History | None":
        """Return None if there is no readable record. Everything in the sidecar then counts as a person's."""
        try:
            return _ADAPTER.validate_json("".join(packet.texts(HISTORY)))
        except ValidationError:
            return None

    def write(self, packet: Packet) -> None:
        text = json.dumps({key: value for key, value in asdict(self).items() if value}, separators=(",", ":"))
        if packet.texts(HISTORY) != [text]:
            packet.append(HISTORY, "", [text])

    def source(self, task: str, places: list[str]) -> Source:
        """Find or add the entry for a task in a results file."""
        for source in self.sources:
            if source.task == task and set(source.places) & set(places):
                source.places = places
                return source
        self.sources.append(Source(task, places))
        return self.sources[-1]


_ADAPTER = TypeAdapter(History)
