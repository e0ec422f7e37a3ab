"""The file formats that we read. To add one, write a module that gives `Page` objects, and add it to `READERS`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..limits import MAX_PAGES
from . import pdf, picture, raw, tiff
from .page import Page

RAW_ENDINGS = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef", ".mos", ".mrw"}
    | {".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
SIGNATURE_BYTES = 2048  # Every signature is within this many bytes of the start.


@dataclass(frozen=True, slots=True, kw_only=True)
class Reader:
    read_pages: Callable[[bytes, str, int], Sequence[Page]]  # Takes the bytes, a name for errors and the page limit.
    signature: bytes  # A regex for the first bytes of a file.
    endings: str
    mime_types: str


PICTURE = Reader(
    read_pages=picture.read_pages,
    signature=rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(hei|mif1|avif)",
    endings=".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .bmp .avif .heic .heif .hif .jp2 .j2k .ppm .pgm .pbm "
    ".pnm .ico",
    mime_types="image/jpeg image/png image/apng image/webp image/gif image/avif image/heic image/heif image/jp2 "
    "image/bmp image/x-ms-bmp image/x-icon image/x-portable-pixmap image/heic-sequence",
)
RAW = Reader(
    read_pages=raw.read_pages,
    signature=raw.SIGNATURE,
    endings=" ".join(RAW_ENDINGS),
    mime_types="image/x-adobe-dng image/x-canon-cr2 image/x-canon-cr3 image/x-canon-crw image/x-fuji-raf "
    "image/x-nikon-nef image/x-olympus-orf image/x-panasonic-rw2 image/x-pentax-pef image/x-sony-arw",
)
TIFF = Reader(read_pages=tiff.read_pages, signature=tiff.SIGNATURE, endings=".tif .tiff", mime_types="image/tiff")
PDF = Reader(read_pages=pdf.read_pages, signature=pdf.SIGNATURE, endings=".pdf", mime_types="application/pdf")
# The first match wins. Some RAW files also match TIFF, and a PDF's header might occur in any picture's metadata.
READERS = (PICTURE, RAW, TIFF, PDF)
ENDINGS = frozenset(ending for reader in READERS for ending in reader.endings.split())
MIME_TYPES = frozenset(kind for reader in READERS for kind in reader.mime_types.split())


def reader_for(start: bytes) -> Reader | None:
    return next((reader for reader in READERS if re.match(reader.signature, start, re.S)), None)


def read_pages(data: bytes, name: str, max_pages: int = MAX_PAGES) -> Sequence[Page]:
    """Choose the reader by the file's content, never by its name."""
    # The picture reader also gets the files that match no signature, and says what is wrong with them.
    return (reader_for(data) or PICTURE).read_pages(data, name, max_pages)
