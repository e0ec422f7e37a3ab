"""This task follows llmtask's ImageAnalysisTask, with the same fields, field order, length caps and parse errors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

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


class AnalysisError(ParseError):
    """`kind` is Json, DuplicateField, UnknownFields, MissingFields, NoUsableFields or DescriptionCapMismatch."""

    @property
    def kind(self) -> str:
        return str(self).partition(":")[0]


@dataclass(frozen=True)
class Analysis:
    """Fields that were not asked for are empty. A description is "ragged" when its cap cut it mid-sentence."""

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
    description_end: Literal["whole", "ragged", "unknown"] = "unknown"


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
        found = _parse_object(raw)
        if unknown := [name for name in found if name not in self.caps]:
            raise AnalysisError(f"UnknownFields: {', '.join(unknown)} were not asked for.", raw)
        if missing := [name for name in self.caps if not self._is_valid(name, found.get(name))]:
            raise AnalysisError(f"MissingFields: {', '.join(missing)} absent, mistyped or over a cap.", raw)
        values: dict[str, Any] = {
            name: value.strip() if name in TEXTS else tuple(filter(None, map(str.strip, value)))
            for name, value in found.items()
        }
        is_usable = all(values[name] for name in CORE) or any(map(values.get, ("subjects", "objects", "actions")))
        if not is_usable and not self.accept_empty:
            raise AnalysisError("NoUsableFields: it needs a description and tags, or a subject, object or action.", raw)
        return Analysis(**values, description_end=self._ending(found["description"], ends.get("description"), raw))

    def _is_valid(self, name: str, value: object) -> bool:
        if name in TEXTS:
            return isinstance(value, str) and (name != "description" or len(value) <= self.caps[name])
        if not isinstance(value, list) or not all(isinstance(label, str) for label in value):
            return False
        return name != "tags" or len(value) <= self.caps[name]

    def _ending(self, text: str, end: FieldEnd | None, raw: str) -> Literal["whole", "ragged", "unknown"]:
        if end is None:
            return "unknown"
        if end.text != text or (end.closed_by == "cap" and len(text) != self.caps["description"]):
            raise AnalysisError("DescriptionCapMismatch: the reported ending is not this description's.", raw)
        return "ragged" if end.closed_by == "cap" and not text.rstrip().endswith((".", "!", "?")) else "whole"


def _parse_object(raw: str) -> dict[str, Any]:
    keys: list[list[str]] = []

    def record_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys.append([key for key, _ in pairs])
        return dict(pairs)

    try:
        found = json.loads(raw, object_pairs_hook=record_keys)
    except (ValueError, RecursionError) as error:
        raise AnalysisError(f"Json: {error}.", raw) from None
    if not isinstance(found, dict):
        raise AnalysisError("Json: the answer is not an object.", raw)
    if repeated := [key for key in found if keys[-1].count(key) > 1]:
        raise AnalysisError(f"DuplicateField: {repeated[0]} appears twice.", raw)
    return found
