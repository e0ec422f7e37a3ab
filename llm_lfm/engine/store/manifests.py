"""A manifest describes a converted model, and holds the checksums that show whether any of its files is damaged."""

import hashlib
import json
import os
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from lfm_tasks.background import map_in_threads

FORMAT = 4  # Increase this whenever the manifest changes.
CONVERTER_VERSION = 2  # Increase this whenever the converter's output changes.
MANIFEST_FILE = "manifest.json"
BLANK_BLOCK = bytes(64 * 2**10)
HASHING_THREADS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """`files` maps each name to "SIZE:XXH3". Before format 3, that is "SIZE:CRC32", or only "SIZE" above 16 MiB."""

    source: str
    revision: str
    precision: str
    licence: str
    graphs: dict[str, str] = field(default_factory=dict)  # A published export's files by role. Empty if we converted.
    schemes: dict[str, str] = field(default_factory=dict)
    drift: dict[str, dict[str, float]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # The roster's settings, in an exported model.
    hashed_late: bool = False  # The weights were stored without checksums, and got them later.
    converter_version: int = 1
    format: int = FORMAT

    @property
    def unhashed_files(self) -> list[str]:
        return [name for name, checksum in self.files.items() if ":" not in checksum]

    @property
    def is_outdated(self) -> bool:
        """Whether today's converter would write faster or more exact graphs."""
        return bool(self.schemes) and self.converter_version < CONVERTER_VERSION

    @property
    def may_hide_damage(self) -> bool:
        return self.hashed_late or bool(self.unhashed_files)


def parse(content: dict[str, Any]) -> Manifest:
    """Build a manifest from its JSON, which has a checksum of its own. Damage raises ValueError or TypeError."""
    fields = {key: value for key, value in content.items() if key != "checksum"}
    manifest = Manifest(**fields)
    if (manifest.format >= 3 or "checksum" in content) and content.get("checksum") != _own_checksum(fields):
        raise ValueError("it does not match its checksum")
    if not manifest.files:
        raise ValueError("it lists no files")
    return manifest


def write(manifest: Manifest, folder: Path) -> Manifest:
    """Add the checksums of the files in `folder`, and save the manifest there. It keeps a file list that it has."""
    found = (path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file())
    files = {name: _checksum(folder / name) for name in manifest.files or found}
    manifest = replace(manifest, files=files, hashed_late=manifest.may_hide_damage, format=FORMAT)
    fields, draft = asdict(manifest), folder / f"{MANIFEST_FILE}.partial"
    draft.write_text(json.dumps(fields | {"checksum": _own_checksum(fields)}, indent=1), encoding="utf-8")
    for path in (*(folder / name for name in files), draft):  # Otherwise a power cut could leave files of zeros.
        with path.open("rb+" if os.name == "nt" else "rb") as file:
            os.fsync(file.fileno())
    draft.replace(folder / MANIFEST_FILE)
    return manifest


def damaged_file(folder: Path, manifest: Manifest, *, verify: bool = True) -> Path | None:
    """Return the first file that is missing, unreadable or changed. Without `verify`, only sizes are compared."""

    def is_intact(name: str) -> bool:
        path, (size, _, digest) = folder / name, manifest.files[name].partition(":")
        try:
            if str(path.stat().st_size) != size:
                return False
            if not verify:
                return True
            if manifest.format >= 3:
                return _checksum(path) == manifest.files[name]
            return f"{zlib.crc32(path.read_bytes()):08x}" == digest if digest else not _has_lost_weights(path)
        except OSError:
            return False

    verdicts = list(map_in_threads(is_intact, manifest.files, HASHING_THREADS if verify else 1))
    return next((folder / name for name, verdict in zip(manifest.files, verdicts, strict=True) if not verdict), None)


def _checksum(path: Path) -> str:
    import xxhash

    # The file is read and not mapped, because a bad sector in a mapped file would kill the process.
    with path.open("rb", buffering=0) as file:
        digest = hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
        return f"{file.tell()}:{digest}"


def _own_checksum(fields: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(fields).encode()):08x}"


def _has_lost_weights(path: Path) -> bool:
    """Judge a file that has no checksum. A broken copy leaves blocks of zeros, which our graphs' weights never hold.

    The exception is a vocabulary that is padded with rows of zeros, which the output layer shares with the embeddings.
    """
    if path.name not in ("vision.data", "decoder.data") or not _has_blank_block(path):
        return False
    return path.name == "vision.data" or not _has_blank_block(path.with_name("embeddings.npy"))


def _has_blank_block(path: Path) -> bool:
    with path.open("rb") as file:
        return BLANK_BLOCK in iter(lambda: file.read(len(BLANK_BLOCK)), b"")
