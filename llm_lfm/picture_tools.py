"""Tools with which a text-only model can list the pictures in one folder and ask questions about them."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lfm_tasks.errors import RequestError, TaskError

MAX_LISTED = 200
ANSWER_TOKENS = 512


class PictureTools:
    """A model chooses the paths, so each must still be inside the folder after its symlinks are resolved."""

    def __init__(self, folder: str | os.PathLike[str], model: str) -> None:
        self._folder = Path(folder).expanduser().resolve()
        self._model = model
        if not os.fspath(folder) or not self._folder.is_dir():
            raise RequestError(f"{os.fspath(folder)!r} is not a folder. Name the one whose pictures may be looked at.")

    def look(self, path: str, question: str) -> str:
        from lfm_tasks import TextTask, open_pages, run

        from .engines import load

        if (found := self._find_file(path)) is None:
            return f"Error: the folder has no picture {path!r}. Use a path from the list of pictures."
        engine = load(self._model)
        try:
            return run(TextTask(question), engine, open_pages(found, name=path), max_tokens=ANSWER_TOKENS).value
        except TaskError as error:
            return f"Error: {error}"

    def pictures(self, containing: str) -> str:
        names = (path.relative_to(self._folder).as_posix() for path in self._picture_paths())
        matches = (name for name in names if containing.lower() in name.lower() and self._find_file(name))
        found = list(islice(matches, MAX_LISTED + 1))
        more = ["(There are more. Narrow the list with `containing`.)"] if len(found) > MAX_LISTED else []
        return "\n".join([*found[:MAX_LISTED], *more]) or "(No pictures.)"

    def _picture_paths(self) -> Iterator[Path]:
        """Unlike a job, this follows no link to a folder, because that could lead outside."""
        from lfm_tasks.jobs.ignored import is_ignored_file, is_ignored_folder
        from lfm_tasks.media.readers import ENDINGS

        for home, folders, names in os.walk(self._folder):
            folders[:] = sorted(name for name in folders if not is_ignored_folder(Path(home).name, name))
            paths = (Path(home, name) for name in sorted(names) if not (name.startswith("._") or is_ignored_file(name)))
            yield from (path for path in paths if path.suffix.lower() in ENDINGS)

    def _find_file(self, path: str) -> Path | None:
        try:
            found = (self._folder / path).resolve()
            return found if found.is_relative_to(self._folder) and found.is_file() else None
        except (OSError, ValueError, RuntimeError):
            return None
