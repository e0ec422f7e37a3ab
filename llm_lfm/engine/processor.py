"""The parts of a model that need no weights: its family, tokenizer, chat template and sampling defaults."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfm_tasks import ModelError, Sampling
from lfm_tasks.background import cached_property

from ..spec import ModelSpec
from .config_files import config_errors, read_json
from .families import family_of
from .families.base import Family
from .prompt.builder import PromptBuilder
from .prompt.template import ChatTemplate
from .prompt.tokenizer import Place, Tokenizer

if TYPE_CHECKING:
    from .constraint.matcher import Compiler


class Processor:
    """`end_tokens` end an answer; the first is the one that the chat template writes."""

    def __init__(self, folder: Path, spec: ModelSpec, family: Family | None = None) -> None:
        self.family = family or family_of(folder)
        if (spec.context_tokens or 0) > self.family.max_positions:
            raise ModelError(
                f"context_tokens is {spec.context_tokens:,}, but {spec.name} has {self.family.max_positions:,} "
                "positions. Lower it."
            )
        self.family.context_tokens = spec.context_tokens or self.family.context_tokens
        self.tokenizer = Tokenizer(Path(spec.tokenizer or folder))
        if self.tokenizer.size > self.family.vocabulary_size:
            raise ModelError(
                f"The tokenizer in {spec.tokenizer or folder} has {self.tokenizer.size} tokens, but the model only "
                f"{self.family.vocabulary_size}. Check that both belong together."
            )
        self.template = ChatTemplate(folder, Path(spec.chat_template) if spec.chat_template else None)
        self.prompts = PromptBuilder(self.tokenizer, self.template, self.family)
        if self.tokenizer.is_sentencepiece:
            self._fit_template_to_sentencepiece()
        self.opening_tokens = self.prompts.encode(self.template.opening)
        generation = read_json(folder / "generation_config.json", optional=True)
        with config_errors(folder / "generation_config.json"):
            self.end_tokens = self._end_tokens(generation.get("eos_token_id"))
            self.free_text_sampling = replace(_sampling(self.family.free_text_sampling, generation), **spec.sampling)
        if not self.end_tokens:
            raise ModelError(
                f"{folder} names no token that ends an answer. Set eos_token_id in generation_config.json."
            )

    @cached_property
    def grammars(self) -> "Compiler":
        from .constraint.matcher import Compiler

        return Compiler(self.tokenizer, self.end_tokens, self.template.answer_prefix)

    def _fit_template_to_sentencepiece(self) -> None:
        template, tokenizer = self.template, self.tokenizer
        # Llama 2's [/INST] belongs to the question, but it is what shows the cache where an earlier answer began.
        template.opening = template.opening or template.after_question
        if template.after_question.endswith(tuple(tokenizer.control)):
            # If the tokenizer adds a space after that control token, the model has learnt to write one.
            tokens = tokenizer.encode(template.answer_prefix + "a", Place.AFTER_CONTROL)
            template.answer_prefix = b"".join(map(tokenizer.token_bytes, tokens)).decode().removesuffix("a")

    def _end_tokens(self, declared: Any) -> tuple[int, ...]:
        # config.json is ignored, because its eos_token_id is often a class default that is wrong for chat.
        closing = self.prompts.encode(self.template.closing)[:1]
        eos = self.tokenizer.control.get(self.template.special_tokens.get("eos_token", ""))
        candidates = [*closing, *(declared if isinstance(declared, list) else [declared]), eos]
        control = set(self.tokenizer.control.values())
        return tuple(dict.fromkeys(token for token in candidates if token in control))


def _sampling(family_default: Sampling, generation: dict[str, Any]) -> Sampling:
    names = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    published = {name: generation[name] for name in names if generation.get(name) is not None}
    if generation.get("do_sample"):
        return replace(Sampling(temperature=1), **published)
    return replace(family_default, temperature=0) if "do_sample" in generation else family_default
