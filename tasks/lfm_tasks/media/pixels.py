"""Decode picture files into upright sRGB on white. Import this module only when needed, because Pillow is heavy."""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from PIL import Image, UnidentifiedImageError

from ..errors import ImageError, first_line
from ..limits import MAX_PHOTO_PIXELS, MAX_PIXELS
from .colours import opaque_srgb
from .large import one_at_a_time

Size = tuple[int, int]

# Pillow opens more formats, but some of them, such as EPS, run external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM", "ICO", "HEIF")
JPEG_START = b"\xff\xd8\xff"
HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
ORIENTATION_TAG = 0x0112
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)  # The orientations that swap width and height.
PHOTO_FORMATS = ("JPEG", "MPO", "HEIF")
LARGE_PIXELS = 16_000_000
BAND_ROWS = 64  # A large picture is shrunk this many rows of the result at a time, so it is never copied whole.

# Pillow warns from 89 MP. Our own limit is checked on every picture.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def measure(data: bytes | io.BytesIO, name: str, orientation: int | None = None) -> Size:
    """Return the upright size, from the header where that is possible. `orientation` replaces the file's own tag."""
    with _opened(data, name) as source:
        if source.format == "PNG" and isinstance(data, bytes) and data.rfind(b"IEND") < 0:
            return decode(data, name, None).size  # It may have been cut off, which only decoding shows.
        size = _with_square_pixels(source)
        return size[::-1] if (orientation or _turn_needed(source, data)) in SIDEWAYS else size


