"""This task follows llmtask 0.5 (findit-studio/llmtask, src/image_analysis.rs) in its fields, caps and parsing.

As in llmtask's later releases, a list that is too long is trimmed and not refused. The prompt and the schema are our
own, and are part of the job hash.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from lfm_tasks import FieldEnd, ParseError, RequestError

FIELDS = {
    "scene": "the kind of place or setting",
    "description": "one sentence on what is shown",
    "subjects": "the main people or animals",
    "objects": "the notable things",
    "actions": "what is being done",
    "emotion": "the mood",
    "shot_type": "the camera framing",
    "lighting": "the kinds of light",
    "tags": "keywords for search",
    "categories": "broad topics",
}
CORE = ("description", "tags")
EXTENSIONS = tuple(name for name in FIELDS if name not in CORE)
TEXTS = ("scene", "description", "shot_type")
MAX_LABEL_CHARACTERS = 40
MAX_LABELS = 8

Ending = Literal["whole", "ragged", "unknown"]


class AnalysisError(ParseError):
    """`kind` is Json, DuplicateField, UnknownFields, MissingFields, NoUsableFields or DescriptionCapMismatch."""

    @property
    def kind(self) -> str:
        return str(self).partition(":")[0]


@dataclass(frozen=True)
class Analysis:
    """Fields that were not asked for are empty. A description is "ragged" when its cap ended it, and not the model."""

    scene: str = ""
    description: str = ""
    subjects: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    emotion: tuple[str, ...] = ()
    shot_type: str = ""
    lighting: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    description_end: Ending = "unknown"


class ImageAnalysis:
    """Describe and tag a picture, or the keyframes of one scene. `extensions` adds fields by name, or "all"."""

    name = "image-analysis"
    needs_pictures = True

    def __init__(
        self,
        extensions: Sequence[str] = (),
        max_description_characters: int = 120,
        max_tags: int = 8,
        accept_empty: bool = False,
    ) -> None:
        extensions = [extensions] if isinstance(extensions, str) else extensions
        if unknown := set(extensions) - {*EXTENSIONS, "all"}:
            raise RequestError(f"Unknown extension {min(unknown)!r}. Use all, or some of: {', '.join(EXTENSIONS)}.")
        if min(max_description_characters, max_tags) < 1:
            raise RequestError("max_description_characters and max_tags must be at least 1.")
        self.accept_empty = accept_empty
        self.field_caps = {"description": max_description_characters}
        names = [name for name in FIELDS if name in (*CORE, *extensions) or "all" in extensions]
        self.caps = {name: MAX_LABEL_CHARACTERS if name in TEXTS else MAX_LABELS for name in names}
        self.caps |= self.field_caps | {"tags": max_tags}
        # The schema's descriptions add a line for each field. There are no examples, because models copy them.
        self.prompt = (
            "Analyze the image. Several images are keyframes of one scene, in time order. "
            "Labels are lowercase, singular and one to three words."
        )
        properties = {name: self._field(name) for name in names}
        self.schema = {"type": "object", "properties": properties, "required": names, "additionalProperties": False}

    def _field(self, name: str) -> dict[str, Any]:
        fewest = int(name in CORE and not self.accept_empty)
        if name in TEXTS:
            return {"type": "string", "description": FIELDS[name], "minLength": fewest, "maxLength": self.caps[name]}
        label = {"type": "string", "minLength": 1, "maxLength": MAX_LABEL_CHARACTERS}
        counts = {"minItems": fewest, "maxItems": self.caps[name], "uniqueItems": True}
        return {"type": "array", "description": FIELDS[name], "items": label, **counts}

    def parse(self, raw: str) -> Analysis:
        return self.parse_ended(raw, {})

    def parse_ended(self, raw: str, ends: Mapping[str, FieldEnd]) -> Analysis:
        found = _members(raw)
        if unknown := sorted(found.keys() - self.caps.keys()):
            raise AnalysisError(f"UnknownFields: {', '.join(unknown)} were not asked for.", raw)
        if missing := [name for name in self.caps if not self._is_valid(name, found.get(name))]:
            raise AnalysisError(f"MissingFields: {', '.join(missing)} absent, mistyped or over a cap.", raw)
        values: dict[str, Any] = {
            name: value.strip() if name in TEXTS else _labels(value, self.caps[name]) for name, value in found.items()
        }
        values["description"], ending = self._description(found["description"], ends.get("description"), raw)
        is_usable = all(values[name] for name in CORE) or any(map(values.get, ("subjects", "objects", "actions")))
        if not is_usable and not self.accept_empty:
            raise AnalysisError("NoUsableFields: it needs a description and tags, or a subject, object or action.", raw)
        return Analysis(**values, description_end=ending)

    def _is_valid(self, name: str, value: object) -> bool:
        if name in TEXTS:
            return isinstance(value, str) and (name != "description" or len(value) <= self.caps[name])
        return isinstance(value, list) and all(isinstance(label, str) for label in value)

    def _description(self, text: str, end: FieldEnd | None, raw: str) -> tuple[str, Ending]:
        """Only the engine knows how a text ended. A full stop at the cap may be that of "Dr." and proves nothing."""
        if end is None or end.text != text:
            return text.strip(), "unknown"
        if end.closed_by == "model":
            return text.strip(), "whole"
        if len(text) != (cap := self.caps["description"]):
            message = f"DescriptionCapMismatch: the cap is {cap} characters, but was said to end a text of {len(text)}."
            raise AnalysisError(message, raw)
        return text.removesuffix(end.cut).strip() or text.strip(), "ragged"


def _labels(written: list[str], cap: int) -> tuple[str, ...]:
    """The cap counts the labels as they were written, as `maxItems` does, so blanks and repeats use it up."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, written[:cap]))))


def _members(raw: str) -> dict[str, Any]:
    """Return the members of the answer's object. Any other JSON value has none."""
    try:
        # An object becomes a tuple of pairs, which keeps repeated keys. Python refuses very long ints, but not floats.
        found = json.loads(raw, object_pairs_hook=tuple, parse_int=float, parse_constant=_refuse_constant)
        json.dumps(found, ensure_ascii=False).encode()  # This fails on half a surrogate pair, which is not text.
    except UnicodeEncodeError:
        raise AnalysisError("Json: a string holds half of a surrogate pair.", raw) from None
    except (ValueError, RecursionError) as error:
        raise AnalysisError(f"Json: {error}.", raw) from None
    members: dict[str, Any] = {}
    for key, value in found if isinstance(found, tuple) else ():
        if key in members:
            raise AnalysisError(f"DuplicateField: {key} appears twice.", raw)
        members[key] = value
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
