"""OpenAI's /v1/embeddings and Ollama's /api/embed."""

import base64
import re
import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from lfm_tasks import Image, Message, Request, Usage
from lfm_tasks.limits import check_count

from ..engine.arrays import Floats
from .bodies import Body, OptionRules
from .encoding import Json
from .errors import invalid
from .exchange import Exchange
from .ollama_options import OllamaBody, translate_options
from .settings import MAX_EMBEDDING_INPUTS
from .turns import inline_bytes

PICTURE_SUFFIX = "-image"  # llm's embedding models have it too.
_DATA_URL = re.compile(r"data:[^\s,]*;base64,", re.IGNORECASE)  # A text may also begin with "Data:".


class Inputs(Body):
    model: str
    input: Annotated[list[Any], BeforeValidator(lambda text: [text] if isinstance(text, str) else text)] = []
    dimensions: int | None = None


class EmbeddingsBody(Inputs):
    encoding_format: Literal["float", "base64"] = "float"


class EmbedBody(Inputs, OllamaBody):
    pass


def openai_embeddings(exchange: Exchange) -> Json:
    body = EmbeddingsBody.of(exchange)
    OptionRules(accepted=("user",), takes_ours=False).apply(body.others, exchange)
    if not body.input:
        raise invalid("input", "input is empty. Give a text or a picture.")
    vectors, tokens = _embed(body, exchange, None)
    is_base64 = body.encoding_format == "base64"
    encoded = [base64.b64encode(row.astype("<f4").tobytes()).decode() if is_base64 else row.tolist() for row in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(encoded)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": body.model, "data": data, "usage": usage}


def ollama_embed(exchange: Exchange) -> Json:
    body = EmbedBody.of(exchange)
    OptionRules(accepted=("truncate",), takes_ours=False).apply(body.others, exchange)
    translate_options(body.options, exchange)  # Some clients always send sampling options, which change no vector.
    vectors, tokens = _embed(body, exchange, body.keep_alive_seconds)
    return {
        "model": body.model,
        "embeddings": [vector.tolist() for vector in vectors],
        "total_duration": round((time.perf_counter() - exchange.started) * 1e9),
        "load_duration": round(exchange.load_seconds * 1e9),
        "prompt_eval_count": tokens,
    }


def _embed(body: Inputs, exchange: Exchange, keep_alive_seconds: float | None) -> tuple[list[Floats], int]:
    """Return the vectors, and the number of tokens in their prompts."""
    name = body.model.removesuffix(":latest")
    wants_pictures = name.endswith(PICTURE_SUFFIX) and name not in exchange.models.specs()
    spec = exchange.find_model(name.removesuffix(PICTURE_SUFFIX) if wants_pictures else body.model)
    inputs, vectors, tokens = _inputs(body.input, wants_pictures), [], 0
    started = time.perf_counter()
    with exchange.models.using(spec, keep_alive_seconds) as engine:
        exchange.load_seconds = time.perf_counter() - started
        for item in inputs:
            vectors.append(engine.embed_image(item) if isinstance(item, Image) else engine.embed(item))
            tokens += engine.count_tokens(Request([Message("user", [item])], detail="low"))
            if body.dimensions not in (None, width := len(vectors[0])):
                raise invalid("dimensions", f"{spec.name}'s vectors have {width} dimensions. Leave out dimensions.")
    exchange.log.usage = Usage(prompt_tokens=tokens)
    return vectors, tokens


def _inputs(given: Sequence[Any], wants_pictures: bool) -> Sequence[str | Image]:
    check_count(len(given), MAX_EMBEDDING_INPUTS, "inputs")
    if not all(isinstance(text, str) for text in given):
        advice = "With LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False."
        raise invalid("input", f"input takes texts or data URLs, and no token ids. {advice}")
    are_pictures = {wants_pictures or bool(_DATA_URL.match(text)) for text in given}
    if len(are_pictures) > 1:
        raise invalid("input", "The vectors of texts and of pictures cannot be compared. Send only one kind.")
    if True not in are_pictures:
        return given
    names = (f"Input {number}" for number in range(1, len(given) + 1))
    return [Image.open(inline_bytes(text, name), name=name) for text, name in zip(given, names, strict=True)]
