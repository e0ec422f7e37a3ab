"""Say why a request to the hub failed, what the user can do about it, and whether it is worth sending again."""

import math
import re
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from lfm_tasks.errors import first_line

LONGEST_PAUSE_SECONDS = 5
_PAUSE_SECONDS = 1
_PROXY_ADVICE = "Check HTTPS_PROXY, ask for {host} to be allowed, or set HF_ENDPOINT to a mirror."


class NotTheHub(Exception):
    """The answer is not one that a hub gives. It is usually a network's sign-in page."""


class Stalled(Exception):
    def __init__(self, seconds: float, variable: str) -> None:
        super().__init__(f"the hub sent nothing for {seconds} s. Try again, or set {variable} to more seconds.")


def is_http_error(error: BaseException, *names: str) -> bool:
    """Compare classes by name, because huggingface_hub 1 uses httpx, and its successors use httpx2."""
    return any(base.__name__ in names and base.__module__.startswith("httpx") for base in type(error).__mro__)


def pause_before_retry(error: Exception) -> int | None:
    """Return the seconds to wait before a second try, or None if that try would be slow or would fail again."""
    if is_http_error(error, "HTTPStatusError"):
        response = _response_of(error)
        seconds = _requested_wait(response)
        if seconds is None and response.status_code in (408, 500, 502, 503, 504):
            return _PAUSE_SECONDS
        is_temporary = response.status_code in (429, 503)
        return seconds if is_temporary and seconds is not None and seconds <= LONGEST_PAUSE_SECONDS else None
    return _PAUSE_SECONDS if _is_dropped(error) else None


def describe(repository: str, error: Exception, endpoint: str) -> str:
    host = urlsplit(endpoint).netloc.rpartition("@")[2]  # A mirror's address may hold a password.
    if is_http_error(error, "HTTPStatusError"):
        return _describe_status(repository, _response_of(error), host)
    if isinstance(error, Stalled):
        cause = str(error)
    elif isinstance(error, NotTheHub) or is_http_error(error, "TooManyRedirects"):
        cause = _not_the_hub(host)
    elif is_http_error(error, "ProxyError"):
        cause = f"your proxy refused the connection ({first_line(error, 120)}). {_PROXY_ADVICE.format(host=host)}"
    elif "certificate" in str(error).lower():
        cause = (
            f"the certificate of {host} is not trusted. If this network has a sign-in page, open it in a browser. "
            "Behind a company's proxy, set SSL_CERT_FILE to its certificate."
        )
    elif _is_dropped(error):
        cause = f"the connection to {host} broke ({first_line(error, 120)}). Try again."
    elif type(error).__name__ == "OfflineModeIsEnabled":
        cause = "the hub is out of reach, because HF_HUB_OFFLINE is set. Unset it, and try again."
    else:
        cause = f"the hub is out of reach ({first_line(error, 120)}). Try again online."
    return f"Cannot download {repository}: {cause}"


def _describe_status(repository: str, response: Any, host: str) -> str:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    reason = "".join(filter(str.isprintable, response.headers.get("X-Error-Message", "")))[:200].rstrip(".")
    if status == 511:
        return f"Cannot download {repository}: {_not_the_hub(host)}"
    if status >= 500:
        return f"The hub failed to send {repository} (HTTP {status}). The fault is on its side, so try again later."
    if code == "GatedRepo":
        advice = f"It is gated: accept its terms at https://{host}/{repository}, and sign in with `hf auth login`."
    elif status == 401:
        advice = "Check the name. If it is private, or your token has expired, sign in with `hf auth login`."
    elif status == 403 and reason:
        advice = f"It says: {reason}. Check which account you use with `hf auth whoami`, and what its token may read."
    elif status in (403, 407):
        advice = f"It gave no reason, so a proxy or firewall may be blocking it. {_PROXY_ADVICE.format(host=host)}"
    elif status == 404:
        advice = "Check the name and revision, or get the newest with `llm lfm pull --update`."
    elif status == 429:
        seconds = _requested_wait(response)
        advice = (
            f"It has had too many requests from you. Try again in {f'{seconds} s' if seconds else 'a few minutes'}. "
            "Signing in with `hf auth login` raises the limit."
        )
    else:
        advice = f"It says: {reason}." if reason else "Try again later."
    return f"The hub refused {repository} (HTTP {status}). {advice}"


def _not_the_hub(host: str) -> str:
    return (
        f"what answered for {host} is not a model hub. If this network has a sign-in page, open it in a browser. "
        "Otherwise, check HF_ENDPOINT and your proxy."
    )


def _is_dropped(error: Exception) -> bool:
    return is_http_error(error, "ReadError", "WriteError", "RemoteProtocolError") or isinstance(error, EOFError)


def _response_of(error: Any) -> Any:
    return error.response


def _requested_wait(response: Any) -> int | None:
    """Read the seconds to wait from Retry-After, which is a number or a date, or from the hub's RateLimit header."""
    from email.utils import parsedate_to_datetime

    if (text := response.headers.get("Retry-After", "").strip()).isdecimal():
        return int(text)
    with suppress(ValueError):
        return max(0, math.ceil(parsedate_to_datetime(text).timestamp() - time.time()))
    # The hub sends RateLimit with every answer. It says how long to wait only when the limit was reached.
    found = re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
    return int(found[1]) if found and response.status_code == 429 else None
