"""Vectors that find look-alike pictures."""

import os
from collections.abc import Iterable
from typing import Any

import pydantic
from langchain_core.embeddings import Embeddings

from lfm_tasks import Image, RequestError
from llm_lfm import engines, roster

from .errors import langchain_errors


class LFMImageEmbeddings(pydantic.BaseModel, Embeddings):
    """The same vectors as llm's `MODEL-image`. Documents and queries are pictures: data URLs, or paths if allowed."""

    model_config = pydantic.ConfigDict(extra="forbid")

    model: str = roster.DEFAULT_MODEL
    threads: int | None = pydantic.Field(default=None, ge=1)
    allow_local_files: bool = False
    """Read documents and queries as paths. It is off by default, because queries often come from untrusted users."""

    def embed_image(self, uris: Iterable[Any]) -> list[list[float]]:
        """Takes paths, bytes, data URLs or Pillow images from your own code."""
        with langchain_errors():
            if isinstance(uris, str | bytes | os.PathLike):
                raise RequestError("embed_image takes a list of pictures. Put this one in a list.")
            return [self._vector(Image.open(uri)) for uri in uris]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        with langchain_errors():
            for text in texts:
                is_file = self.allow_local_files and os.path.isfile(text)  # noqa: PTH113 (never raises)
                if isinstance(text, str) and not is_file and not text.startswith("data:"):
                    raise RequestError(
                        f"These embeddings are of pictures, and cannot place the text {text[:60]!r}. "
                        "Give a data URL, or the path of a file with allow_local_files=True."
                    )
        return self.embed_image(texts)

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]

    def _vector(self, image: Image) -> list[float]:
        with langchain_errors(loading=True):
            engine = engines.load(self.model, threads=self.threads)
        return list(engine.embed_image(image).tolist())
