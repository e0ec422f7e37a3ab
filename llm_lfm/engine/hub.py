"""Download a model's files from the Hugging Face hub, into the hub's usual cache."""

import errno
import os
from pathlib import Path
from typing import Any

from lfm_tasks.errors import ModelError, TaskError, first_line

from ..roster import BUILT_IN, ModelSpec
from . import sources
from .families import family_of
from .settings import SETTINGS_FILES
from .store import say


def download(spec: ModelSpec) -> Path:
    """Return the snapshot's folder, which is named after its revision. Only the needed files are fetched."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    try:
        return _download(hub, spec)
    except TaskError:
        raise
    except Exception as error:  # The hub's errors, its HTTP client's and the disk's.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS):
            raise ModelError(
                f"Cannot save {spec.source} in {hub.constants.HF_HUB_CACHE}: {first_line(error)}. "
                "Free some space there, or set HF_HOME to another folder."
            ) from error
        if folder := _downloaded_before(hub, spec):
            return folder
        raise ModelError(f"{_why(spec, error)} {_ways_on(spec)}") from error


def _download(hub: Any, spec: ModelSpec) -> Path:
    listing = hub.list_repo_tree(spec.source, revision=spec.revision, recursive=True)
    sizes = {item.path: item.size for item in listing if hasattr(item, "size")}
    needed = sources.needed_files(sizes, sources.published_graphs(sizes, spec.precision, spec.source))
    small = [name for name in needed if name in SETTINGS_FILES]
    if "config.json" not in sizes:
        raise ModelError(f"{spec.source} has no config.json. Give the hub id of a whole model.")
    folder = Path(hub.hf_hub_download(spec.source, "config.json", revision=spec.revision)).parent
    announced = False
    for name in sorted(needed, key=lambda name: name not in small):
        path = folder / name
        if path.exists() and path.stat().st_size == sizes[name]:
            continue
        if name not in small and not announced:
            family_of(folder)  # Refuse an unknown architecture before its weights are fetched.
            size = sum(sizes[name] for name in needed)
            licence = sources.describe_licence(sources.licence_of(folder))
            say(f"Downloading {spec.source}: {size / 2**20:,.0f} MiB. Licence: {licence}.")
            announced = True
        hub.hf_hub_download(spec.source, name, revision=folder.name, force_download=path.exists())
    return folder


def _downloaded_before(hub: Any, spec: ModelSpec) -> Path | None:
    config = hub.try_to_load_from_cache(spec.source, "config.json", revision=spec.revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    try:
        sources.published_graphs(sources.list_folder(folder), spec.precision, spec.source)
    except ModelError:
        return None
    return folder


def _why(spec: ModelSpec, error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            hint = {401: ": check the name, or sign in with `hf auth login`", 404: ": check the name and revision"}
            return f"The hub refused {spec.source} (HTTP {status}{hint.get(status, '')})."
        cause = cause.__cause__
    return f"Cannot download {spec.source}: the hub is out of reach ({first_line(error, 120)}). Try again online."


def _ways_on(spec: ModelSpec) -> str:
    name = spec.name if spec.name != spec.source else "NAME"
    other = "" if spec.source == BUILT_IN["smolvlm"].source else ", or use another model such as smolvlm (-m smolvlm)"
    return f"You can use a local folder that holds the model (llm lfm add {name} FOLDER){other}."
