"""Give each file one URI, however its path was written."""

# ruff: noqa: PTH112, PTH118, PTH208 (pathlib is too slow for 100,000 names)
import os
import unicodedata
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_from_bytes


class UriResolver:
    """It remembers the folders that it has looked at, so make a new one for each scan."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}
        self._listings: dict[str, tuple[frozenset[str], dict[str, str]]] = {}

    def uri_of(self, path: str) -> str:
        """A link to a folder has its target's URI, and a link to a file has a URI of its own."""
        if os.name == "nt":
            return Path(path).resolve().as_uri()
        if os.path.isdir(path):
            absolute = self._real_folder(path)
        else:
            folder, name = os.path.split(path.replace("\0", ""))
            absolute = self._join(self._real_folder(folder), name)
        return "file://" + quote_from_bytes(os.fsencode(absolute))

    def _real_folder(self, folder: str) -> str:
        if folder not in self._folders:
            real = "/"
            for name in Path(os.path.realpath(folder)).parts[1:]:
                real = self._join(real, name)
            self._folders[folder] = real
        return self._folders[folder]

    def _join(self, folder: str, name: str) -> str:
        """Spell the name as the folder lists it. macOS and memory cards accept any case, and macOS any Unicode form."""
        path, other_case = os.path.join(folder, name), name.swapcase()
        # Listing a large folder is slow, and is needless if the disk knows the name in only one case.
        if name.isascii() and (other_case == name or not os.path.lexists(os.path.join(folder, other_case))):
            return path
        if folder not in self._listings:
            listed: list[str] = []
            with suppress(OSError, ValueError):
                listed = os.listdir(folder)
            self._listings[folder] = frozenset(listed), {_folded(entry): entry for entry in listed}
        exact, by_folded = self._listings[folder]
        if name in exact or not os.path.lexists(path):
            return path
        return os.path.join(folder, by_folded.get(_folded(name), name))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())
