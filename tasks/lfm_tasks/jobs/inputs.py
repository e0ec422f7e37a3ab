"""Find the pictures among files, folders, patterns and lists."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote_from_bytes

from ..errors import RequestError, first_line
from ..media.readers import ENDINGS, reader_for
from ..text_files import decode_text

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.~-]+")  # Quoting would not change it, and is slow.
Folder = tuple[int, int]  # Device and inode.


class InputFile(NamedTuple):
    """`path` is as the user would write it. A `problem` is something that could not be read."""

    kind: Literal["picture", "problem", "folder", "other"]
    path: str
    uri: str
    size: int | None = None
    mtime_ns: int | None = None
    problem: str | None = None

    @property
    def name(self) -> str:
        """The path as valid text. `uri` keeps the bytes of a name that is not."""
        return os.fsencode(self.path).decode(errors="backslashreplace")


def uri_of(path: str) -> str:
    return (
        Path(path).resolve().as_uri() if os.name == "nt" else "file://" + quote_from_bytes(os.fsencode(_absolute(path)))
    )


def require_found(sources: Iterable[str]) -> None:
    for source in sources:
        if next(_matches(source), None) is None:
            what = "matches no file" if glob.has_magic(source) else "does not exist"
            raise RequestError(f"{source} {what}. Give a picture, a PDF, a folder or a pattern.")


class InputFinder:
    def __init__(self, *, recursive: bool) -> None:
        self._recursive = recursive
        self._followed: set[Folder] = set()

    def files(self, sources: Iterable[str], listed: Iterable[str]) -> Iterator[InputFile]:
        """A `listed` path is never a pattern, and one that is missing is a problem."""
        self._followed.clear()
        for source in sources:
            for path in _matches(source):
                yield from self._visit(path, uri_of(path), (), is_named=True)
        for path in listed:
            yield from self._visit(path, uri_of(path), (), is_named=True)

    def _visit(self, path: str, uri: str, above: tuple[Folder, ...], *, is_named: bool) -> Iterator[InputFile]:
        looks_right = path[path.rfind(".") :].lower() in ENDINGS and not uri.rpartition("/")[2].startswith("._")
        try:
            facts = os.stat(path)
        except (OSError, ValueError) as error:
            is_wanted = looks_right or is_named or isinstance(error, PermissionError)
            yield _problem(path, uri, "file", error) if is_wanted else InputFile("other", path, uri)
            return
        if not stat.S_ISDIR(facts.st_mode):
            is_picture = stat.S_ISREG(facts.st_mode) and (looks_right or _starts_like_a_picture(path))
            yield InputFile("picture" if is_picture else "other", path, uri, facts.st_size, facts.st_mtime_ns)
        elif (is_named or self._recursive) and self._may_enter(path, folder := (facts.st_dev, facts.st_ino), above):
            try:
                names = sorted(os.listdir(path))
            except OSError as error:
                yield _problem(path, uri, "folder", error)
                return
            yield InputFile("folder", path, uri)
            uri = uri_of(path)  # It differs behind a link.
            home, base, above = os.path.join(path, ""), uri.rstrip("/"), (*above, folder)
            for name in names:
                inner = name if _PLAIN_NAME.fullmatch(name) else quote_from_bytes(os.fsencode(name))
                yield from self._visit(home + name, f"{base}/{inner}", above, is_named=False)

    def _may_enter(self, path: str, folder: Folder, above: tuple[Folder, ...]) -> bool:
        """A linked folder is entered once, and never from inside itself."""
        if folder in above:
            return False
        if os.path.islink(path):
            if folder in self._followed:
                return False
            self._followed.add(folder)
        return True


def read_list(data: bytes, folder: Path, *, null_separated: bool) -> Iterator[str]:
    """The paths in a list file that lies in `folder`."""
    if null_separated:
        return map(os.fsdecode, filter(None, data.split(b"\0")))
    try:
        text = decode_text(data)
    except ValueError as error:
        raise RequestError(f"Cannot read the list of files: {first_line(error)}. Save it as UTF-8.") from None
    if "\0" in text:
        raise RequestError("The list of files has NUL bytes between its paths. Add -0.")
    return (_as_meant(line, folder) for line in text.split("\n") if line.strip())


def _as_meant(line: str, folder: Path) -> str:
    """Lists get typed, pasted from Explorer with quotes, and carried between systems."""
    line = os.fsdecode(line.encode(errors="surrogateescape")) if os.name != "nt" else line  # Whatever the locale.
    if os.path.lexists(line):
        return line
    bare = os.path.expanduser(line.strip().strip('"'))
    guesses = [bare, bare.replace("\\", "/")]
    with suppress(UnicodeError):
        guesses.append(os.fsdecode(bare.encode("cp1252")))
    return next(filter(os.path.lexists, [*guesses, *(os.path.join(folder, guess) for guess in guesses)]), bare)


def _absolute(path: str) -> str:
    """One spelling for a file, however its folder was reached. A link to a file is a path of its own."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    folder, name = os.path.split(path.replace("\0", ""))
    return os.path.join(os.path.realpath(folder), name)


def _matches(source: str) -> Iterator[str]:
    path = source if os.path.lexists(source) else os.path.expanduser(source)
    if os.path.lexists(path):
        return iter([path])
    if "**" not in path:
        return iter(sorted(glob.glob(path)))
    # glob would follow a loop of links, round and round.
    start = Path(re.split(r"[^/\\]*[*?[]", path, maxsplit=1)[0])
    return map(str, sorted(start.glob(re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", str(Path(path).relative_to(start))))))


def _starts_like_a_picture(path: str) -> bool:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return reader_for(file.read(16)) is not None
    return False


def _problem(path: str, uri: str, what: str, error: Exception) -> InputFile:
    return InputFile(
        "problem", path, uri, problem=f"Cannot read the {what}: {getattr(error, 'strerror', None) or error}."
    )
