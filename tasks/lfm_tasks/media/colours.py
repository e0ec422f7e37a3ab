"""Turn pixels of any depth, colour space and transparency into 8-bit sRGB on white."""

import io
from contextlib import suppress
from itertools import product

from PIL import Image, ImageChops

_PROBE_COLOURS = bytes(level for colour in product((0, 64, 128, 192, 255), repeat=3) for level in colour)


def opaque_srgb(source: Image.Image, profile: bytes | None) -> Image.Image:
    """May return `source` itself, if it needs no change."""
    picture = _to_eight_bits(source)
    alpha = None
    if picture.has_transparency_data:
        gray = picture.mode in ("1", "L", "LA", "La")
        picture = picture.convert("LA" if gray else "RGBA")
        alpha, picture = picture.getchannel("A"), picture.convert("L" if gray else "RGB")
    picture = _to_srgb(picture, profile)
    if alpha is not None:
        picture.paste(_background(picture, alpha), mask=ImageChops.invert(alpha))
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
