"""What a row says about each part of its value: how sure the model was, where it is printed, and who checked it."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...result import Evidence
from .. import rows
from ..rows import WHOLE_VALUE, Row

UNSURE_BELOW = 0.8
ADDS_UP = "adds_up"  # The field in which `receipt` and `invoice` give the outcome of their arithmetic.
Keys = tuple[str | int, ...]  # The way from a value to one of its parts.


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """A corrected part has neither probability nor evidence, and a part that a person vouched for has only evidence."""

    probability: float | None = None
    evidence: Evidence | None = None
    is_corrected: bool = False
    warning: str | None = None

    @property
    def is_unsure(self) -> bool:
        return self.probability is not None and self.probability < UNSURE_BELOW


def readings_of(row: Row) -> dict[str, Reading]:
    """Return the readings by dotted path in the row's `value`. The value itself has the path `WHOLE_VALUE`."""
    value, readings = row["value"], {}
    checked, prefix = _checked_fields(row), _unwrapped_field(row)
    for keys, model_keys in _parts(value, row["model_value"], (), ()):
        path = _dotted(keys)
        if model_keys is None:
            readings[path] = Reading(is_corrected=True)
            continue
        stored = _dotted((*prefix, *model_keys))
        probability = row["probabilities"].get(stored)
        if not keys and not isinstance(value, dict) and probability is None:
            probability = rows.confidence(row)
        if any(_dotted(keys[:length]) in checked for length in range(len(keys) + 1)):
            probability = None
        readings[path] = Reading(probability=probability, evidence=_evidence(row, stored))
    if fails_to_add_up(row):
        when = "" if value == row["model_value"] else " That was worked out before the row was corrected."
        readings[ADDS_UP] = Reading(warning=f"The amounts do not add up.{when}")
    return {path: reading for path, reading in readings.items() if reading != Reading()}


def fails_to_add_up(row: Row) -> bool:
    return isinstance(row["value"], dict) and row["value"].get(ADDS_UP) is False


def _parts(value: Any, own: Any, keys: Keys, own_keys: Keys | None) -> Iterator[tuple[Keys, Keys | None]]:
    """Yield the keys of each part of `value`, with its keys in the model's `own` value, or None if it was corrected."""
    yield keys, own_keys if value == own else None
    origins: dict[Any, Any] = {}
    if isinstance(value, dict):
        origins = {key: key if isinstance(own, dict) and key in own else None for key in value}
    elif isinstance(value, list):
        origins = dict(enumerate(_origins(value, own if isinstance(own, list) else [])))
    for key, origin in origins.items():
        if origin is None or own_keys is None:
            yield from _parts(value[key], None, (*keys, key), None)
        else:
            yield from _parts(value[key], own[origin], (*keys, key), (*own_keys, origin))


def _origins(items: list[Any], own: list[Any]) -> list[int | None]:
    """Find each item's place in the model's list. A person may have changed, added, removed or moved items."""
    if items == own:
        return list(range(len(items)))
    places: dict[str, deque[int]] = defaultdict(deque)
    for place, item in enumerate(own):
        places[repr(item)].append(place)
    found = [places[text].popleft() if places[text] else None for text in map(repr, items)]
    has_moved = len(items) != len(own) or any(origin not in (None, place) for place, origin in enumerate(found))
    return found if has_moved else list(range(len(items)))


def _checked_fields(row: Row) -> set[str]:
    """Correcting one field does not vouch for the others, and a correction that is not used vouches for nothing."""
    if not row["corrections"]:
        return {WHOLE_VALUE} if row["checked"] else set()
    current = rows.value_and_fields(row["value"])
    return {field for field, item in row["corrections"].items() if field in current and current[field] == item}


def _unwrapped_field(row: Row) -> Keys:
    """A task such as `tags` returns the one field of the model's answer, but the stored paths start with its name."""
    names = {path.partition(".")[0] for path in (*row["probabilities"], *row["evidence"])}
    is_unwrapped = len(names) == 1 and not isinstance(row["model_value"], dict) and not min(names).isdigit()
    return tuple(names) if is_unwrapped else ()


def _evidence(row: Row, path: str) -> Evidence | None:
    match row["evidence"].get(path):
        case {"page": int(page) | float(page), "box": [left, top, right, bottom], "text": str(text)}:
            # A row that has a page was answered from that page alone.
            return Evidence(page=row["page"] or int(page), box=(left, top, right, bottom), text=text)
    return None


def _dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))
