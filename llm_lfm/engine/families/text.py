"""Models that read only text: LFM2 and LFM2.5, and Llama-shaped ones such as SmolLM2."""

from collections.abc import Mapping
from typing import Any

from lfm_tasks import Request, Sampling

from .base import Layout, PatchConfig, Size, head_size_of
from .lfm2_vl import TRAINED_CONTEXT_TOKENS


class TextOnly:
    has_vision = False
    image_token_id = -1
    patch_config = PatchConfig(patch=1, merge=1, resample=0, mean=(), std=())
    strategy = "auto"
    boxes: str | None = None

    def __init__(self, config: Mapping[str, Any], processor: Mapping[str, Any]) -> None:
        text, is_lfm = config.get("text_config", config), str(config["model_type"]).startswith("lfm2")
        self.architecture = "lfm2" if is_lfm else "llama"
        self.width = int(text["hidden_size"])
        self.head_size = head_size_of(text)
        self.vocabulary_size = int(text["vocab_size"])
        self.max_positions = int(text.get("max_position_embeddings", TRAINED_CONTEXT_TOKENS if is_lfm else 2048))
        self.context_tokens = min(self.max_positions, TRAINED_CONTEXT_TOKENS)
        lfm_sampling = Sampling(temperature=0.1, top_k=50, repetition_penalty=1.05)
        self.free_text_sampling = lfm_sampling if is_lfm else Sampling(temperature=0)

    def layout(self, size: Size, request: Request) -> Layout:
        raise AssertionError("pictures are refused before they are planned")
