"""Helpers and generated test data, shared by the tests and benchmarks."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from lfm_tasks import Image, Message
from lfm_tasks.request import build_request

SHARED_CASES = Path(__file__).parents[3] / "shared" / "cases"
needs_shared = pytest.mark.skipif(not SHARED_CASES.is_dir(), reason="needs the cases in ../shared")


def ask(*parts, schema=None, **options):
    return build_request([Message("user", parts)], schema, **options)


def internals(engine):
    """The only place where tests and benchmarks reach into an engine's private parts."""
    model = engine._model
    return SimpleNamespace(
        **{name: getattr(model, name) for name in ("processor", "vision", "decoder", "cache")},
        spec=engine._spec,
        manifest=engine._manifest,
        prompt=engine._prompt,
        waiting_requests=engine._scheduler._waiting,
        running_states=lambda: model.decoder._kv_cache.states,
        onnx_sessions=lambda: [part._session._session for part in (model.decoder, model.vision.open())],
    )


def noise(width=96, height=64, seed=0):
    """A smooth random Pillow picture."""
    import numpy as np
    import PIL.Image

    coarse = np.random.default_rng(seed).integers(0, 256, (max(2, height // 24), max(2, width // 24), 3), np.uint8)
    return PIL.Image.fromarray(coarse).resize((width, height), PIL.Image.Resampling.BICUBIC)


def picture(width=96, height=64, seed=0):
    return Image.open(noise(width, height, seed))


def record(**properties):
    """An object schema that requires all its properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}
