"""The one generation loop."""

import time
from dataclasses import replace

from lfm_tasks import Request, Result, Sampling
from lfm_tasks.errors import ContextOverflow, warn
from lfm_tasks.result import TokenChance

from . import scoring
from .drafting import Follower
from .language import Language
from .parts import Parts
from .prefill import Prefill
from .prompt import Prompt
from .sampling import Sampler
from .scheduler import Job
from .writer import FreeText, Writer

DEFAULT_MAX_TOKENS = 1024
TYPICAL_ANSWER_TOKENS = 128  # Room reserved up front; the buffers grow if an answer is longer.


def generate(parts: Parts, prefill: Prefill, writer: Writer, request: Request, *, drafts: bool = False) -> Job[Result]:
    """With `drafts`, each piece of text is the whole answer so far."""
    prompt, given_characters = prefill.prompt, 0
    state = parts.decoder.new_state(len(prompt.tokens) + TYPICAL_ANSWER_TOKENS)
    try:
        logits = yield from prefill.run(state)
        started, revisions, prompt_end = time.perf_counter(), 0, state.mark()
        text_tokens = prompt.tokens[prompt.tokens != parts.language.family.image_token_id].tolist()
        follower = Follower(parts.decoder, state, text_tokens, logits, skim=writer.can_skim)
        while writer.finish is None:
            if revisions != writer.revisions:
                follower.restart()
                revisions = writer.revisions
            if text := writer.advance((yield from follower.logits_after(writer.tokens))):
                given_characters += len(text)
                yield text
            elif drafts and hasattr(writer, "draft"):
                yield writer.draft()
        if isinstance(writer, FreeText):
            follower.settle()
            prefill.keep_answer(writer.tokens)
        seconds = time.perf_counter() - started
        chances: tuple[TokenChance, ...] = ()
        if request.wants_logprobs:
            state.rewind(prompt_end)
            chances = yield from scoring.token_chances(parts, state, logits, writer.tokens, request.top_logprobs)
        if rest := writer.text[given_characters:]:
            yield rest
    finally:
        state.release()
    usage = replace(
        prefill.usage,
        completion_tokens=len(writer.tokens),
        forced_tokens=writer.forced_tokens,
        drafted_tokens=follower.drafted_tokens,
        decode_seconds=seconds,
    )
    return Result(
        text=writer.text,
        finish=writer.finish,
        closed=writer.closed,
        tool_calls=writer.tool_calls,
        usage=usage,
        probabilities=writer.probabilities,
        logprobs=chances,
    )


def make_writer(language: Language, request: Request, prompt: Prompt, model: str) -> Writer:
    """Everything that can be refused without running the model is refused here."""
    if request.strategy in ("whole", "fields"):
        warn(f"An engine answers in a single pass, so strategy {request.strategy} has no effect. Use lfm_tasks.run.")
    room = require_room(language, prompt, request.sampling.max_tokens or 1, model)
    budget = request.sampling.max_tokens or min(room, DEFAULT_MAX_TOKENS)
    sampler = Sampler(_settled(language, request), prompt.tokens)
    answer = None if request.must_call else _answer_writer(language, request, prompt, model, sampler, budget)
    if answer and not request.may_call:
        return answer

    from .calling import CallsOrAnswer

    return CallsOrAnswer(language, request, answer, sampler, Sampler(request.sampling, prompt.tokens), budget)


def _answer_writer(
    language: Language, request: Request, prompt: Prompt, model: str, sampler: Sampler, budget: int
) -> Writer:
    if request.grammar is None:
        lead = "" if request.raw else language.template.lead
        return FreeText(language, sampler, budget, request.sampling.stop, lead)

    from .constraint.writer import Constrained

    constraint, asked = language.grammars.compile(request.grammar, raw=request.raw), request.sampling.max_tokens
    room = require_room(language, prompt, asked or constraint.shortest_tokens, model)
    budget = asked or min(room, DEFAULT_MAX_TOKENS + 4 * constraint.shortest_tokens)
    return Constrained(constraint, sampler, budget, close=request.on_length == "close")


def require_room(language: Language, prompt: Prompt, answer_tokens: int, model: str) -> int:
    """Return how many tokens fit after the prompt."""
    limit, length = language.family.context_tokens, len(prompt.tokens)
    if length + answer_tokens <= limit:
        return limit - length
    fixes = ["lower max_tokens"] if length < limit and answer_tokens > 1 else []
    fixes += ["send fewer pictures", "lower detail or max_tiles"] if prompt.pictures else []
    raise ContextOverflow(
        f"The request needs {length + answer_tokens:,} tokens ({length - prompt.image_tokens:,} of text, "
        f"{prompt.image_tokens:,} of pictures, {answer_tokens:,} for the answer) and {model} holds {limit:,}. "
        f"To fit, {', '.join([*fixes, 'or shorten the text'] if fixes else ['shorten the text'])}."
    )


def _settled(language: Language, request: Request) -> Sampling:
    given = request.sampling.given()
    sampling = replace(language.free_text_sampling if request.grammar is None else Sampling(), **given)
    idle = [name for name in ("top_p", "top_k", "min_p") if name in given]
    if idle and not sampling.temperature:
        warn(f"This answer is greedy, so {' and '.join(idle)} will have no effect. Set temperature above 0.")
    return sampling
