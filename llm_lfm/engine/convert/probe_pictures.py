"""The drawn pictures on which drift is judged: two like photos and two like documents. None of them sets a scale."""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

RECEIPT = """HARBOUR HARDWARE LTD
14 Quay Street, Tel 555-0142
Bill 20817   09/03/2021 16:42
--------------------------------
Wood screws    2 x 3.45      6.90
Paint brush    1 x 8.20      8.20
Masking tape   3 x 1.15      3.45
--------------------------------
Subtotal      18.55
Tax 6%      1.11
TOTAL      19.66
Cash      20.00
Change      0.34

Thank you, please come again"""
LETTER = """Dear Ms Okafor,

Thank you for your order of 12 May. The goods left our warehouse this morning,
and should reach you within three working days. Please check them on arrival,
and tell us at once if anything is missing. Payment is due within 30 days."""


@cache
def jpeg_files() -> tuple[bytes, ...]:
    """A landscape, a photographed receipt, a close-up and a scanned letter, compressed as a camera would."""
    files = []
    for seed, draw in enumerate((_landscape, _receipt, _close_up, _letter), 1):
        draw(np.random.default_rng(seed)).save(file := io.BytesIO(), "JPEG", quality=85)
        files.append(file.getvalue())
    return tuple(files)


def _landscape(random: np.random.Generator) -> Image.Image:
    """Fine detail under an even sky. Encoders keep their largest values in such empty areas."""
    picture = _discs(random, (512, 384), (95, 110, 60), largest=50)
    sky = np.linspace((105, 155, 225), (225, 232, 240), 170).astype(np.uint8)
    outline = Image.new("L", (512, 170), 255)
    hills = enumerate(135 + np.cumsum(random.normal(0, 4, 65)))
    ImageDraw.Draw(outline).polygon([(0, 170), *((8 * x, y) for x, y in hills), (512, 170)], fill=0)
    picture.paste(Image.fromarray(sky[:, None]).resize(outline.size), mask=outline)
    return _photographed(random, picture)


def _close_up(random: np.random.Generator) -> Image.Image:
    """A sharp subject in front of a dark background that is out of focus."""
    picture = _discs(random, (448, 448), (50, 45, 40), largest=200).filter(ImageFilter.GaussianBlur(9))
    outline = Image.new("L", picture.size)
    for box in ((110, 190, 370, 420), (200, 80, 330, 230)):
        ImageDraw.Draw(outline).ellipse(box, fill=255)
    picture.paste(_discs(random, picture.size, (190, 130, 85), largest=60), mask=outline)
    return _photographed(random, picture)


def _receipt(random: np.random.Generator) -> Image.Image:
    paper = Image.new("RGBA", (260, 450), (236, 233, 224))
    ImageDraw.Draw(paper).text((22, 40), RECEIPT, (60, 60, 70), ImageFont.load_default(14), spacing=9, align="right")
    paper = paper.rotate(4, Image.Resampling.BILINEAR, expand=True)
    table = _discs(random, (384, 32), (120, 85, 55), largest=8).resize((384, 512))
    table.paste(paper, (45, 20), paper)
    return _photographed(random, table)


def _letter(random: np.random.Generator) -> Image.Image:
    """Small print, a ruled table and a lot of pure white."""
    page = Image.new("RGB", (416, 576), "white")
    pen, small = ImageDraw.Draw(page), ImageFont.load_default(9)
    pen.text((36, 30), "INVOICE 2021-0458", (20, 50, 110), ImageFont.load_default(20))
    pen.text((36, 90), LETTER, "black", small)
    for top in range(200, 308, 18):
        for left in range(36, 380, 86):
            pen.rectangle((left, top, left + 86, top + 18), outline="grey")
            pen.text((left + 30, top + 4), f"{random.uniform(1, 2000):,.2f}", "black", small)
    return page


def _discs(
    random: np.random.Generator, size: tuple[int, int], colour: tuple[int, int, int], *, largest: int
) -> Image.Image:
    """Overlapping discs, many small and few large. This "dead leaves" model has the edges and spectrum of a photo."""
    picture, count = Image.new("RGB", size, colour), size[0] * size[1] // 60
    radii = np.minimum(2.5 / np.sqrt(random.random(count)), largest)[:, None]
    centres = random.random((count, 2)) * size
    boxes = np.hstack([centres - radii, centres + radii])
    fills = (colour * random.lognormal(0, 0.35, (count, 1)) + random.normal(0, 10, (count, 3))).clip(0, 255)
    pen = ImageDraw.Draw(picture)
    for box, fill in zip(boxes.tolist(), fills.astype(int).tolist(), strict=True):
        pen.ellipse(box, fill=tuple(fill))
    return picture


def _photographed(random: np.random.Generator, picture: Image.Image) -> Image.Image:
    """Add a lens's softness, uneven light and a sensor's noise."""
    light = np.asarray(Image.fromarray(random.uniform(0.8, 1.1, (3, 3)).astype(np.float32)).resize(picture.size))
    levels = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.6))) * light[..., None]
    levels += 2 * random.standard_normal((*light.shape, 1), np.float32)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
