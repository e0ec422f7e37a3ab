"""Our vision models as llm's embedding models."""

from collections.abc import Iterable, Iterator
from typing import Any

from llm.models import EmbeddingModel

from lfm_tasks.errors import TaskError

from .errors import LlmError

SUFFIX = "-image"


class LfmImageEmbeddings(EmbeddingModel):
    supports_text = False
    supports_binary = True
    batch_size = 1  # llm saves whole batches, so in a larger one a bad file would lose the other vectors.

    def __init__(self, model: str) -> None:
        self.model_id = model + SUFFIX
        self._model = model

    def _check(self, item: str | bytes) -> None:
        if isinstance(item, str):
            raise LlmError(
                f"{self.model_id} embeds pictures, not text. Give a picture with --binary. "
                "To search by words, caption the pictures: llm lfm run caption FOLDER --out photos.db"
            )

    def embed_batch(self, items: Iterable[str | bytes], **unused_key: Any) -> Iterator[list[float]]:
        from lfm_tasks import Image

        from ..engines import load

        for item in items:
            self._check(item)
            try:
                yield load(self._model).embed_image(Image.open(item, name=f"A file of {len(item):,} bytes")).tolist()
            except TaskError as error:
                raise LlmError(str(error)) from error
