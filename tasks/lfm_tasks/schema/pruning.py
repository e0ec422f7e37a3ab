"""Remove the shapes that no finite value has, and say why if none is left."""

from ..errors import UnsupportedGrammar
from .shapes import Array, Node, Object, Shape, closed_values, reachable


def prune(root: Node) -> None:
    nodes = list(reachable(root))
    possible: set[Node] = set()
    count = -1
    while count != len(possible):
        count = len(possible)
        for node in reversed(nodes):
            if node not in possible and any(_can_end(shape, possible) for shape in node.shapes):
                possible.add(node)
    if root not in possible:
        raise UnsupportedGrammar(f"No answer can fit this schema: {_reason(root, possible)}")
    for node in nodes:
        node.shapes = [shape for shape in node.shapes if _can_end(shape, possible)]
    for node in nodes:
        for shape in node.shapes:
            if isinstance(shape, Array) and (most := _distinct_items(shape)) is not None:
                shape.max_items = most if shape.max_items is None else min(most, shape.max_items)


def _needs(shape: Shape) -> list[Node]:
    if isinstance(shape, Object):
        return [node for key, node in shape.properties.items() if key in shape.required]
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


def _can_end(shape: Shape, possible: set[Node]) -> bool:
    return all(node in possible for node in _needs(shape)) and not _too_few_items(shape)


def _reason(node: Node, possible: set[Node]) -> str:
    passed = set()
    while node.shapes and node not in passed:
        passed.add(node)
        if _too_few_items(node.shapes[0]):
            return f"uniqueItems at {node.path} leaves fewer values than minItems asks for. Lower minItems."
        node = next(need for need in _needs(node.shapes[0]) if need not in possible)
    if node.shapes:
        return f"$ref at {node.path} is required inside itself. Make it optional, or let it be null."
    return f"{node.keywords or 'false'} at {node.path} cannot be met. Loosen that part."
