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
    import http.client
    import urllib.request

    # The default opener would also follow redirects to FTP. httpx would unpack a redirect's body with no size limit.
    opener = urllib.request.OpenerDirector()
    for name in ("Proxy", "HTTP", "HTTPS", "HTTPRedirect", "HTTPDefaultError", "Unknown"):
        opener.add_handler(getattr(urllib.request, f"{name}Handler")())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    too_large = ImageError(f"{url[:200]} is larger than the limit of {max_bytes:,} bytes. Use a smaller copy.")
    deadline, data = time.monotonic() + seconds, bytearray()
    try:
        request = urllib.request.Request(_escaped(url), headers={"User-Agent": "llm-lfm"})
        with opener.open(request, timeout=seconds) as response:
            if (response.length or 0) > max_bytes:
                raise too_large
            while piece := response.read1(2**16):
                data += piece
                if len(data) > max_bytes:
                    raise too_large
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
    except ImageError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ImageError(f"Cannot fetch {url[:200]}: {first_line(error)}. Download it and pass the file.") from None
    return bytes(data)


def _escaped(url: str) -> str:
    """Escape the spaces and accents in a URL that was copied from a browser's address bar."""
    from urllib.parse import quote, urlsplit

    parts = urlsplit(url)
    safe = "%/:=&?~+!$,;'@()*[]"
    return parts._replace(path=quote(parts.path, safe), query=quote(parts.query, safe)).geturl()
