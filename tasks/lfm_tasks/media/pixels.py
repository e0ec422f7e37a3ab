"""Decode picture files into upright sRGB on white. Import this module only when needed, because Pillow is heavy."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product

from PIL import Image, ImageChops, UnidentifiedImageError

from ..errors import ImageError, first_line
from ..limits import MAX_PIXELS
from . import pdf

# Pillow opens more formats, but some of them, such as EPS, run external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "JPEG2000", "PPM", "ICO", "HEIF")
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
_PROBE_COLOURS = bytes(level for colour in product((0, 64, 128, 192, 255), repeat=3) for level in colour)

# Pillow warns from 89 MP. Our own limit is checked on every picture, and admits 108 MP phone photos.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def measure(data: bytes, name: str) -> tuple[int, int]:
    """Return the upright size, from the header where that is possible."""
    with _opened(data, name) as source:
        if _looks_cut_short(source, data):
            return decode(data, name, None).size
        # Pillow already reports a TIFF's upright size. It would decode a whole PNG to look for an orientation tag.
        may_be_rotated = source.format != "TIFF" and (source.format != "PNG" or _png_has_metadata(source, data))
        sideways = may_be_rotated and _orientation(source) in SIDEWAYS
        return (source.height, source.width) if sideways else source.size


def decode(data: bytes, name: str, at_least: tuple[int, int] | None) -> Image.Image:
    with _opened(data, name) as source:
        if at_least and source.format in ("JPEG", "MPO"):
            source.draft(None, at_least[::-1] if _orientation(source) in SIDEWAYS else at_least)
        return _upright_srgb(source)


def upright_copy(source: Image.Image, name: str) -> Image.Image:
    """Return a private, upright sRGB copy of the caller's Pillow image."""
    _check_size(source, name)
    with _decoding(name):
        picture = _upright_srgb(source)
        return picture.copy() if picture is source else picture


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(_too_large(name)) from None
    except MemoryError:
        raise ImageError(f"There is not enough memory to decode {name}. Save a smaller copy.") from None
    except Exception as error:  # Each decoder has its own ways to fail on a damaged file.
        raise ImageError(f"{name} is damaged or incomplete ({first_line(error)}). Copy or save it again.") from error


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Image.Image]:
    if data[4:8] == b"ftyp" and data[8:12] in HEIF_BRANDS and b"avif" not in data[12:48]:
        _register_heif(name)
    with _decoding(name):
        try:
            source = Image.open(io.BytesIO(data), formats=_formats_to_try(data))
        except UnidentifiedImageError:
            raise ImageError(f"{name} {_why_unreadable(data)}") from None
        _check_size(source, name)
        yield source


def _formats_to_try(data: bytes) -> list[str]:
    # Loading every decoder takes longer than decoding a small photo.
    if data.startswith((b"\xff\xd8\xff", b"\x89PNG")):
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
    if re.match(pdf.SIGNATURE, data):
        return "is a PDF, not one picture. Open it with lfm_tasks.open_pages, or convert a page to PNG."
    if b"<html" in start or b"<!doctype html" in start:
        return "is a web page, not a picture. Download the picture itself."
    if b"<svg" in start:
        return "is an SVG drawing. Convert it to PNG first."
    if data[4:8] == b"ftyp" and b"avif" not in start[:48]:
        return "is a video or a camera RAW file. Export a frame as JPEG first."
    return "is damaged, or is not a picture. Use JPEG, PNG, WebP, GIF, TIFF, BMP, AVIF or HEIC."


def _too_large(name: str) -> str:
    return f"{name} has more than the limit of {MAX_PIXELS // 10**6} million pixels. Save a smaller copy."


def _check_size(source: Image.Image, name: str) -> None:
    if source.width * source.height > MAX_PIXELS:
        raise ImageError(_too_large(name))
    if not source.width or not source.height:
        raise ImageError(f"{name} has no pixels: it is {source.width}x{source.height}.")


def _looks_cut_short(source: Image.Image, data: bytes) -> bool:
    if source.format in ("JPEG", "MPO"):
        return data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda")  # No end marker after the last scan.
    return source.format == "PNG" and data.rfind(b"IEND") < 0


def _png_has_metadata(source: Image.Image, data: bytes) -> bool:
    return "exif" in source.info or any(marker in data for marker in (b"eXIf", b"type exif", b"XML:com.adobe.xmp"))


def _orientation(source: Image.Image) -> int:
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # Damaged tags do not harm the pixels.
        return int(source.getexif().get(ORIENTATION_TAG, 1))
    return 1


def _upright_srgb(source: Image.Image) -> Image.Image:
    source.load()  # This also turns a TIFF upright and clears its orientation tag.
    transpose = TRANSPOSES.get(_orientation(source))
    picture = _to_eight_bits(source)
    alpha = None
    if picture.has_transparency_data:
        gray = picture.mode in ("1", "L", "LA", "La")
        picture = picture.convert("LA" if gray else "RGBA")
        alpha, picture = picture.getchannel("A"), picture.convert("L" if gray else "RGB")
    picture = _to_srgb(picture, source.info.get("icc_profile"))
    if alpha is not None:
        picture.paste(_background(picture, alpha), mask=ImageChops.invert(alpha))
    if transpose is not None:
        picture = picture.transpose(transpose)
    if picture is not source:
        picture.info = {}
    return picture


def _background(picture: Image.Image, alpha: Image.Image) -> tuple[int, int, int]:
    """Return white, or dark grey if all the opaque pixels are white, as in a logo made for dark pages."""
    shades = picture.convert("L").histogram(mask=alpha.point(lambda opacity: opacity > 127 and 255))
    return (64, 64, 64) if any(shades) and not any(shades[:240]) else (255, 255, 255)


def _to_eight_bits(picture: Image.Image) -> Image.Image:
    if not picture.mode.startswith(("I", "F")):
        return picture
    wide = picture if picture.mode == "F" else picture.convert("I")
    brightest = float(wide.getextrema()[1])  # type: ignore[arg-type]
    # Scanners and microscopes keep 8, 10, 12 or 14 bits in wider samples; floats usually end at 1.
    ranges = (1, 255, 65535) if wide.mode == "F" else (255, 1023, 4095, 16383, 65535)
    white = next((top for top in ranges if brightest <= top), brightest)
    return wide.point(lambda value: value * (255 / white)).convert("L")


def _to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if picture.mode == "P":
        picture = picture.convert("RGB")
    if profile or picture.mode == "LAB":
        from PIL import ImageCms

        # A damaged profile, or one for another kind of pixel, is no reason to refuse a picture.
        with suppress(ImageCms.PyCMSError, OSError):
            own = ImageCms.ImageCmsProfile(io.BytesIO(profile) if profile else ImageCms.createProfile("LAB"))
            if not _is_srgb(profile or b""):
                converted = ImageCms.profileToProfile(picture, own, ImageCms.createProfile("sRGB"), outputMode="RGB")
                picture = converted or picture
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _is_srgb(profile: bytes) -> bool:
    """Test a profile on a few colours. Most profiles are sRGB under another name, and a full conversion is slow."""
    from PIL import ImageCms

    if profile[16:20] != b"RGB ":
        return False
    probe = Image.frombytes("RGB", (len(_PROBE_COLOURS) // 3, 1), _PROBE_COLOURS)
    converted = ImageCms.profileToProfile(probe, io.BytesIO(profile), ImageCms.createProfile("sRGB")) or probe
    return max(ImageChops.difference(probe, converted).tobytes()) <= 1
