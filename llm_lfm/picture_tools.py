"""Sight for a text-only model: questions about the pictures in one folder, and no others."""

import os
from itertools import islice
from pathlib import Path

from lfm_tasks.errors import RequestError, TaskError

MAX_LISTED = 200
ANSWER_TOKENS = 512


class PictureTools:
    """A model chooses the paths, so each is checked after its links are followed."""

    def __init__(self, folder: str | os.PathLike[str], model: str) -> None:
        self._folder = Path(folder).expanduser().resolve()
        self._model = model
        if not os.fspath(folder) or not self._folder.is_dir():
            raise RequestError(f"{os.fspath(folder)!r} is not a folder. Name the one whose pictures may be looked at.")

    def look(self, path: str, question: str) -> str:
        from lfm_tasks import TextTask, open_pages, run

        from .engines import load

        if (found := self._inside(path)) is None:
            return f"Error: the folder has no picture {path!r}. Use a path from the list of pictures."
        engine = load(self._model)
        try:
            return run(TextTask(question), engine, open_pages(found, name=path), max_tokens=ANSWER_TOKENS).value
        except TaskError as error:
            return f"Error: {error}"

    def pictures(self, containing: str) -> str:
        from lfm_tasks.media.readers import ENDINGS

        paths = (Path(home, name) for home, _, names in os.walk(self._folder) for name in sorted(names))
        names = (path.relative_to(self._folder).as_posix() for path in paths if path.suffix.lower() in ENDINGS)
        found = list(islice((n for n in names if containing.lower() in n.lower() and self._inside(n)), MAX_LISTED + 1))
        more = ["(There are more. Narrow the list with `containing`.)"] if len(found) > MAX_LISTED else []
        return "\n".join([*found[:MAX_LISTED], *more]) or "(No pictures.)"

    def _inside(self, path: str) -> Path | None:
        try:
            found = (self._folder / path).resolve()
            return found if found.is_relative_to(self._folder) and found.is_file() else None
        except (OSError, ValueError, RuntimeError):
            return None
