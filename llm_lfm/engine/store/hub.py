"""Download a model's files from the Hugging Face hub, into the hub's usual cache."""

import errno
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lfm_tasks.errors import ModelError, TaskError, first_line

from ...roster import BUILT_IN, ModelSpec
from ..config_files import SETTINGS_FILES
from ..families import family_of
from . import entries, sources
from .sources import ModelFiles

T = TypeVar("T")
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def download(spec: ModelSpec) -> tuple[Path, ModelFiles]:
    """Fetch only the files that the model needs. Return the snapshot's folder, which is named after its revision."""

    def offline(hub: Any) -> tuple[Path, ModelFiles] | None:
        if found := _find_cached(hub, spec):
            _require_intact(*(found[0] / name for name in found[1].files))
        return found

    return _with_hub(spec, lambda hub: _download(hub, spec), offline)


def is_downloaded(spec: ModelSpec) -> bool:
    return _with_hub(spec, lambda hub: _find_cached(hub, spec) is not None, lambda hub: None)


def adapter_folder(repository: str, *, refresh: bool = False, verify: bool = False) -> Path:
    """Return a LoRA adapter's snapshot folder, which is named after its revision. Download it if needed."""

    def cached(hub: Any) -> Path | None:
        found = [hub.try_to_load_from_cache(repository, name) for name in ADAPTER_FILES]
        return Path(found[0]).parent if all(isinstance(path, str) for path in found) else None

    def fetch(hub: Any) -> Path:
        folder = cached(hub)
        if folder and not refresh and not (verify and any(_is_damaged(folder / name) for name in ADAPTER_FILES)):
            return folder
        for name in ADAPTER_FILES:
            path = _fetch(hub, repository, name, folder.name if folder and not refresh else None)
        return path.parent

    def offline(hub: Any) -> Path | None:
        if folder := cached(hub):
            _require_intact(*(folder / name for name in ADAPTER_FILES))
        return folder

    advice = "An adapter needs adapter_config.json and adapter_model.safetensors. Start a folder's path with ./"
    return _with_hub(ModelSpec(repository, repository), fetch, offline, advice)


def downloaded_files(repository: str) -> list[Path]:
    """List the files that we downloaded into the hub's cache. The others there belong to other programs."""
    with suppress(OSError):
        lines = _download_log(repository).read_text(encoding="utf-8", errors="surrogateescape").splitlines()
        paths = map(Path, dict.fromkeys(lines))
        return [path for path in paths if path.is_file()]
    return []


def remove_downloads(repository: str) -> int:
    """Delete the files that we downloaded, and return the bytes freed."""
    freed = 0
    for path in downloaded_files(repository):
        with suppress(OSError):
            size, blob = path.stat().st_size, path.resolve()
            path.unlink()
            snapshots = next((parent for parent in path.parents if parent.name == "snapshots"), path.parent)
            # Another revision may link to the same blob, and so may another repository if blobs are shared.
            if not any(link.resolve() == blob for link in snapshots.parent.parent.glob("*/snapshots/**/*")):
                blob.unlink(missing_ok=True)
                freed += size
    if not downloaded_files(repository):  # Windows keeps a file that is open, so the next removal must still find it.
        with suppress(OSError):
            _download_log(repository).unlink()
    return freed


def _log_download(repository: str, path: Path) -> None:
    with suppress(OSError):
        entries.root().mkdir(parents=True, exist_ok=True)
        with _download_log(repository).open("a", encoding="utf-8", errors="surrogateescape") as log:
            print(path, file=log)


def _download_log(repository: str) -> Path:
    return entries.root() / f"{repository.replace('/', '--')}.downloads"


