"""Remove the shapes that no finite value can have. If the root has none left, raise an error that says why."""

from ..errors import UnsupportedGrammar
from .shapes import Array, Node, Object, Shape, listed_values, reachable


def prune(root: Node) -> None:
    nodes = list(reachable(root))
    possible: set[Node] = set()
    count = -1
    while count != len(possible):
        count = len(possible)
        for node in reversed(nodes):
            if node not in possible and any(_is_possible(shape, possible) for shape in node.shapes):
                possible.add(node)
    if root not in possible:
        raise UnsupportedGrammar(f"No answer can fit this schema: {_why_impossible(root, possible)}")
    for node in nodes:
        node.shapes = [shape for shape in node.shapes if _is_possible(shape, possible)]
    for node in nodes:
        for shape in node.shapes:
            if isinstance(shape, Array) and (most := _distinct_item_count(shape)) is not None:
                shape.max_items = most if shape.max_items is None else min(most, shape.max_items)


def _required_children(shape: Shape) -> list[Node]:
    if isinstance(shape, Object):
        return [node for key, node in shape.properties.items() if key in shape.required]
    if isinstance(shape, Array):
        return [shape.item(index) for index in range(min(shape.min_items, len(shape.prefix) + 1))]
    return []


def _distinct_item_count(shape: Array) -> int | None:
    values = listed_values(shape.items, 1000) if shape.unique and not shape.prefix else None
    return None if values is None else len(values)


def _too_few_items(shape: Shape) -> bool:
    if not isinstance(shape, Array) or not shape.min_items:
        return False
    most = _distinct_item_count(shape)
    return most is not None and 0 < most < shape.min_items


def _is_possible(shape: Shape, possible: set[Node]) -> bool:
    return all(node in possible for node in _required_children(shape)) and not _too_few_items(shape)


def _why_impossible(node: Node, possible: set[Node]) -> str:
    visited = set()
    while node.shapes and node not in visited:
        visited.add(node)
        if _too_few_items(node.shapes[0]):
            return f"uniqueItems at {node.path} leaves fewer values than minItems asks for. Lower minItems."
        node = next(child for child in _required_children(node.shapes[0]) if child not in possible)
    if node.shapes:
        return f"$ref at {node.path} is required inside itself. Make it optional, or let it be null."
    return f"{node.keywords or 'false'} at {node.path} cannot be met. Loosen that part."
