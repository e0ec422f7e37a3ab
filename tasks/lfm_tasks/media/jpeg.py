"""Tell a JPEG that lacks only its end marker from one that was cut off. Some phones and cameras omit that marker."""

import hashlib
import re
from itertools import product

from ..errors import ImageError

END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Restart markers are part of a scan's data.
_SCAN = 0xDA
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAMES = (0xC0, 0xC1, 0xC3, 0xC9), (0xC2, 0xCA)
READ_AHEAD_BYTES = 8  # libjpeg reads this far past the last bit that it needs.
_NOISE = hashlib.shake_128().digest(4096).replace(b"\xff", b"")


def with_end_marker(data: bytes, name: str) -> bytes:
    """Return the file with an end marker after its last scan. Raises if some of its pixels are missing."""
    if data.endswith(END) or not (found := _last_scan(data, name)):
        return data
    from . import pixels

    end, scans = found
    body = data[:end].rstrip(b"\xff")  # Half of the end marker may be there.
    if body.endswith(bytes(512)):  # An unfinished download is often filled with zeros.
        body = body.rstrip(b"\0")
    # Given an end marker, libjpeg invents what is missing. It needs one only if there are several scans, and
    # otherwise fails when it runs out of data. Either way, a whole file gives the same pixels whatever follows it.
    endings = (END, _NOISE + END) if scans > 1 else (bytes(READ_AHEAD_BYTES), _NOISE[:READ_AHEAD_BYTES])
    if len({hashlib.sha256(pixels.decode(body + ending, name, None).tobytes()).digest() for ending in endings}) > 1:
        raise _cut_off(name)
    return body + END


def _last_scan(data: bytes, name: str) -> tuple[int, int] | None:
    """Return where the last scan ends, and the number of scans. Returns None if there is an end marker."""
    position, scans, is_progressive = 2, 0, False
    missing: set[tuple[int, int]] = set()  # Each component has 64 coefficients, which scans deliver.
    while marker := _MARKER.search(data, position):
        if marker[0] == END:
            return None
        if scans and not missing:
            return marker.start(), scans
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        kind, segment = marker[0][1], data[marker.end() + 2 : position]
        if kind in _SEQUENTIAL_FRAMES + _PROGRESSIVE_FRAMES:
            missing, is_progressive = set(product(segment[6::3], range(64))), kind in _PROGRESSIVE_FRAMES
        elif kind == _SCAN and len(segment) > 3 and position < len(data):
            scans += 1
            first, last, bits = segment[-3:] if is_progressive else (0, 63, 0)
            if not bits & 0x0F:  # Otherwise a later scan has the lowest bits.
                missing -= set(product(segment[1:-3:2], range(first, last + 1)))
    if missing or not scans:
        raise _cut_off(name)
    return len(data), scans


def _cut_off(name: str) -> ImageError:
    return ImageError(f"{name} is damaged or incomplete (it ends before its last pixels). Copy or save it again.")
