"""Read text as editors and spreadsheets save it."""

from pathlib import Path

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes())


def decode_text(data: bytes) -> str:
    """Decode any of `ENCODINGS`, and turn every line end into a line feed."""
    return data.decode(encoding_of(data)).replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(data: bytes) -> str:
    """Return one of `ENCODINGS`. The first call takes about 0.1 s."""
    import chardet

    detected = chardet.detect(data, include_encodings=ENCODINGS, max_bytes=len(data) + 1)
    return (detected["encoding"] or "utf-8").lower()