def decode(data: bytes | io.BytesIO, name: str, at_least: Size | None, orientation: int | None = None) -> Image.Image:
    with _opened(data, name) as source:
        size, stored = _with_square_pixels(source), source.size
        if (orientation := orientation or _turn_needed(source, data)) in SIDEWAYS and at_least:
            at_least = at_least[::-1]
        # A JPEG or a large picture is shrunk by this factor. A photo that is past the usual limit always is.
        factor = max(1, min(stored[0] // at_least[0], stored[1] // at_least[1])) if at_least else 1
        if is_past_limit := stored[0] * stored[1] > MAX_PIXELS:
            factor = max(factor, 2) if at_least else 4
        if source.format in ("JPEG", "MPO"):
            source.draft(None, (stored[0] // factor, stored[1] // factor))
        # A progressive JPEG is held whole while it is decoded, however small the result is.
        held = stored if source.info.get("progressive") else source.size
        is_large = is_past_limit or held[0] * held[1] > LARGE_PIXELS

        def load() -> Image.Image:
            picture = _shrunk(source, data, factor) if is_large and source.size == stored else source
            picture = _upright_srgb(source, picture, size[0] / stored[0], size[1] / stored[1], orientation)
            if picture is not source:
                source.close()  # Free its pixels before the next large picture starts.
            return picture

        return one_at_a_time(load) if is_large else load()


def upright_copy(source: Image.Image, name: str) -> Image.Image:
    """Return a private, upright sRGB copy of the caller's Pillow image."""
    _check_size(source, name, MAX_PIXELS)
    with decoding(name):
        width, height = _with_square_pixels(source)
        picture = _upright_srgb(source, source, width / source.width, height / source.height, None)
        return picture.copy() if picture is source else picture


@contextmanager
def decoding(name: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(_too_large(name, MAX_PIXELS)) from None
    except MemoryError:
        raise ImageError(f"There is not enough memory to decode {name}. Save a smaller copy.") from None
    except Exception as error:  # Each decoder has its own ways to fail on a damaged file.
        raise ImageError(f"{name} is damaged or incomplete ({first_line(error)}). Copy or save it again.") from error


@contextmanager
def _opened(content: bytes | io.BytesIO, name: str) -> Iterator[Image.Image]:
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    data = file.getvalue()
    is_heif = data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS and b"avif" not in data[12:48]
    if is_heif:
        _register_heif(name)
    with decoding(name):
        formats = _formats_to_try(data)
        try:
            if is_heif or data.startswith(JPEG_START):
                # Image.open refuses more than 179 MP, unless a setting is changed for the whole process.
                source = Image.OPEN["HEIF" if is_heif else "JPEG"][0](file, "")
            else:
                source = Image.open(file, formats=formats)
        except (UnidentifiedImageError, SyntaxError):
            raise ImageError(f"{name} {_why_unreadable(data)}") from None
        _check_size(source, name, MAX_PHOTO_PIXELS if source.format in PHOTO_FORMATS else MAX_PIXELS)
        yield source


def _formats_to_try(data: bytes) -> list[str]:
    # Loading every decoder takes longer than decoding a small photo.
    if data.startswith((JPEG_START, b"\x89PNG")):
        Image.preinit()
    else:
        Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _register_heif(name: str) -> None:
    try:
        import pillow_heif
    except ImportError:
        raise ImageError(f"{name} is a HEIC picture, which needs an extra: pip install 'llm-lfm[heic]'") from None
    pillow_heif.register_heif_opener()


def _why_unreadable(data: bytes) -> str:
    start = data[:1024].lower()
    if not data:
        return "is empty. Copy or save it again."
    if b"<html" in start or b"<!doctype html" in start:
        return "is a web page, not a picture. Download the picture itself."
    if b"<svg" in start:
        return "is an SVG drawing. Convert it to PNG first."
    is_mp4 = data[4:8] == b"ftyp" and b"avif" not in start[:48]
    if is_mp4 or data.startswith(b"\x1a\x45\xdf\xa3") or data[8:12] == b"AVI ":  # The second is WebM or Matroska.
        return "is a video. Export a frame as JPEG first."
    return "is damaged, or is not a picture. Use JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF or HEIC."


def _too_large(name: str, limit: int) -> str:
    return f"{name} has more than the limit of {limit // 10**6} million pixels. Save a smaller copy."


def _check_size(source: Image.Image, name: str, limit: int) -> None:
    if source.width * source.height > limit:
        raise ImageError(_too_large(name, limit))
    if not source.width or not source.height:
        raise ImageError(f"{name} has no pixels: it is {source.width}x{source.height}.")


def _png_without_pixels(data: bytes) -> bytes:
    """Keep only a PNG's header and metadata. Pillow would decode all the pixels to reach the chunks after them."""
    chunks, start = [data[:8]], 8
    while start < len(data) and (kind := data[start + 4 : start + 8]) != b"IEND":
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if kind in (b"IHDR", b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            chunks.append(data[start:end])
        start = end
    return b"".join(chunks) + b"\0\0\0\0IDAT"


def _orientation(source: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # Damaged tags do not harm the pixels.
        return int(Image.Image.getexif(source).get(ORIENTATION_TAG, 1))
    return 1


def _turn_needed(source: Image.Image, data: bytes | io.BytesIO) -> int:
    """The orientation that is left for us to apply. Pillow turns a TIFF itself, and reports its upright size."""
    if source.format == "PNG" and isinstance(data, bytes):
        with suppress(OSError, ValueError):  # If a late chunk is damaged, those before the pixels still count.
            source = Image.open(io.BytesIO(_png_without_pixels(data)), formats=["PNG"])
    return 1 if source.format == "TIFF" else _orientation(source)


def _with_square_pixels(source: Image.Image) -> Size:
    """Return `source.size`, stretched if the picture is a fax or a scan with a different resolution on each axis."""
    # A Pillow image that has been edited has no format, and its resolution may be out of date.
    resolution = source.format and (source.info.get("dpi") or source.info.get("resolution"))
    try:
        across, down = map(float, resolution or ())
    except (TypeError, ValueError, ZeroDivisionError):
        return source.size
    if not (90 <= across <= 2400 and 90 <= down <= 2400):
        return source.size
    # Photos often have meaningless resolutions. Faxes have about 204 dpi across, and scanners halve one axis.
    ratio = max(across, down) / min(across, down)
    is_fax = source.mode == "1" or 203 <= max(across, down) <= 205
    if not (1.02 < ratio < 4.3 if is_fax else 1.9 < ratio < 2.1):
        return source.size
    if source.format == "TIFF" and _orientation(source) in SIDEWAYS:
        across, down = down, across
    dpi = max(across, down) if source.width * source.height * ratio <= MAX_PIXELS else min(across, down)
    return max(1, round(source.width * dpi / across)), max(1, round(source.height * dpi / down))


def _shrunk(source: Image.Image, data: bytes | io.BytesIO, factor: int) -> Image.Image:
    """Return the picture at 1/factor of its size."""
    if factor == 1 or source.mode == "LAB":
        return source
    rows = _heif_rows(data) if source.format == "HEIF" else lambda top, end: source.crop((0, top, source.width, end))
    mode = {"1": "L", "P": "RGB"}.get(source.mode, "I" if source.mode.startswith("I") else source.mode)
    if source.has_transparency_data and mode != "I":
        mode = "LA" if mode in ("L", "LA") else "RGBA"
    result = Image.new(mode, (-(-source.width // factor), -(-source.height // factor)))
    for top in range(0, source.height, BAND_ROWS * factor):
        band = rows(top, min(source.height, top + BAND_ROWS * factor))
        result.paste(band.convert(mode).reduce(factor), (0, top // factor))
    return result


def _heif_rows(data: bytes | io.BytesIO) -> Callable[[int, int], Image.Image]:
    """Read rows from libheif's own buffer. Loading the picture into Pillow would more than double the memory."""
    import pillow_heif

    file = pillow_heif.open_heif(data, remove_stride=False)
    buffer, mode, stride = memoryview(file.data), file.mode, file.stride
    return lambda top, end: Image.frombytes(
        mode, (file.size[0], end - top), buffer[top * stride : end * stride], "raw", mode, stride
    )


def _upright_srgb(
    source: Image.Image, picture: Image.Image, stretch_x: float, stretch_y: float, orientation: int | None
) -> Image.Image:
    """`picture` has the pixels, and is `source` or a smaller copy of it. `source` has the tags."""
    picture.load()  # This also turns a TIFF upright and clears its orientation tag.
    transpose = TRANSPOSES.get(orientation or _orientation(source))
    picture = opaque_srgb(picture, source.info.get("icc_profile"))
    if (stretch_x, stretch_y) != (1, 1):
        picture = picture.resize((max(1, round(picture.width * stretch_x)), max(1, round(picture.height * stretch_y))))
    if transpose is not None:
        picture = picture.transpose(transpose)
    if picture is not source:
        picture.info = {}
    return picture
