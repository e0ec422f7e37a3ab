"""Facts about a model that are available without loading or downloading it."""

from contextlib import suppress
from pathlib import Path

from lfm_tasks.errors import TaskError

from .. import roster
from .families import family_of
from .store import entries, exports

# The context lengths of models that are not downloaded yet, by the start of their hub id.
_CONTEXT_TOKENS = {"LiquidAI/LFM": 32_768, "HuggingFaceTB/SmolVLM-": 8192, "HuggingFaceTB/SmolLM2": 8192}


def model_info(model: str) -> tuple[int | None, bool]:
    """The model's context length, or None if that is unknown, and whether it takes pictures."""
    with suppress(TaskError, OSError):
        spec = roster.resolve(model)
        if spec.is_local and exports.is_export(Path(spec.source)):
            spec = exports.with_settings(spec, exports.read(spec, verify=False))
        for folder in (entries.entry_of(spec), *([Path(spec.source)] if spec.is_local else [])):
            with suppress(TaskError):
                family = family_of(folder)
                return spec.context_tokens or family.context_tokens, family.has_vision and not spec.text_only
        known = next((tokens for start, tokens in _CONTEXT_TOKENS.items() if spec.source.startswith(start)), None)
        return spec.context_tokens or known, not spec.text_only
    return None, True
