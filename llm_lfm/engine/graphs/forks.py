"""ONNX Runtime's threads do not exist in a forked child, so the child must neither use nor free its parent's graphs."""

import ctypes
import importlib
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from lfm_tasks import ModelError

from .devices import CPU, Device

_sessions: weakref.WeakKeyDictionary[object, Device] = weakref.WeakKeyDictionary()
_loads: list[None] = []  # It has an item for each load that is under way.
_problem: str | None = None  # Why this process cannot load a model.


def track(session: object, device: Device) -> None:
    """Keep `session` alive for ever in any forked child, where freeing it would wait for its threads."""
    _sessions[session] = device


@contextmanager
def loading() -> Iterator[None]:
    """Mark the loading of a model or graph. Raises in a forked child that might hang if it loaded one."""
    if _problem:
        raise ModelError(
            f"This process was forked while {_problem}, so it cannot run a model. Fork at another time, or start "
            'processes with multiprocessing.get_context("spawn").'
        )
    _loads.append(None)
    try:
        yield
    finally:
        _loads.pop()


def _after_fork() -> None:
    global _problem
    for session, device in list(_sessions.items()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # A reference from a global would end at exit.
        if device.provider != CPU.provider:
            _problem = f"a model was loaded on {device.name}"
    # Other threads' locks stay held in the child: those inside the runtime, and that of a module being imported.
    if _loads:
        _problem = "another thread was loading a model"
    elif module := _unfinished_import():
        _problem = f"another thread was importing {module}"


def _unfinished_import() -> str | None:
    locks = getattr(importlib._bootstrap, "_module_locks", {})  # Python has no public way to tell.
    ours = (None, threading.get_ident())
    return next((name for name, lock in list(locks.items()) if getattr(lock(), "owner", None) not in ours), None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
