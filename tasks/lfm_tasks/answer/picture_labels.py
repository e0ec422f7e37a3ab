"""Give each of several pictures a label, if the model was trained to read them that way."""

from dataclasses import replace
from itertools import count

from ..image import Image
from ..messages import Message
from ..request import Request


class _Label(str):
    """Text that we put between a user's pictures, and can take out again."""

    __slots__ = ()


def with_picture_labels(request: Request, form: str) -> Request:
    """Label the pictures of each user's turn that has several in a row. They are numbered through the conversation.

    A turn with text between its pictures has the user's own labels, and is left alone.
    """
    if not form or len(request.images) < 2:
        return request
    turns, numbers, previous_role = [], count(1), ""
    for turn in request.messages:
        labels = [form.format(number=next(numbers)) for _ in turn.images]
        is_users = turn.role == "user" and previous_role != "tool"  # A tool's pictures follow it in a user's turn.
        turns.append(_labelled(turn, labels) if is_users and len(labels) > 1 else turn)
        previous_role = turn.role
    return replace(request, messages=turns)


def without_picture_labels(request: Request) -> Request:
    turns = [replace(turn, parts=[p for p in turn.parts if not isinstance(p, _Label)]) for turn in request.messages]
    return replace(request, messages=turns)


def _labelled(turn: Message, labels: list[str]) -> Message:
    places = [index for index, part in enumerate(turn.parts) if isinstance(part, Image)]
    before, after = turn.parts[: places[0]], turn.parts[places[-1] + 1 :]
    if Message(turn.role, turn.parts[places[0] : places[-1]]).text:
        return turn
    opening = Message(turn.role, before).text
    parts: list[str | Image] = [*before, _Label("\n")] if opening and not opening.endswith("\n") else [*before]
    for label, image in zip(labels, turn.images, strict=True):
        parts += [_Label(f"{label}\n"), image, _Label("\n")]
    return replace(turn, parts=[*parts, *after])
