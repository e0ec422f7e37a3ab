"""LangChain sizes a batch by the core count, or not at all. The engine wants enough requests to fill its steps."""

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config

CONCURRENCY = 20  # The engine steps 16 together, and the next few get ready meanwhile.
Configs = RunnableConfig | Sequence[RunnableConfig] | None


class FullBatches:
    """Put it before a runnable's base class. The caller's own `max_concurrency` still holds."""

    def batch(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return super().batch(inputs, _filled(config), **options)  # type: ignore[misc]

    def batch_as_completed(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return super().batch_as_completed(inputs, _filled(config), **options)  # type: ignore[misc]

    async def abatch(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return await super().abatch(inputs, _filled(config), **options)  # type: ignore[misc]

    def abatch_as_completed(self, inputs: Any, config: Configs = None, **options: Any) -> Any:
        return super().abatch_as_completed(inputs, _filled(config), **options)  # type: ignore[misc]


def _filled(config: Configs) -> Any:
    if isinstance(config, Sequence):
        return list(map(_filled, config))
    return {**(config or {}), "max_concurrency": ensure_config(config).get("max_concurrency") or CONCURRENCY}
