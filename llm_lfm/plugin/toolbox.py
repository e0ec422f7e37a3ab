"""The toolbox with which any llm model can ask a local vision model about pictures."""

import llm

from lfm_tasks.errors import RequestError

from .. import roster
from ..picture_tools import PictureTools
from .errors import LlmError


class Look(llm.Toolbox):
    """Answer questions about the pictures in one folder, on this machine: -T 'Look("photos")'"""

    def __init__(self, folder: str = "", model: str = roster.DEFAULT_MODEL) -> None:
        try:
            self._tools = PictureTools(folder, model)
        except RequestError as error:
            raise LlmError(f"{error} Write it as: -T 'Look(\"photos\")'") from None

    def look(self, path: str, question: str) -> str:
        """Look at a picture or PDF, and answer one simple question about it."""
        return self._tools.look(path, question)

    def list_pictures(self, containing: str = "") -> str:
        """List the paths of the pictures that can be looked at, or of those whose path contains some text."""
        return self._tools.pictures(containing)
