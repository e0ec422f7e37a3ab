"""Group result rows into photos, and write each photo's sidecar."""

import errno
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from ...errors import ImageError, OutputError, first_line, warn
from ...media.readers import RAW_ENDINGS
from ...preambles import without_preamble
from ...values import UNSURE
from ..base import replace_file
from ..rows import Row, path_of, sha256_at
from .embedded import parse_leniently, read_embedded
from .history import History, digest
from .merge import Metadata, merge, without_ours
from .packet import InvalidXmp, Packet, xml_text

TAG_FIELDS, DESCRIPTION_FIELDS = ("tags", "keywords"), ("description", "caption")
CHANGED = "the picture has changed since its row was made"


@dataclass(frozen=True, slots=True)
class Change:
    sidecar: Path
    tags: tuple[str, ...] = ()
    description: str = ""
    kept_description: bool = False  # There already was a person's description, which was kept.
    problem: str = ""
    removed_tags: tuple[str, ...] = ()
    removed_description: bool = False
    is_written: bool = False  # Or it would be, in a dry run.


@dataclass(frozen=True, slots=True)
class _Answer:
    """The part of a row that a sidecar needs."""

    task: str
    page: int
    tags: list[str]
    description: str
    model_description: str
    is_checked: bool


@dataclass(slots=True)
class _Picture:
    answers: list[_Answer] = field(default_factory=list)
    partial_tasks: set[str] = field(default_factory=set)
    problem: str = ""


def write_sidecars(
    rows: Iterable[Row], naming: Literal["full", "stem"], *, dry_run: bool, results: Path | None = None
) -> Iterator[Change]:
    """`full` names a sidecar x.jpg.xmp, and `stem` x.xmp. If two photos would share one, nothing is written.

    `results` is the file that the rows came from. Without it, no earlier tag is removed.
    """
    pictures = _pictures(rows)
    raw_files = lru_cache(maxsize=64)(_raw_files)
    for photo in _photos(pictures, naming):
        problem = next(filter(None, (pictures[path].problem for path in photo)), "")
        by_task = _metadata([pictures[path] for path in photo], is_partial=results is None)
        for path in photo if naming == "full" else photo[:1]:
            sidecar = _sidecar(path, naming)
            # Lightroom takes x.xmp for the RAW file's sidecar, even if only the JPEG has rows.
            originals = [path] if naming == "full" else [*raw_files(path.parent).get(path.stem, ()), *photo]
            if problem:
                yield Change(sidecar, problem=problem)
                continue
            try:
                yield _write(sidecar, list(dict.fromkeys(originals)), by_task, results, dry_run)
            except (OSError, ImageError, InvalidXmp) as error:
                yield Change(sidecar, problem=_explain(error))


def _pictures(rows: Iterable[Row]) -> dict[Path, _Picture]:
    pictures: defaultdict[Path, _Picture] = defaultdict(_Picture)
    missing: set[str | None] = set()
    present: set[str | None] = set()
    for row in rows:
        path = path_of(row["uri"])
        if (answer := _answer(row)) is None:
            if row["error"]:
                pictures[path].partial_tasks.add(row["task"])
        elif not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on some odd names)
            missing.add(row["sha256"])
        else:
            present.add(row["sha256"])
            picture = pictures[path]
            if row["needs_review"]:
                picture.problem = f"its {row['task']} row needs review, so check that row"
            elif _is_unchanged(path, row):
                picture.answers.append(answer)
                picture.problem = "" if picture.problem == CHANGED else picture.problem
            else:
                picture.partial_tasks.add(row["task"])
                picture.problem = picture.problem or ("" if picture.answers else CHANGED)
    if not present:
        raise OutputError("No row has tags or a description for a file that still exists. Run tags or caption first.")
    if gone := missing - present:
        warn(f"{len(gone):,} of the pictures are no longer where they were. Run the task on their new folder first.")
    return {path: picture for path, picture in pictures.items() if picture.answers or picture.problem}


def _answer(row: Row) -> _Answer | None:
    """Return None for a row of a kind that has neither tags nor a description, such as a receipt."""
    is_checked = row["checked"]
    found = _tags_and_description(row["task"], row["value"])
    original = _tags_and_description(row["task"], row["model_value"]) if is_checked else found
    if found is None and original is None:
        return None
    tags, description = found or ([], "")
    description = description if is_checked else without_preamble(description)
    return _Answer(row["task"], row["page"] or 0, tags, description, original[1] if original else "", is_checked)


def _tags_and_description(task: str, value: Any) -> tuple[list[str], str] | None:
    tags, description = [], ""
    if isinstance(value, dict) and value.keys() & {*TAG_FIELDS, *DESCRIPTION_FIELDS}:
        tags = [tag for name in TAG_FIELDS if isinstance(value.get(name), list) for tag in value[name]]
        description = next((value[name] for name in DESCRIPTION_FIELDS if isinstance(value.get(name), str)), "")
    elif isinstance(value, list):
        tags = [item.get("label") if isinstance(item, dict) else item for item in value]
    elif isinstance(value, str) and task == "classify":
        tags = [] if value == UNSURE else [value]
    elif isinstance(value, str) and task != "ocr":
        description = value
    else:
        return None
    return list(filter(None, (xml_text(tag) for tag in tags if isinstance(tag, str)))), xml_text(description)


