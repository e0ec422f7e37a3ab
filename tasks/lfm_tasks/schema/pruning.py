"""Remove the shapes that no finite value has, and say why if none is left."""

from ..errors import UnsupportedGrammar
from .shapes import Array, Object, Shape, Slot, closed_values, reachable


def prune(root: Slot) -> None:
    slots = list(reachable(root))
    possible: set[Slot] = set()
    count = -1
    while count != len(possible):
        count = len(possible)
        for slot in reversed(slots):
            if slot not in possible and any(_can_end(shape, possible) for shape in slot.shapes):
                possible.add(slot)
    if root not in possible:
        raise UnsupportedGrammar(f"No answer can fit this schema: {_reason(root, possible)}")
    for slot in slots:
        slot.shapes = [shape for shape in slot.shapes if _can_end(shape, possible)]
    for slot in slots:
        for shape in slot.shapes:
            if isinstance(shape, Array) and (most := _distinct_items(shape)) is not None:
                shape.max_items = most if shape.max_items is None else min(most, shape.max_items)


def _needs(shape: Shape) -> list[Slot]:
    if isinstance(shape, Object):
        return [slot for key, slot in shape.properties.items() if key in shape.required]
    if isinstance(shape, Array):
        return [shape.item(index) for index in range(min(shape.min_items, len(shape.prefix) + 1))]
    return []


def _distinct_items(shape: Array) -> int | None:
    values = closed_values(shape.items, 1000) if shape.unique and not shape.prefix else None
    return None if values is None else len(values)


def _too_few_items(shape: Shape) -> bool:
    if not isinstance(shape, Array) or not shape.min_items:
        return False
    most = _distinct_items(shape)
    return most is not None and 0 < most < shape.min_items


def _can_end(shape: Shape, possible: set[Slot]) -> bool:
    return all(slot in possible for slot in _needs(shape)) and not _too_few_items(shape)


def _reason(slot: Slot, possible: set[Slot]) -> str:
    passed = set()
    while slot.shapes and slot not in passed:
        passed.add(slot)
        if _too_few_items(slot.shapes[0]):
            return f"uniqueItems at {slot.path} leaves fewer values than minItems asks for. Lower minItems."
        slot = next(need for need in _needs(slot.shapes[0]) if need not in possible)
    if slot.shapes:
        return f"$ref at {slot.path} is required inside itself. Make it optional, or let it be null."
    return f"{slot.keywords or 'false'} at {slot.path} cannot be met. Loosen that part."
