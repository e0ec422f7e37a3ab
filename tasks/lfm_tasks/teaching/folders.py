"""Read examples from a folder for each label, or from a mapping of labels to pictures."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import RequestError, warn
from ..image import Image, open_pages, page_number
from ..jobs.ignored import is_ignored_folder
from ..jobs.inputs import InputFinder
from ..media.files import read_source
from .example import Example, examples_in_file


def read_folders(root: Path) -> dict[str, list[Example]]:
    """Each folder in `root` is a label. The pictures anywhere below it are its examples."""
    try:
        folders = sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    except OSError as error:
        raise RequestError(f"Cannot read the examples in {root}: {error.strerror}. Check its permissions.") from None
    if not (folders := [path for path in folders if not is_ignored_folder(root.name, path.name)]):
        raise RequestError(
            f"{root} has no folders. Put the examples in a folder for each label, such as {root / 'cat' / '1.jpg'}."
        )
    if loose := list(_pictures_in(root, recursive=False)):
        warn(f"{root} has pictures outside any label's folder, such as {loose[0]}. They are not used as examples.")
    return {folder.name: _read_folder(folder.name, folder) for folder in folders}


def read_mapping(pictures: Mapping[Any, Any]) -> dict[str, list[Example]]:
    """Each label has a picture, a folder, or a list of those."""
    found = {}
    for label, given in pictures.items():
        if not isinstance(label, str):
            raise RequestError(f"examples maps each label to its pictures, and a label is a string; got {label!r}.")
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray | memoryview)
        sources = given if is_list and not hasattr(given, "read") else [given]
        numbered = enumerate(sources, 1)
        found[label] = [example for number, source in numbered for example in _read_source(label, source, number)]
    return found


def _read_source(label: str, source: Any, number: int) -> list[Example]:
    if isinstance(source, os.PathLike) or (isinstance(source, str) and source[:5].lower() != "data:"):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser may raise)
        is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
        return _read_folder(label, path) if is_folder else examples_in_file(label, path, os.fspath(source))
    name = f"Picture {number} of {label!r}"
    if isinstance(source, Image) or hasattr(source, "getbands"):
        pages = [Image.open(source, name=name)]
        sha256 = pages[0].digest[:64]  # A digest starts with the SHA-256 of the file, or else of the pixels.
    else:
        data, _ = read_source(source)
        pages, sha256 = open_pages(data, name=name), hashlib.sha256(data).hexdigest()
    return [Example(label=label, name=page.name, sha256=sha256, page=page_number(page), source=page) for page in pages]


def _read_folder(label: str, folder: Path) -> list[Example]:
    paths = _pictures_in(folder, recursive=True)
    return [example for path in paths for example in examples_in_file(label, path, str(path))]


def _pictures_in(folder: Path, *, recursive: bool) -> Iterator[Path]:
    for file in InputFinder(recursive=recursive).files((), [str(folder)]):
        if any(part.startswith(".") for part in Path(file.path).relative_to(folder).parts):
            continue
        if file.problem:
            raise RequestError(f"{file.name} is among the examples. {file.problem} Mend it, or remove it.")
        if file.kind == "picture":
            yield Path(file.path)
