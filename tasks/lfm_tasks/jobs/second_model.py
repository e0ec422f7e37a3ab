"""The second model of a job. A local one is loaded only when a row needs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..engine import Engine, is_engine
from ..errors import ModelError, RequestError, UnsupportedGrammar, first_line
from ..hosted import ModelWrapper
from .dispatcher import Dispatcher
from .executors import Executor, ThreadExecutor
from .worker import EngineOrLoader, JobInfo, JobSpec

SAME_MODEL = "The second model is the same as the first, and would only repeat its answers. Escalate to another."


@dataclass(frozen=True)
class NamedLoader:
    """A loader that tells its engine's name without loading it."""

    name: str
    load: Callable[[], Engine]

    def __call__(self) -> Engine:
        return self.load()


class SecondModel:
    """An engine is checked at once, and is used in this process. A loader runs where the first model does."""

    def __init__(
        self, engine: EngineOrLoader, first: JobSpec, concurrency: int | None, start: Callable[[JobSpec], Executor]
    ) -> None:
        if engine is first.engine:
            raise RequestError(SAME_MODEL)
        if not (is_engine(engine) or callable(engine)):
            raise RequestError(f'escalate takes an engine, such as LLMEngine("gpt-4o"), or a loader; got {engine!r}.')
        self._spec = replace(first, engine=engine, is_second=True)
        self._start = (lambda spec: ThreadExecutor(spec, concurrency)) if is_engine(engine) else start
        self._running: tuple[Executor, Dispatcher] | None = None
        self._first_hashes: dict[str, str] = {}
        self.name = engine.name if isinstance(engine, NamedLoader) else None  # Other loaders must run to tell theirs.
        if is_engine(engine):
            try:
                if isinstance(engine, ModelWrapper):
                    engine.require_key()  # Its first request may be hours away.
                self._open()
            except (RequestError, ModelError, UnsupportedGrammar) as error:
                raise RequestError(f"The second model cannot do this job. {error}") from error

    def refuse_same_as(self, first: JobInfo) -> None:
        self._first_hashes = first.job_hashes
        if self._running and self._running[0].info.job_hashes == first.job_hashes:
            self.close()
            raise RequestError(SAME_MODEL)

    def dispatcher(self) -> Dispatcher:
        """Load the model if need be. Raises `ModelError` if that fails, and `RequestError` if it is the first one."""
        if self._running:
            return self._running[1]
        try:
            executor, dispatcher = self._open()
        except Exception as error:  # A loader may raise anything, and the first answers must stay whatever it is.
            raise ModelError(f"It could not be loaded: {first_line(error)}") from error
        if executor.info.job_hashes == self._first_hashes:
            raise RequestError(SAME_MODEL)
        return dispatcher

    def finish(self) -> None:
        """Wait for the answers that are in flight."""
        if self._running:
            self._running[1].finish()

    def close(self) -> None:
        """Stop the model, and deliver the answers that it has finished. It may be started again."""
        if self._running:
            (_, dispatcher), self._running = self._running, None
            dispatcher.close()

    def _open(self) -> tuple[Executor, Dispatcher]:
        executor = self._start(self._spec)
        self._running, self.name = (executor, Dispatcher(executor)), self.name or executor.info.model
        return self._running
