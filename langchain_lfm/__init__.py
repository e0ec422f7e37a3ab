"""Local vision models for LangChain."""

from .bridge import LangChainEngine, task_runnable
from .chat_model import ChatLFM
from .embeddings import LFMImageEmbeddings
from .tools import look_tools
from .translate import image_block

__all__ = ["ChatLFM", "LFMImageEmbeddings", "LangChainEngine", "image_block", "look_tools", "task_runnable"]
