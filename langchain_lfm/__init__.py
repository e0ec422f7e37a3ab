"""Local vision models for LangChain."""

from .chat_model import ChatLFM
from .translate import image_block

__all__ = ["ChatLFM", "image_block"]
