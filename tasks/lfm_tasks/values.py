"""A task's value as plain JSON, for printing and for comparing."""

import json
from typing import Any

UNSURE = "unsure"  # The value of `classify` when no label reaches its threshold.


def plain(value: Any) -> Any:
    """Return `value` as plain JSON data. Dataclasses and models become dicts, and decimals become exact text."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=lambda other: getattr(other, "__dict__", None) or str(other))


def printed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)
