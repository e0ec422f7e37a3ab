"""Run enough requests at once to fill the engine's batches. LangChain's default is the core count, or no limit."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config

CONCURRENCY = 20  # The engine runs 16 requests in a step, and the next few are prepared meanwhile.
Configs = RunnableConfig | Sequence[RunnableConfig] | None


class FullBatches:
    """A mixin that sets the default `max_concurrency`. List it before the runnable's base class."""

    def batch(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return super().batch(inputs, _with_concurrency(config), **options)  # type: ignore[misc]

    def batch_as_completed(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return super().batch_as_completed(inputs, _with_concurrency(config), **options)  # type: ignore[misc]

    async def abatch(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return await super().abatch(inputs, _with_concurrency(config), **options)  # type: ignore[misc]

    def abatch_as_completed(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return super().abatch_as_completed(inputs, _with_concurrency(config), **options)  # type: ignore[misc]


def _with_concurrency(config: Configs) -> Any:
    if isinstance(config, Sequence):
        return list(map(_with_concurrency, config))
    return {**(config or {}), "max_concurrency": ensure_config(config).get("max_concurrency") or CONCURRENCY}
