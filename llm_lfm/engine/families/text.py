"""Models that read only text: LFM2, LFM2.5 and LFM3, and Llama-shaped ones such as SmolLM2."""

from lfm_tasks import Sampling

from .base import TRAINED_CONTEXT_TOKENS, Config, Family

LFM3_SAMPLING = Sampling(temperature=0.1, top_k=50, repetition_penalty=1.1)  # Liquid4All/docs, lfm/models/lfm3-*.mdx
LFM_SAMPLING = {"lfm2": Sampling(temperature=0.1, top_k=50, repetition_penalty=1.05), "lfm3": LFM3_SAMPLING}


class TextOnly(Family):
    def __init__(self, config: Config, images: Config) -> None:
        self.architecture = next((name for name in LFM_SAMPLING if config["model_type"].startswith(name)), "llama")
        is_lfm = self.architecture in LFM_SAMPLING
        super().__init__(config.get("text_config", config), TRAINED_CONTEXT_TOKENS if is_lfm else 2048)
        if is_lfm:
            self.free_text_sampling = LFM_SAMPLING[self.architecture]
