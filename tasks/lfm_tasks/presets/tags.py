from collections.abc import Sequence
from typing import Any

from lfm_tasks import JsonTask, RequestError


class Tags:
    """List keywords for a picture. With `labels`, choose them only from that list."""

    name = "tags"
    needs_pictures = True
    prompt = stock_prompt = "Look at this image."

    def __init__(self, labels: Sequence[str] = (), max_tags: int = 8) -> None:
        if isinstance(labels, str):
            raise RequestError(f"labels must be a list; got {labels!r}.")
        if max_tags < 1:
            raise RequestError(f"max_tags must be at least 1; got {max_tags}.")
        self.labels = list(dict.fromkeys(labels))
        item: dict[str, Any] = {"enum": self.labels} if labels else {"type": "string", "minLength": 1, "maxLength": 40}
        tags = {"type": "array", "items": item, "uniqueItems": True, "minItems": 0 if labels else 1}
        tags |= {"maxItems": max_tags, "description": "keywords for the main things in it"}
        self.schema = {"type": "object", "properties": {"tags": tags}, "required": ["tags"]}
        self.options = {"detail": "low"}

    def parse(self, raw: str) -> list[str]:
        tags: list[str] = JsonTask("", self.schema).parse(raw)["tags"]
        return tags if self.labels else list(dict.fromkeys(filter(None, (tag.strip().lower() for tag in tags))))
