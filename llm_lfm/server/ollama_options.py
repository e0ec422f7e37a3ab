"""Ollama's `options` and `keep_alive`."""

import math
import re
from contextlib import suppress
from typing import Any

from .bodies import Body, OptionRules
from .encoding import Json
from .errors import invalid
from .exchange import Exchange

# These tune Ollama's own runtime. The last three apply only to features that are off here.
RUNTIME_OPTIONS = (
    "num_ctx", "num_gpu", "num_thread", "num_batch", "num_gqa", "main_gpu", "low_vram", "numa", "f16_kv", "use_mmap",
    "use_mlock", "logits_all", "vocab_only", "embedding_only", "num_keep", "mirostat_tau", "mirostat_eta",
)  # fmt: skip
RULES = OptionRules(
    renamed={"num_predict": "max_tokens", "repeat_penalty": "repetition_penalty"},
    accepted=RUNTIME_OPTIONS,
    neutral={"mirostat": (0,), "tfs_z": (1,), "typical_p": (1,), "repeat_last_n": (-1,), "penalize_newline": (True,)},
)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = r"(\d{1,20}(?:\.\d{0,20})?)(ms|s|m|h)"


class OllamaBody(Body):
    model: str
    options: dict[str, Any] = {}
    keep_alive: Any = None

    @property
    def keep_alive_seconds(self) -> float | None:
        """It is given as seconds, or as a duration such as "1h30m"."""
        if self.keep_alive in (None, ""):
            return None
        if re.fullmatch(f"-?({_SPAN})+", text := str(self.keep_alive)):
            seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_SPAN, text))
            return -seconds if text.startswith("-") else seconds
        with suppress(ValueError):
            if math.isfinite(seconds := float(text)):
                return seconds
        raise invalid("keep_alive", f'keep_alive must be seconds, or a duration such as "5m"; got {text[:100]!r}.')


def translate_options(given: Json, exchange: Exchange, rules: OptionRules = RULES) -> Json:
    """To Ollama, a negative seed or limit means that there is none."""
    unset = [name for name in ("seed", "num_predict") if isinstance(given.get(name), int | float) and given[name] < 0]
    return rules.apply(given | dict.fromkeys(unset), exchange)
