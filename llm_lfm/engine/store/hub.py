"""Find a model's files in the Hugging Face cache, and download those that are missing or damaged."""

import errno
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lfm_tasks.errors import ModelError, TaskError, first_line

from ...roster import BUILT_IN, ModelSpec
from ..config_files import SETTINGS_FILES
from ..families import family_of
from . import entries, hub_client, hub_errors, sources
from .hub_cache import RepositoryCache, is_damaged, link
from .hub_client import ListedFile, RemoteFile
from .sources import ModelFiles

ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_DEFAULT_BRANCH = "main"
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


def download(spec: ModelSpec, *, refresh: bool = False) -> tuple[Path, ModelFiles]:
    """Fetch only the files that the model needs. Return the snapshot's folder, which is named after its revision.

    A download that is known to be whole needs no request, unless `refresh` asks the hub for a newer revision.
    """
    cached = None if refresh else _find_cached(spec)
    listing = RepositoryCache(spec.source).listing(cached[0].name) if cached else None
    if cached and listing and not _first_damaged(cached[0], cached[1].files, listing):
        return cached
    try:
        with _explained(spec.source, _alternatives(spec)):
            return _download(spec)
    except _HubFailure as error:
        if not cached:
            raise
        # Another program downloaded these files, or they are damaged.
        _require_intact(cached[0], cached[1].files, listing or {}, error)
        return cached


def is_downloaded(spec: ModelSpec) -> bool:
    return _find_cached(spec) is not None


def adapter_commit(repository: str) -> str:
    """Return the commit of a LoRA adapter. One that was downloaded once needs no request, even if it was deleted."""
    return (_known_adapter(repository) or adapter_folder(repository)).name


def adapter_folder(repository: str, *, refresh: bool = False, verify: bool = False) -> Path:
    """Return a LoRA adapter's snapshot folder, which is named after its revision. Download it if needed."""
    folder = None if refresh else _known_adapter(repository)
    cached = folder if folder and _has_files(folder, ADAPTER_FILES) else None
    if cached and not (verify and _first_damaged(cached, ADAPTER_FILES, {})):
        return cached
    advice = (
        "An adapter needs adapter_config.json and adapter_model.safetensors, and an X-LoRA must be a local folder. "
        "Start a folder's path with ./"
    )
    revision = folder.name if folder else _DEFAULT_BRANCH
    try:
        with _explained(repository, advice):
            first = _fetch(hub_client.look_up(repository, ADAPTER_FILES[0], revision))
            _fetch(hub_client.look_up(repository, ADAPTER_FILES[1], first.parent.name))
            RepositoryCache(repository).name_commit(revision, first.parent.name)
            return first.parent
    except _HubFailure as error:
        if cached:
            _require_intact(cached, ADAPTER_FILES, {}, error)
        raise


def downloaded_files(repository: str) -> list[Path]:
    """List the files that we downloaded into the hub's cache. The others there belong to other programs."""
    with suppress(OSError):
        return [path for path in dict.fromkeys(_logged_downloads(repository)) if path.is_file()]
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


def _logged_downloads(repository: str) -> list[Path]:
    with suppress(OSError):
        lines = _download_log(repository).read_text(encoding="utf-8", errors="surrogateescape").splitlines()
        return list(map(Path, lines))
    return []


def _download_log(repository: str) -> Path:
    return entries.root() / f"{repository.replace('/', '--')}.downloads"


class _HubFailure(ModelError):
    """The hub could not be used, so files that are already in the cache may have to do."""


@contextmanager
def _explained(repository: str, alternatives: str) -> Iterator[None]:
    from huggingface_hub import constants
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(repository)
    except ValueError:
        raise ModelError(f"{repository!r} is not a hub id. Write it as owner/model, or give a folder.") from None
    try:
        yield
    except TaskError:
        raise
    except Exception as error:  # It may come from the hub's library, its HTTP client or the disk.
        if getattr(error, "errno", None) in _DISK_ERRORS:
            raise ModelError(
                f"Cannot save {repository} in {constants.HF_HUB_CACHE}: {first_line(error)}. "
                "Free some space there, or set HF_HOME to another folder."
            ) from error
        is_partial = any(path.suffix == ".incomplete" and path.stat().st_size for path in downloaded_files(repository))
        kept = " The part that arrived is kept for the next try." if is_partial else ""
        raise _HubFailure(
            f"{hub_errors.describe(repository, error, constants.ENDPOINT)}{kept} {alternatives}"
        ) from error


