"""Local vision models for LangChain."""

from .bridge import LangChainEngine, task_runnable
from .chat_model import ChatLFM
from .translate import image_block

__all__ = ["ChatLFM", "LangChainEngine", "image_block", "task_runnable"]
