"""Fetch a picture from a URL that the user gave, within a time and a size limit."""

import threading
import time
from concurrent.futures import Future

from ..errors import ImageError, first_line
from ..limits import FETCH_SECONDS, MAX_FILE_BYTES


def fetch(url: str, *, seconds: float = FETCH_SECONDS, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    # A socket's timeout restarts with every byte and redirect, so the download runs in a thread, with one time limit.
    outcome: Future[bytes] = Future()

    def work() -> None:
        try:
            outcome.set_result(_fetch(url, seconds, max_bytes))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="llm-lfm-fetch", daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        message = f"Fetching {url[:200]} timed out after {seconds:g} s. Download it and pass the file."
        raise ImageError(message) from None


def _fetch(url: str, seconds: float, max_bytes: int) -> bytes:
    import httpx2

    too_large = ImageError(f"{url[:200]} is larger than the limit of {max_bytes:,} bytes. Use a smaller copy.")
    deadline, data = time.monotonic() + seconds, bytearray()
    headers = {"User-Agent": "llm-lfm", "Accept-Encoding": "identity"}  # A compressed body could hide its real size.
    try:
        with httpx2.stream("GET", url, headers=headers, timeout=seconds, follow_redirects=True) as response:
            if int(response.raise_for_status().headers.get("Content-Length", 0)) > max_bytes:
                raise too_large
            for piece in response.iter_raw():
                data += piece
                if len(data) > max_bytes:
                    raise too_large
                if time.monotonic() > deadline:
                    raise TimeoutError
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ImageError(f"Cannot fetch {url[:200]}: {first_line(error)}. Download it and pass the file.") from None
    return bytes(data)
