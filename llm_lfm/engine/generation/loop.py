"""The generation loop, and the choice of a writer for each request."""

import time
from contextlib import closing
from dataclasses import replace

from lfm_tasks import Reasoning, Request, Result, Sampling, Usage
from lfm_tasks.errors import ContextOverflow, Truncated, warn
from lfm_tasks.result import TokenLogprob

from ..processor import Processor
from ..prompt.builder import Prompt
from ..sampling import Sampler
from . import scoring
from .loaded_model import LoadedModel
from .prefill import Prefill
from .reasoning_writer import MARKER_TOKENS, ReasoningWriter
from .scheduler import Steps
from .speculation import SpeculativeDecoder
from .text_writer import TextWriter, Writer

DEFAULT_MAX_TOKENS = 1024
DEFAULT_MAX_REASONING_TOKENS = 4096
TYPICAL_ANSWER_TOKENS = 128  # A new state reserves this much room, and grows if the answer is longer.


def generate(model: LoadedModel, prefill: Prefill, writer: Writer, request: Request, partials: bool) -> Steps[Result]:
    """Yield any reasoning, then the answer, in pieces. With `partials`, each piece of it is the whole answer so far."""
    prompt, yielded_characters = prefill.prompt, 0
    with closing(model.decoder.new_state(len(prompt.tokens) + TYPICAL_ANSWER_TOKENS)) as state:
        logits = yield from prefill.run(state)
        started = time.perf_counter()
        text_tokens = prompt.tokens[prompt.tokens != model.processor.family.image_token_id].tolist()
        speculation = SpeculativeDecoder(model.decoder, state, text_tokens, logits, writer.top_logits_only)
        backtracks = answer_start = 0
        while writer.finish is None:
            if backtracks != writer.backtracks:
                speculation.restart()
                backtracks = writer.backtracks
            try:
                text = writer.advance((yield from speculation.logits_after(writer.tokens)))
            except Truncated as error:
                seconds = time.perf_counter() - started
                error.usage = prefill.usage + Usage(completion_tokens=len(writer.tokens), decode_seconds=seconds)
                raise
            if answer_start != writer.answer_start:
                speculation.start_answer()
                answer_start = writer.answer_start
            if text:
                yielded_characters += 0 if isinstance(text, Reasoning) else len(text)
                yield text
            elif partials and not request.may_call:
                yield writer.partial_text()
        if writer.is_free_text:
            speculation.drop_guesses()
            prefill.cache_answer(writer.tokens)
        seconds = time.perf_counter() - started
        logprobs: tuple[TokenLogprob, ...] = ()
        if request.wants_logprobs:
            logits, answer = speculation.rewind_to_answer(), writer.tokens[answer_start:]
            logprobs = yield from scoring.token_logprobs(model, state, logits, answer, request.top_logprobs)
        result = writer.result()
        if rest := result.text[yielded_characters:]:
            yield rest
    usage = Usage(
        completion_tokens=len(writer.tokens), drafted_tokens=speculation.drafted_tokens, decode_seconds=seconds
    )
    return replace(result, usage=prefill.usage + result.usage + usage, logprobs=logprobs)


def make_writer(processor: Processor, request: Request, prompt: Prompt, name: str) -> Writer:
    """Choose the request's writer. Every error that can be found without running the model is raised here."""
    if request.strategy in ("whole", "fields", "grounded"):
        warn(f"An engine answers in a single pass, so strategy {request.strategy} has no effect. Use lfm_tasks.run.")
    if request.locale:
        warn("An engine reads no dates or amounts, so locale has no effect. Use lfm_tasks.run.")
    room = require_room(processor, prompt, request.sampling.max_tokens or 1, name)
    budget = request.sampling.max_tokens or min(room, DEFAULT_MAX_TOKENS)
    sampling = _effective_sampling(processor, request)
    sampler = Sampler(sampling, prompt.tokens)
    writer = None if request.must_call else _answer_writer(processor, request, prompt, name, sampler, budget)
    if writer is None or request.may_call:
        from .tool_writer import ToolWriter

        writer = ToolWriter(processor, request, writer, sampler, Sampler(request.sampling, prompt.tokens), budget)
    if processor.tokenizer.think is None:
        return writer
    # Reasoning is free text even before a structured answer, and greedy text would loop without the model's penalty.
    penalty = sampling.repetition_penalty or processor.free_text_sampling.repetition_penalty
    sampler = Sampler(replace(sampling, repetition_penalty=penalty), prompt.tokens)
    limit = request.sampling.max_reasoning_tokens
    budget = min(room - writer.budget, DEFAULT_MAX_REASONING_TOKENS if limit is None else limit)
    return ReasoningWriter(processor, prompt.tokens, writer, sampler, budget, wants_logprobs=request.wants_logprobs)


def _answer_writer(
    processor: Processor, request: Request, prompt: Prompt, name: str, sampler: Sampler, budget: int
) -> Writer:
    if request.grammar is None:
        answer_prefix = "" if request.raw else processor.template.answer_prefix
        # A SentencePiece word brings its own space, so an answer may start with more spaces than the template has.
        strips_spaces = processor.tokenizer.is_sentencepiece and not request.raw
        return TextWriter(processor, sampler, budget, request.sampling.stop, answer_prefix, strips_spaces=strips_spaces)

    from ..constraint.structured_writer import StructuredWriter

    constraint = processor.grammars.compile(request.grammar, raw=request.raw)
    room = require_room(processor, prompt, request.sampling.max_tokens or constraint.shortest_tokens, name)
    budget = request.sampling.max_tokens or min(room, DEFAULT_MAX_TOKENS + 4 * constraint.shortest_tokens)
    return StructuredWriter(constraint, sampler, budget, close=request.on_length == "close")


def require_room(processor: Processor, prompt: Prompt, answer_tokens: int, name: str) -> int:
    """Return how many tokens fit after the prompt. Raises `ContextOverflow` if `answer_tokens` do not."""
    limit, length = processor.family.context_tokens, len(prompt.tokens)
    markers = MARKER_TOKENS if processor.tokenizer.think and answer_tokens else 0
    if length + markers + answer_tokens <= limit:
        return limit - length - markers
    fixes = ["lower max_tokens"] if length < limit and answer_tokens > 1 else []
    fixes += ["send fewer pictures", "lower detail or max_tiles"] if prompt.pictures else []
    fixes.append("or shorten the text" if fixes else "shorten the text")
    answer_tokens += markers
    raise ContextOverflow(
        f"The request needs {length + answer_tokens:,} tokens ({length - prompt.image_tokens:,} of text, "
        f"{prompt.image_tokens:,} of pictures, {answer_tokens:,} for the answer) and {name} holds {limit:,}. "
        f"To fit, {', '.join(fixes)}."
    )


def _effective_sampling(processor: Processor, request: Request) -> Sampling:
    given = request.sampling.given()
    sampling = replace(processor.free_text_sampling if request.grammar is None else Sampling(), **given)
    ignored = [name for name in ("top_p", "top_k", "min_p") if name in given]
    if ignored and not sampling.temperature:
        warn(f"This answer is greedy, so {' and '.join(ignored)} will have no effect. Set temperature above 0.")
    return sampling
