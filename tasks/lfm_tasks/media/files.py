"""Get a file's bytes from a path, a binary file or a data URL, within the size limit."""

import os
import re
from pathlib import Path
from urllib.parse import unquote_to_bytes

from ..errors import ImageError
from ..limits import MAX_FILE_BYTES


def read_source(source: object, max_bytes: int = MAX_FILE_BYTES) -> tuple[bytes, str]:
    """Return the bytes of a source, and a name for it in errors."""
    name = "The picture"
    if isinstance(source, bytes | bytearray | memoryview):
        check_file_size(len(source), name)
        return bytes(source), name
    if isinstance(source, str) and source[:5].lower() == "data:":
        return _read_data_url(source), "The data URL"
    if isinstance(source, str) and re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", source):
        raise ImageError(f"{source[:200]} is a URL, and URLs are not fetched here. Download it and pass the bytes.")
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), max_bytes), os.fspath(source)
    data = source.read(MAX_FILE_BYTES + 1) if hasattr(source, "read") else None
    if not isinstance(data, bytes):
        raise ImageError(
            f"Cannot read a picture from {type(source).__name__}. Pass a path, bytes, a binary file or a Pillow image."
        )
    check_file_size(len(data), name)
    return data, name


def decode_base64(text: str, name: str) -> bytes:
    import pybase64  # The standard library takes 3 ms for each MiB, which every request to the server would pay.

    check_file_size(len(text) * 3 // 4, name)
    compact = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return pybase64.b64decode(compact + "=" * (-len(compact) % 4), validate=True)
    except ValueError:
        raise ImageError(f"{name} is not valid base64. Encode the file's bytes again.") from None


def check_file_size(size: int, name: str, max_bytes: int = MAX_FILE_BYTES) -> None:
    if size > max_bytes:
        raise ImageError(f"{name} is larger than the limit of {max_bytes / 2**20:.4g} MiB. Save a smaller copy.")


def _read_data_url(url: str) -> bytes:
    header, _, body = url.partition(",")
    if header.lower().endswith(";base64"):
        return decode_base64(body, "The data URL")
    check_file_size(len(body), "The data URL")
    return unquote_to_bytes(body)


def _read_file(path: Path, max_bytes: int) -> bytes:
    try:
        path = path.expanduser()
        check_file_size(path.stat().st_size, str(path), max_bytes)
        with path.open("rb") as file:
            # Pipes and devices report no size, so the read itself is limited too.
            data = file.read(path.stat().st_size or max_bytes + 1)
    except ImageError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ImageError(f"Cannot read {str(path)[:300]}: {reason}. Give the path of a picture file.") from None
    check_file_size(len(data), str(path), max_bytes)
    return data
