"""Every request that we send to the hub. Each has a deadline, and is sent at most twice unless it makes progress.

They go through huggingface_hub's HTTP client, so its endpoint, token, proxy and offline settings apply. Its download
functions cannot be used: they list files with no deadline, sleep for as long as the hub asks, and delete a file that
was cut short. Only settings for the whole process would change that.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from . import entries
from .hub_errors import NotTheHub, Stalled, is_http_error, pause_before_retry

T = TypeVar("T")
COMMIT = re.compile(r"[0-9a-f]{40}")
_LOOKUP_TIMEOUT, _DOWNLOAD_TIMEOUT = "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"
_MOST_REDIRECTS = 10
# These become paths in the cache, so they must not lead out of it.
_ETAG = re.compile(r"\w[\w.=+-]{0,199}")
_UNSAFE_NAME = re.compile(r"(^|/)\.{0,2}(/|$)|[\\:\0]")


@dataclass(frozen=True, slots=True)
class ListedFile:
    size: int
    digest: str  # A large file's SHA-256, or a small file's git id. A gated repository hides it.

    @classmethod
    def parse(cls, item: Mapping[str, Any]) -> "ListedFile":
        return cls(int(item["size"]), str((item.get("lfs") or item)["oid"]))


@dataclass(frozen=True, slots=True)
class RemoteFile:
    repository: str
    name: str
    commit: str
    etag: str
    size: int | None


def list_files(repository: str, revision: str) -> dict[str, ListedFile]:
    from huggingface_hub import constants

    def read_page(address: str) -> str | None:
        with _deadline(_LOOKUP_TIMEOUT) as settings:
            response = _client().get(address, follow_redirects=True, **settings).raise_for_status()
        try:
            items = [item for item in response.json() if item["type"] == "file"]
            files.update({it["path"]: ListedFile.parse(it) for it in items if not _UNSAFE_NAME.search(it["path"])})
        except (ValueError, TypeError, LookupError) as error:
            raise NotTheHub from error
        next_page: str | None = response.links.get("next", {}).get("url")
        return next_page

    files: dict[str, ListedFile] = {}
    url: str | None = f"{constants.ENDPOINT}/api/models/{repository}/tree/{quote(revision, safe='')}?recursive=true"
    seen = set()
    while url and url not in seen:
        seen.add(url)
        url = _retried(partial(read_page, url))
    return files


def look_up(repository: str, name: str, revision: str) -> RemoteFile:
    """Ask for a file's size and version, and for the commit that `revision` names."""
    from huggingface_hub import hf_hub_url

    def read_headers() -> Any:
        with _deadline(_LOOKUP_TIMEOUT) as settings:
            response = _client().head(
                hf_hub_url(repository, name, revision=revision), follow_redirects=False, **settings
            )
            for _ in range(_MOST_REDIRECTS):
                # The redirect to a file's storage describes the file. The storage itself does not know the commit.
                if not response.next_request or "X-Linked-Etag" in response.headers:
                    break
                response = _client().send(response.next_request, follow_redirects=False)
        return response if response.next_request else response.raise_for_status()

    headers = (response := _retried(read_headers)).headers
    commit = headers.get("X-Repo-Commit", "")
    etag = (headers.get("X-Linked-Etag") or headers.get("ETag", "")).removeprefix("W/").strip('"')
    size = headers.get("X-Linked-Size") or ("" if response.next_request else headers.get("Content-Length", ""))
    if not COMMIT.fullmatch(commit) or not _ETAG.fullmatch(etag):
        raise NotTheHub
    return RemoteFile(repository, name, commit, etag, int(size) if size.isdecimal() else None)


def download(file: RemoteFile, target: Path) -> None:
    """Append to `target` what it lacks of the file. After an error, it keeps every byte that arrived."""
    target.touch()
    _retried(partial(_receive, file, target), progress=lambda: target.stat().st_size)


def _receive(file: RemoteFile, target: Path) -> None:
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils.tqdm import tqdm

    start = target.stat().st_size
    if file.size is not None and start >= file.size:
        return
    url = hf_hub_url(file.repository, file.name, revision=file.commit)
    wanted = {"Range": f"bytes={start}-"} if start and file.size else {}
    with (
        _deadline(_DOWNLOAD_TIMEOUT, wanted) as settings,
        _client().stream("GET", url, follow_redirects=True, **settings) as response,
    ):
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise NotTheHub
        if response.status_code != 206:  # The server ignored the range, and sends the file from its start.
            start = 0
        bar = {"desc": file.name, "total": file.size, "unit": "B", "unit_scale": True, "disable": None, "delay": 1}
        with target.open("ab" if start else "wb") as output, tqdm(initial=start, **bar) as progress:  # type: ignore[no-untyped-call]
            for chunk in response.iter_bytes():
                progress.update(output.write(chunk))
                if file.size is not None and output.tell() > file.size:
                    return  # The caller finds it damaged.
    if file.size is not None and target.stat().st_size < file.size:
        raise EOFError(f"{file.name} ended early")


def _retried(request: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Try once more after a brief fault. A request that got further than any before it may always be continued."""
    furthest, may_retry = progress(), True
    while True:
        try:
            return request()
        except Exception as error:
            pause = pause_before_retry(error)
            if progress() > furthest and (pause is not None or isinstance(error, Stalled)):
                furthest, may_retry = progress(), True
                entries.announce(f"The download stopped at {furthest / 2**20:,.0f} MiB. Continuing it.")
            elif may_retry and pause is not None:
                may_retry = False
                entries.announce(f"The hub did not answer properly. Trying again in {pause} s.")
                time.sleep(pause)
            else:
                raise


@contextmanager
def _deadline(variable: str, headers: Mapping[str, str] | None = None) -> Iterator[dict[str, Any]]:
    """Yield a request's settings. The timeout limits each silence, so a slow download is never cut off."""
    from huggingface_hub import __version__, constants, get_token

    # The library's own headers include telemetry, for which it sends a further request.
    sent = {"User-Agent": f"llm-lfm; hf_hub/{__version__}", "Accept-Encoding": "identity", **(headers or {})}
    if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
        sent["Authorization"] = f"Bearer {token}"  # The client drops it when a redirect leads to another host.
    seconds = getattr(constants, variable)
    try:
        yield {"headers": sent, "timeout": seconds}
    except Exception as error:
        if is_http_error(error, "TimeoutException"):
            raise Stalled(seconds, variable) from error
        raise


def _client() -> Any:
    from huggingface_hub import get_session

    return get_session()
