"""The hash in each row's `job` key. It covers everything that decides an answer, except the picture.

It is a stored format: if it changes, every user's folders are answered again. tests/released pins its values.
"""

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ..engine import capabilities
from ..prepared_task import PreparedTask


def job_hash(name: str, prepared: PreparedTask[Any], code: str) -> str:
    can, request = capabilities(prepared.engine), prepared.request()
    inputs = {
        "task": [name, prepared.task.prompt, prepared.system, repr(request.grammar)],
        "parameters": prepared.parameters(),
        "code": code,
        "options": {"strategy": can.strategy, "detail": can.detail} | request.options(),
        "model": can.fingerprint or [can.name, can.revision],
    }
    return _digest(inputs | ({"examples": prepared.examples.digest} if prepared.examples else {}))


def document_hash(page_hash: str, pages: Collection[int] | None) -> str:
    """The hash of the same job when it asks about these pages together, or about all pages."""
    return _digest({"job": page_hash, "document": sorted(set(pages or ()))})


def source_code(kind: type) -> str:
    """Return a user's class without comments and layout. Our own classes give "", so an upgrade keeps all rows."""
    if kind.__module__.partition(".")[0] not in ("lfm_tasks", "llm_lfm"):
        with suppress(OSError, TypeError, SyntaxError, ValueError):
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(kind))))
    return ""


def _digest(inputs: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=_stable).encode()).hexdigest()[:16]


def _stable(value: object) -> Any:
    """Stand in for a value that JSON cannot hold, in a way that is the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)
