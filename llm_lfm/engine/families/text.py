"""Models that read only text: LFM2 and LFM2.5, and Llama-shaped ones such as SmolLM2."""

from lfm_tasks import Sampling

from .base import TRAINED_CONTEXT_TOKENS, Config, Family


class TextOnly(Family):
    def __init__(self, config: Config, images: Config) -> None:
        is_lfm = str(config["model_type"]).startswith("lfm2")
        super().__init__(config.get("text_config", config), TRAINED_CONTEXT_TOKENS if is_lfm else 2048)
        self.architecture = "lfm2" if is_lfm else "llama"
        if is_lfm:
            self.free_text_sampling = Sampling(temperature=0.1, top_k=50, repetition_penalty=1.05)