def _with_hub(spec: ModelSpec, online: Callable[[Any], T], offline: Callable[[Any], T | None], advice: str = "") -> T:
    """Call `online` with the hub module. If the hub cannot be used, try `offline` before raising an error."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    try:
        return online(hub)
    except TaskError:
        raise
    except Exception as error:  # It may come from the hub library, its HTTP client or the disk.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS):
            raise ModelError(
                f"Cannot save {spec.source} in {hub.constants.HF_HUB_CACHE}: {first_line(error)}. "
                "Free some space there, or set HF_HOME to another folder."
            ) from error
        if found := offline(hub):
            return found
        raise ModelError(f"{_describe_failure(spec, error)} {advice or _alternatives(spec)}") from error


def _download(hub: Any, spec: ModelSpec) -> tuple[Path, ModelFiles]:
    listing = hub.list_repo_tree(spec.source, revision=spec.revision, recursive=True)
    listed = {item.path: item for item in listing if hasattr(item, "size")}
    sizes = {name: item.size for name, item in listed.items()}
    chosen = sources.choose(spec, sizes)
    if chosen.kind != "gguf" and not sizes.keys() & {"config.json", "genai_config.json"}:
        raise ModelError(f"{spec.source} has no config.json. Give the hub id of a whole model.")
    first = min(chosen.files, key=lambda name: (name != "config.json", sizes[name]))
    folder = _fetch(hub, spec.source, first, spec.revision, listed[first]).parents[first.count("/")]
    announced = False
    for name in sorted(chosen.files, key=lambda name: name not in SETTINGS_FILES):
        if (folder / name).exists() and not _is_damaged(folder / name, listed[name]):
            continue
        if name not in SETTINGS_FILES and not announced:
            if chosen.kind != "gguf":
                family_of(folder)  # Refuse an unknown architecture before its weights are fetched.
            size = sum(sizes[name] for name in chosen.files)
            licence = sources.describe_licence(sources.licence_of(folder))
            entries.announce(f"Downloading {spec.source}: {size / 2**20:,.0f} MiB. Licence: {licence}.")
            announced = True
        _fetch(hub, spec.source, name, folder.name, listed[name])
    return folder, chosen


def _fetch(hub: Any, repository: str, name: str, revision: str | None, listed: Any = None) -> Path:
    """Return the path of an intact copy of one file. The hub's library never checks a file that it has cached."""
    cached = hub.try_to_load_from_cache(repository, name, revision=revision)
    path = Path(hub.hf_hub_download(repository, name, revision=revision))
    if str(path) != cached:
        _log_download(repository, path)
    if _is_damaged(path, listed):
        entries.announce(f"{path} is damaged, so it is being downloaded again.")
        hub.hf_hub_download(repository, name, revision=path.parents[name.count("/")].name, force_download=True)
        if _is_damaged(path, listed):
            raise ModelError(f"{name} of {repository} was damaged on its way here. Check your proxy, and try again.")
    return path


def _is_damaged(path: Path, listed: Any = None) -> bool:
    """Compare a file with its hash in the hub's listing, or else with the name of the blob that it links to."""
    try:
        size = path.stat().st_size
        if listed and size != listed.size:
            return True
        hashes = [listed.lfs.sha256 if listed.lfs else listed.blob_id] if listed else []
        hashes += [path.readlink().name] if path.is_symlink() else []
        if not (expected := next(filter(_HASH.fullmatch, hashes), None)):
            return False
        # The hub gives a large file's SHA-256, and a small file's git id.
        digest = hashlib.sha256() if len(expected) == 64 else hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
        with path.open("rb") as file:
            return bool(hashlib.file_digest(file, lambda: digest).hexdigest() != expected)
    except OSError:
        return True


def _require_intact(*paths: Path) -> None:
    for path in filter(_is_damaged, paths):
        raise ModelError(f"{path} is damaged, and the hub did not send it again. Try again online.")


def _find_cached(hub: Any, spec: ModelSpec) -> tuple[Path, ModelFiles] | None:
    for name in ("config.json", "README.md", "LICENSE"):
        if isinstance(found := hub.try_to_load_from_cache(spec.source, name, revision=spec.revision), str):
            with suppress(ModelError):
                return Path(found).parent, sources.choose(spec, sources.list_folder(Path(found).parent))
    return None


def _describe_failure(spec: ModelSpec, error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            hint = {
                401: ": check the name, or sign in with `hf auth login`",
                404: ": check the name and revision, or get the newest with `llm lfm pull --update`",
            }
            return f"The hub refused {spec.source} (HTTP {status}{hint.get(status, '')})."
        cause = cause.__cause__
    return f"Cannot download {spec.source}: the hub is out of reach ({first_line(error, 120)}). Try again online."


def _alternatives(spec: ModelSpec) -> str:
    name = spec.name if spec.name != spec.source else "NAME"
    other = "" if spec.source == BUILT_IN["smolvlm"].source else ", or use another model such as smolvlm (-m smolvlm)"
    return f"You can use a local folder that holds the model (llm lfm add {name} FOLDER){other}."
