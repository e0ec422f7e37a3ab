"""Get a valid answer from an engine. Tasks, llm and LangChain all go through these functions."""

from .pipeline import answer
from .streaming import answer_partials, answer_stream

__all__ = ["answer", "answer_partials", "answer_stream"]
