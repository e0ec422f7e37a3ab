"""Facts about a model that are available without loading or downloading it."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lfm_tasks.errors import TaskError

from .. import roster
from ..spec import ModelSpec
from .families import family_of
from .store import entries, exports

# The context length and architecture of models that are not downloaded yet, by the start of their hub id.
_KNOWN = (
    ("LiquidAI/LFM3", (32_768, "lfm3")),
    ("LiquidAI/LFM", (32_768, "lfm2")),
    ("HuggingFaceTB/SmolVLM-", (8192, "llama")),
    ("HuggingFaceTB/SmolLM2", (8192, "llama")),
)


class ModelInfo(NamedTuple):
    """A fact is None if only the model's own files have it, and they are not here yet."""

    context_tokens: int | None = None
    has_vision: bool = True
    architecture: str | None = None


def model_info(model: str | ModelSpec) -> ModelInfo:
    with suppress(TaskError, OSError):
        spec = roster.resolve(model)
        if spec.is_local and exports.is_export(Path(spec.source)):
            spec = exports.with_settings(spec, exports.read(spec, verify=False))
        for folder in (entries.entry_of(spec), *([Path(spec.source)] if spec.is_local else [])):
            with suppress(TaskError):
                family = family_of(folder)
                has_vision = family.has_vision and not spec.text_only
                return ModelInfo(spec.context_tokens or family.context_tokens, has_vision, family.architecture)
        tokens, architecture = next((facts for start, facts in _KNOWN if spec.source.startswith(start)), (None, None))
        return ModelInfo(spec.context_tokens or tokens, not spec.text_only, architecture)
    return ModelInfo()