def _download(spec: ModelSpec) -> tuple[Path, ModelFiles]:
    cache, revision = RepositoryCache(spec.source), spec.revision or _DEFAULT_BRANCH
    listing = hub_client.list_files(spec.source, revision)
    chosen = sources.choose(spec, listing)
    if not _has_config(chosen):
        raise ModelError(f"{spec.source} has no config.json. Give the hub id of a whole model.")
    names = sorted(chosen.files, key=lambda name: (name != "config.json", name not in SETTINGS_FILES))
    first = hub_client.look_up(spec.source, names[0], revision)
    folder = cache.commit_folder(first.commit)
    _log_download(spec.source, cache.save_listing(first.commit, listing))
    announced = False
    for name in names:
        if not is_damaged(folder / name, listing[name]):
            continue
        if name not in SETTINGS_FILES and not announced:
            if chosen.kind != "gguf":
                family_of(folder)  # Refuse an unknown architecture before its weights are fetched.
            size = sum(listing[name].size for name in names)
            licence = sources.describe_licence(sources.licence_of(folder))
            entries.announce(f"Downloading {spec.source}: {size / 2**20:,.0f} MiB. Licence: {licence}.")
            announced = True
        _fetch(first if name == first.name else hub_client.look_up(spec.source, name, first.commit), listing[name])
    cache.name_commit(revision, first.commit)
    return folder, chosen


def _fetch(file: RemoteFile, listed: ListedFile | None = None) -> Path:
    """Return the path of an intact copy of one file. It gets that path only after its size and hash were checked."""
    cache = RepositoryCache(file.repository)
    path, blob = cache.commit_folder(file.commit) / file.name, cache.blob(file.etag)
    if listed:
        file = replace(file, size=listed.size)
    elif file.size is not None:
        listed = ListedFile(file.size, file.etag)
    with cache.locked(file.etag):
        if not is_damaged(path, listed, file.etag):
            return path
        if was_there := path.exists():
            entries.announce(f"{path} is damaged, so it is being downloaded again.")
        if is_new := is_damaged(blob, listed, file.etag):
            _download_blob(file, listed, blob)
        link(path, blob, is_new=is_new)
        if not was_there:
            _log_download(file.repository, path)
    return path


def _download_blob(file: RemoteFile, listed: ListedFile | None, blob: Path) -> None:
    partial = blob.with_name(f"{blob.name}.incomplete")
    _log_download(file.repository, partial)
    for _ in range(2):  # The part that an earlier run left may be the damaged one.
        hub_client.download(file, partial)
        if not is_damaged(partial, listed, file.etag):
            return entries.move(partial, blob)
        partial.unlink()
    raise ModelError(f"{file.name} of {file.repository} was damaged on its way here. Check your proxy, and try again.")


def _find_cached(spec: ModelSpec) -> tuple[Path, ModelFiles] | None:
    """Without a saved listing, the files that are needed can only be judged from those that are there."""
    cache = RepositoryCache(spec.source)
    if folder := cache.snapshot(spec.revision or _DEFAULT_BRANCH):
        with suppress(ModelError):
            chosen = sources.choose(spec, cache.listing(folder.name) or sources.list_folder(folder))
            return (folder, chosen) if _has_config(chosen) and _has_files(folder, chosen.files) else None
    return None


def _known_adapter(repository: str) -> Path | None:
    """Return the snapshot of the adapter that is in use. Its files may have been deleted since we downloaded them."""
    cache = RepositoryCache(repository)
    if (folder := cache.snapshot(_DEFAULT_BRANCH)) and _has_files(folder, ADAPTER_FILES):
        return folder
    commits = [path.parent.name for path in _logged_downloads(repository) if path.name == ADAPTER_FILES[-1]]
    return cache.snapshot(commits[-1]) if commits else None


def _has_config(chosen: ModelFiles) -> bool:
    return chosen.kind == "gguf" or not {"config.json", "genai_config.json"}.isdisjoint(chosen.files)


def _has_files(folder: Path, names: Iterable[str]) -> bool:
    return all((folder / name).is_file() for name in names)


def _first_damaged(folder: Path, names: Iterable[str], listing: Mapping[str, ListedFile]) -> Path | None:
    return next((folder / name for name in names if is_damaged(folder / name, listing.get(name))), None)


def _require_intact(folder: Path, names: Iterable[str], listing: Mapping[str, ListedFile], cause: Exception) -> None:
    if path := _first_damaged(folder, names, listing):
        raise ModelError(f"{path} is damaged, and the hub did not send it again. {cause}") from cause


def _alternatives(spec: ModelSpec) -> str:
    name = spec.name if spec.name != spec.source else "NAME"
    other = "" if spec.source == BUILT_IN["smolvlm"].source else ", or use another model such as smolvlm (-m smolvlm)"
    return f"You can use a local folder that holds the model (llm lfm add {name} FOLDER){other}."
