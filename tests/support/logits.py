"""Read a model's logits at every position, where its engine gives only those of the last."""

import numpy as np

from llm_lfm.engine.graphs.decoder.base import StepInput

from . import internals


def teacher_forced_logits(engine, request, following=(), *, top_logits_only=False):
    """One row for each token of the prompt and of `following`. The request must have one picture, of one view."""
    engine.next_token_logits(request)  # This puts the picture's features into the cache.
    inner = internals(engine)
    prompt = inner.prompt(request)
    tokens, [picture] = np.array([*prompt.tokens, *following]), prompt.pictures
    embeddings = inner.decoder.embed(tokens)
    embeddings[tokens == inner.processor.family.image_token_id] = inner.cache.features(picture, picture.views[0])
    state = inner.decoder.new_state(len(tokens))
    [output] = inner.decoder.step([StepInput(state, embeddings, range(len(tokens)), top_logits_only=top_logits_only)])
    state.close()
    return output.logits
