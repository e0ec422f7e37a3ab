"""Local vision models for LangChain."""

from .chat_model import ChatLFM
from .embeddings import LFMImageEmbeddings
from .langchain_engine import LangChainEngine, task_runnable
from .tools import look_tools
from .translate import image_block

__all__ = ["ChatLFM", "LFMImageEmbeddings", "LangChainEngine", "image_block", "look_tools", "task_runnable"]
