"""Find the pictures among files, folders, patterns and lists."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote_from_bytes, unquote

from ..errors import RequestError, first_line, warn
from ..media import raw
from ..media.readers import ENDINGS, RAW, RAW_ENDINGS, SIGNATURE_BYTES, Reader, reader_for
from ..text_files import decode_text
from .ignored import ignored_matches, is_ignored_file, is_ignored_folder
from .uris import UriResolver

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.~-]+")  # Such a name needs no quoting in a URI, and quoting is slow.
FolderId = tuple[int, int]  # Device and inode.


class InputFile(NamedTuple):
    """`path` is as the user would write it.

    The kind "problem" is a file or folder that could not be read, and "ignored" is a bin, a cache or a snapshot.
    """

    kind: Literal["picture", "problem", "folder", "ignored", "other"]
    path: str
    uri: str
    size: int | None = None
    mtime_ns: int | None = None
    problem: str | None = None

    @property
    def name(self) -> str:
        """The path as valid Unicode, with any undecodable bytes escaped. `uri` keeps the exact bytes."""
        return os.fsencode(self.path).decode(errors="backslashreplace")


def require_found(sources: Iterable[str]) -> None:
    for source in sources:
        if next(_matches(source), None) is None:
            what = "matches no file" if glob.has_magic(source) else "does not exist"
            raise RequestError(f"{source} {what}. Give a picture, a PDF, a folder or a pattern.")


class InputFinder:
    def __init__(self, *, recursive: bool) -> None:
        self._recursive = recursive
        self._followed: set[FolderId] = set()
        self._ignored: set[str] = set()
        self._uris = UriResolver()
        self._reads_raw, self._has_warned = raw.is_supported(), False

    def files(self, sources: Iterable[str], listed: Iterable[str]) -> Iterator[InputFile]:
        """A `listed` path is never a pattern. If it is missing, it gives an input of the kind "problem"."""
        self._followed, self._ignored, self._uris = set(), set(), UriResolver()
        for source in sources:
            ignored = ignored_matches(source)
            for path in _matches(source):
                if skipped := ignored(path):
                    yield from self._ignore(skipped, self._uris.uri_of(skipped))
                else:
                    yield from self._visit(path, self._uris.uri_of(path), (), is_named=True)
        for path in listed:
            yield from self._visit(path, self._uris.uri_of(path), (), is_named=True)

    def _visit(self, path: str, uri: str, ancestors: tuple[FolderId, ...], *, is_named: bool) -> Iterator[InputFile]:
        ending, name = path[path.rfind(".") :].lower(), os.path.basename(path)
        has_picture_name = ending in ENDINGS and not name.startswith("._")  # macOS keeps metadata in such files.
        try:
            info = os.stat(path)
        except (OSError, ValueError) as error:
            is_wanted = has_picture_name or is_named or isinstance(error, PermissionError)
            yield _problem(path, uri, "file", error) if is_wanted else InputFile("other", path, uri)
            return
        if stat.S_ISDIR(info.st_mode):
            if is_named or self._recursive:
                yield from self._enter(path, uri, (info.st_dev, info.st_ino), ancestors, is_named=is_named)
        elif not is_named and is_ignored_file(name):
            yield from self._ignore(path, uri)
        else:
            is_picture = stat.S_ISREG(info.st_mode) and self._is_picture(path, ending if has_picture_name else None)
            yield InputFile("picture" if is_picture else "other", path, uri, info.st_size, info.st_mtime_ns)

    def _enter(
        self, path: str, uri: str, folder: FolderId, ancestors: tuple[FolderId, ...], *, is_named: bool
    ) -> Iterator[InputFile]:
        if not is_named and is_ignored_folder(*map(unquote, uri.split("/")[-2:])):
            yield from self._ignore(path, uri)
        elif self._may_enter(path, folder, ancestors):
            try:
                names = sorted(os.listdir(path))
            except OSError as error:
                yield _problem(path, uri, "folder", error)
                return
            yield InputFile("folder", path, uri)
            uri = self._uris.uri_of(path)  # If the folder is a link, its files are named by its target.
            prefix, base_uri, ancestors = os.path.join(path, ""), uri.rstrip("/"), (*ancestors, folder)
            for name in names:
                quoted = name if _PLAIN_NAME.fullmatch(name) else quote_from_bytes(os.fsencode(name))
                yield from self._visit(prefix + name, f"{base_uri}/{quoted}", ancestors, is_named=False)

    def _ignore(self, path: str, uri: str) -> Iterator[InputFile]:
        if uri not in self._ignored:  # A pattern may match many files in one such folder.
            self._ignored.add(uri)
            yield InputFile("ignored", path, uri)

    def _is_picture(self, path: str, picture_ending: str | None) -> bool:
        reader = None if picture_ending else _reader_by_content(path)
        if self._reads_raw or not (reader is RAW or picture_ending in RAW_ENDINGS):
            return bool(picture_ending or reader)
        if not self._has_warned:
            self._has_warned = True
            warn(f"Camera RAW files are skipped, because they need an extra: {raw.INSTALL}")
        return False

    def _may_enter(self, path: str, folder: FolderId, ancestors: tuple[FolderId, ...]) -> bool:
        """A linked folder is entered once, and never from inside itself."""
        is_link = os.path.islink(path)
        if folder in ancestors or (is_link and folder in self._followed):
            return False
        if is_link:
            self._followed.add(folder)
        return True


def read_list(data: bytes, folder: Path, *, null_separated: bool) -> Iterator[str]:
    """Return the paths in a list file. A path that is not found as written is also tried inside `folder`."""
    if null_separated:
        return map(os.fsdecode, filter(None, data.split(b"\0")))
    try:
        text = decode_text(data)
    except ValueError as error:
        raise RequestError(f"Cannot read the list of files: {first_line(error)}. Save it as UTF-8.") from None
    if "\0" in text:
        raise RequestError("The list of files has NUL bytes between its paths. Add -0.")
    return (_resolve_line(line, folder) for line in text.split("\n") if line.strip())


def _resolve_line(line: str, folder: Path) -> str:
    """Find the file that a line means. It may have quotes from Explorer, or another system's slashes or encoding."""
    if os.name != "nt":  # Look the name up as UTF-8, whatever the locale is.
        line = os.fsdecode(line.encode(errors="surrogateescape"))
    if os.path.lexists(line):
        return line
    bare = os.path.expanduser(line.strip().strip('"'))
    guesses = [bare, bare.replace("\\", "/")]
    with suppress(UnicodeError):
        guesses.append(os.fsdecode(bare.encode("cp1252")))
    return next(filter(os.path.lexists, [*guesses, *(os.path.join(folder, guess) for guess in guesses)]), bare)


def _matches(source: str) -> Iterator[str]:
    path = source if os.path.lexists(source) else os.path.expanduser(source)
    if os.path.lexists(path):
        return iter([path])
    if "**" not in path:
        return iter(sorted(glob.glob(path)))
    # glob.glob would follow a loop of links again and again, so pathlib matches these patterns.
    start = Path(re.split(r"[^/\\]*[*?[]", path, maxsplit=1)[0])
    return map(str, sorted(start.glob(re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", str(Path(path).relative_to(start))))))


def _reader_by_content(path: str) -> Reader | None:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return reader_for(file.read(SIGNATURE_BYTES))
    return None


def _problem(path: str, uri: str, what: str, error: Exception) -> InputFile:
    reason = getattr(error, "strerror", None) or error
    return InputFile("problem", path, uri, problem=f"Cannot read the {what}: {reason}.")
