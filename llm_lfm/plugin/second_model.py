"""Find the model that `--escalate` names, and check it before any work starts."""

from dataclasses import replace

import llm

from lfm_tasks import Engine, RequestError
from lfm_tasks.errors import warn
from lfm_tasks.jobs.second_model import SAME_MODEL, NamedLoader

from .. import roster
from ..engine import preparing
from .llm_engine import LLMEngine, engine_loader, local_spec


def second_model(model: str, first: str, threads: int | None, workers: int | None) -> Engine | NamedLoader:
    """Return what `run_folder` escalates to. A local model is checked as far as that can be done without loading it."""
    spec, first_spec = local_spec(model), local_spec(first)
    if spec is None:
        engine = LLMEngine(model)
        if first_spec is None and llm.get_model(first).model_id == engine.name:
            raise RequestError(SAME_MODEL)
        return engine
    if first_spec and replace(first_spec, name=spec.name) == spec:
        raise RequestError(SAME_MODEL)
    if not spec.is_local and spec.name not in roster.read().models:
        preparing.prepare(spec, verify=False)  # Only the hub can tell a hub id from a misspelt name.
    if preparing.check(spec):
        warn(f"{spec.name} cannot see pictures, so it can answer only the tasks that read a document's words.")
    return NamedLoader(spec.name, engine_loader(model, threads, workers))
