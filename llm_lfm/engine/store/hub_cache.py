"""One repository's folder in the Hugging Face cache, which other programs share.

The layout is huggingface_hub's: `blobs` has the files, `snapshots/COMMIT` has links to them, and `refs/BRANCH` names a
commit. We add the hub's listing of each commit, so that a whole download can be told from a partial one offline.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from . import entries
from .hub_client import COMMIT, ListedFile

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class RepositoryCache:
    def __init__(self, repository: str) -> None:
        from huggingface_hub import constants

        self.root = Path(constants.HF_HUB_CACHE).expanduser().resolve()
        self._folder = self.root / f"models--{repository.replace('/', '--')}"

    def snapshot(self, revision: str) -> Path | None:
        """Return the folder of a commit, branch or tag, or None if the cache does not know the branch or tag."""
        with suppress(OSError, ValueError):
            revision = (self._folder / "refs" / revision).read_text(encoding="ascii").strip()
        return self.commit_folder(revision) if COMMIT.fullmatch(revision) else None

    def commit_folder(self, commit: str) -> Path:
        return self._folder / "snapshots" / commit

    def name_commit(self, revision: str, commit: str) -> None:
        """Call this only after the files have arrived, so that a failed update leaves the earlier commit in use."""
        if self.snapshot(revision) != self.commit_folder(commit):
            self._write(self._folder / "refs" / revision, commit)

    def listing(self, commit: str) -> dict[str, ListedFile] | None:
        try:
            saved = json.loads(self._listing_file(commit).read_bytes())
            return {name: ListedFile(*fields) for name, fields in saved.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return None

    def save_listing(self, commit: str, listing: Mapping[str, ListedFile]) -> Path:
        with suppress(OSError):  # A cache that is read-only may still hold all that is needed.
            self._write(self._listing_file(commit), json.dumps({name: astuple(it) for name, it in listing.items()}))
        return self._listing_file(commit)

    def blob(self, etag: str) -> Path:
        return self._folder / "blobs" / etag

    @contextmanager
    def locked(self, etag: str) -> Iterator[None]:
        """Hold the lock that huggingface_hub takes while it downloads the same file."""
        from filelock import Timeout
        from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

        path = self.root / ".locks" / self._folder.name / f"{etag}.lock"
        for folder in (path.parent, self.blob(etag).parent):
            folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(WeakFileLock(path, timeout=1))
            except Timeout:
                entries.announce("Another process is downloading this model. Waiting for it.")
                stack.enter_context(WeakFileLock(path))
            yield

    def _listing_file(self, commit: str) -> Path:
        return self._folder / f"llm-lfm-{commit}.json"

    def _write(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        staging = self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            staging.write_text(text, encoding="ascii")
            entries.move(staging, path)
        finally:
            staging.unlink(missing_ok=True)


def link(path: Path, blob: Path, *, is_new: bool) -> None:
    """Put a blob into a snapshot. Where there are no symbolic links, a new blob is moved and an old one is copied."""
    from huggingface_hub import constants

    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if not getattr(constants, "HF_HUB_DISABLE_SYMLINKS", False):
        with suppress(OSError):
            return path.symlink_to(os.path.relpath(blob, path.parent))
    if not is_new:
        blob = shutil.copyfile(blob, blob.with_name(f"{blob.name}.incomplete"))
    entries.move(blob, path)


def is_damaged(path: Path, listed: ListedFile | None = None, etag: str = "") -> bool:
    """Compare a file with its hash in the hub's listing, or else with its ETag, which names the blob it links to."""
    try:
        size = path.stat().st_size
        if listed and size != listed.size:
            return True
        hashes = [listed.digest if listed else "", etag, path.readlink().name if path.is_symlink() else ""]
        if not (expected := next(filter(_HASH.fullmatch, hashes), None)):
            return False
        # The hub gives a large file's SHA-256, and a small file's git id.
        digest = hashlib.sha256() if len(expected) == 64 else hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        with path.open("rb") as file:
            return bool(hashlib.file_digest(file, lambda: digest).hexdigest() != expected)
    except OSError:
        return True
