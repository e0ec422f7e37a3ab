"""Ask for the whole answer in one pass, and again if it is rejected."""

from collections.abc import Callable
from dataclasses import replace

from ..engine import Engine
from ..errors import ParseError
from ..grammar import JsonSchema
from ..request import Request
from ..result import Result, Usage

# A greedy pass would only repeat itself, so each retry samples more freely.
RETRY_TEMPERATURES = (0.7, 1.0)


def answer_whole(engine: Engine, request: Request, check: Callable[[Result], object] | None) -> Result:
    spent = Usage()
    retries = iter(RETRY_TEMPERATURES)
    while True:
        try:
            result = engine.generate(request)
            spent += result.usage
            if isinstance(request.grammar, JsonSchema):
                from ..schema.validation import validator_for

                validator_for(request.grammar).parse(result.text)
            if check:
                check(result)
            return replace(result, usage=spent)
        except ParseError:
            if (temperature := next(retries, None)) is None:
                raise
        sampling = request.sampling
        seed = ((sampling.seed or 0) + 1) % 2**64
        sampling = replace(sampling, temperature=max(temperature, sampling.temperature or 0), seed=seed)
        request = replace(request, sampling=sampling)
