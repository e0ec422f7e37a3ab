"""The file formats that we read. To add one, write a module that gives `Page` objects, and add it to `READERS`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..limits import MAX_PDF_PAGES
from . import pdf, picture
from .page import Page

RAW_ENDINGS = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef", ".mos", ".mrw"}
    | {".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"}
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reader:
    read_pages: Callable[[bytes, str, int], Sequence[Page]]  # Takes the bytes, a name for errors and the page limit.
    signature: bytes  # A regex for the first bytes of a file.
    endings: str
    mime_types: str


READERS = (
    Reader(read_pages=pdf.read_pages, signature=pdf.SIGNATURE, endings=".pdf", mime_types="application/pdf"),
    # This reader must stay last. It also gets the files that match no signature, and says what is wrong with them.
    Reader(
        read_pages=picture.read_pages,
        # TIFF is left out, because camera RAW files start like it and would give only their thumbnails.
        signature=rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(hei|mif1|avif)",
        endings=".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .tif .tiff .bmp .avif .heic .heif .hif .jp2 .j2k "
        ".ppm .pgm .pbm .pnm .ico",
        mime_types="image/jpeg image/png image/apng image/webp image/gif image/tiff image/avif image/heic image/heif "
        "image/jp2 image/bmp image/x-ms-bmp image/x-icon image/x-portable-pixmap image/heic-sequence",
    ),
)
ENDINGS = frozenset(ending for reader in READERS for ending in reader.endings.split())
MIME_TYPES = frozenset(kind for reader in READERS for kind in reader.mime_types.split())


def reader_for(start: bytes) -> Reader | None:
    return next((reader for reader in READERS if re.match(reader.signature, start, re.S)), None)


def read_pages(data: bytes, name: str, max_pages: int = MAX_PDF_PAGES) -> Sequence[Page]:
    """Choose the reader by the file's content, never by its name."""
    return (reader_for(data) or READERS[-1]).read_pages(data, name, max_pages)