def _is_unchanged(original: Path, row: Row) -> bool:
    with suppress(OSError):
        if ((status := original.stat()).st_size, status.st_mtime_ns) == (row["size"], row["mtime_ns"]):
            return True
    return row["sha256"] is not None and sha256_at(row["uri"]) == row["sha256"]


def _photos(paths: Iterable[Path], naming: str) -> list[list[Path]]:
    """Group the files of each photo, with RAW files first. A RAW file and one picture with its stem are one photo."""
    groups: defaultdict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in paths:
        stem = unicodedata.normalize("NFC", path.stem.casefold()) if _ignores_case(path) else path.stem
        groups[path.parent, stem].append(path)
    photos = []
    for group in groups.values():
        others = [path for path in group if not _is_raw(path)]
        if len(others) < 2:
            photos.append([*filter(_is_raw, group), *others])
        elif naming == "full":
            photos += [[path] for path in group]
        else:
            raise OutputError(
                f"{others[0]} and {others[1].name} would share {_sidecar(others[0], naming).name}, so nothing was "
                "written. Use --sidecar-name full, or rename one."
            )
    return photos


def _ignores_case(path: Path) -> bool:
    """Ask the disk, because macOS and Linux can each have both kinds."""
    with suppress(OSError):
        return path.name != path.name.swapcase() and path.samefile(path.with_name(path.name.swapcase()))
    return False


def _is_raw(path: Path) -> bool:
    return path.suffix.lower() in RAW_ENDINGS


def _raw_files(folder: Path) -> dict[str, list[Path]]:
    by_stem = defaultdict(list)
    with suppress(OSError):
        for path in sorted(filter(_is_raw, folder.iterdir())):
            by_stem[path.stem].append(path)
    return by_stem


def _metadata(pictures: list[_Picture], *, is_partial: bool) -> dict[str, Metadata]:
    """Join the tags of all files and pages. The description is the first corrected one, or else the first one."""
    by_task: defaultdict[str, Metadata] = defaultdict(Metadata)
    answers = (answer for picture in pictures for answer in picture.answers)
    for answer in sorted(answers, key=lambda answer: (not answer.is_checked, answer.page)):
        metadata = by_task[answer.task]
        metadata.tags += answer.tags
        metadata.answers |= {answer.model_description} - {""}
        metadata.is_partial = is_partial or any(answer.task in picture.partial_tasks for picture in pictures)
        if not metadata.description:
            metadata.description, metadata.is_checked = answer.description, answer.is_checked
    return by_task


def _sidecar(original: Path, naming: str) -> Path:
    base = original.name if naming == "full" else original.stem
    lower, upper = original.with_name(f"{base}.xmp"), original.with_name(f"{base}.XMP")
    return upper if os.path.exists(upper) and not os.path.exists(lower) else lower  # noqa: PTH110


def _write(
    sidecar: Path, originals: list[Path], by_task: dict[str, Metadata], results: Path | None, dry_run: bool
) -> Change:
    if os.path.lexists(sidecar) and not sidecar.is_file():
        raise OSError(0, "it is not a regular file")
    packet = Packet(sidecar.read_bytes() if (exists := sidecar.exists()) else b"")
    before, is_known = packet.to_bytes() if exists else b"", History.read(packet) is not None
    inherited = [read_embedded(path) for path in originals]
    # Immich and digiKam stop reading x.xmp as soon as there is an x.jpg.xmp.
    if (other := _sidecar(originals[0], "stem")) != sidecar and other.is_file():
        inherited.insert(0, without_ours(parse_leniently(other.read_bytes(), is_raw=False)))
    edits = merge(packet, by_task, _places(results, sidecar.parent), inherited)
    has_ours = is_known or edits.description or any(metadata.tags for metadata in by_task.values())
    is_written = bool(has_ours) and (data := packet.to_bytes()) != before
    if is_written and exists and not sidecar.stat().st_mode & 0o222:
        raise PermissionError(0, "it is read-only")
    if is_written and not dry_run:
        replace_file(sidecar, [data])
    return Change(
        sidecar, tuple(edits.added_tags), edits.description, edits.kept_description,
        removed_tags=tuple(edits.removed_tags), removed_description=edits.removed_description, is_written=is_written,
    )  # fmt: skip


def _places(results: Path | None, folder: Path) -> list[str]:
    """Name a results file so that it is still known after the pictures move, with it or without it."""
    if results is None:
        return [digest()]
    places = [str(results.resolve())]
    with suppress(ValueError):  # Windows has no relative path to another drive.
        places.append(os.path.relpath(places[0], folder).replace(os.sep, "/"))
    return list(map(digest, places))


def _explain(error: Exception) -> str:
    if isinstance(error, InvalidXmp):
        return f"not valid XMP ({first_line(error, 80)})"
    if getattr(error, "errno", None) == errno.ENAMETOOLONG:
        return "its name would be too long for the disk, so shorten the picture's name"
    return getattr(error, "strerror", None) or str(error)
