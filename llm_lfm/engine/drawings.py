"""Pictures that we draw ourselves, for checking a model without any outside data."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIDE = 512
RADIUS = 85  # Of the circles that `shapes` draws.
COLOURS = {"blue": (20, 60, 220), "red": (220, 30, 30), "green": (30, 160, 60), "yellow": (245, 205, 20)}
# The corners of each outline, from its centre. They are whole numbers, so that no machine rounds them differently.
_OUTLINES = {
    "square": [(-75, -75), (75, -75), (75, 75), (-75, 75)],
    "triangle": [(0, -85), (90, 75), (-90, 75)],
    "star": [(0, -95), (22, -31), (90, -29), (36, 12), (56, 77), (0, 38), (-56, 77), (-36, 12), (-90, -29), (-22, -31)],
}


def shape(kind: str, colour: str) -> Image.Image:
    """A triangle, circle or square on white."""
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    pen, fill = ImageDraw.Draw(picture), COLOURS[colour]
    if kind == "triangle":
        pen.polygon([(256, 80), (440, 420), (72, 420)], fill=fill)
    elif kind == "circle":
        pen.ellipse((86, 86, 426, 426), fill=fill)
    else:
        pen.rectangle((106, 106, 406, 406), fill=fill)
    return picture


def shapes(kind: str, colour: str, count: int) -> Image.Image:
    """One to four circles, squares, triangles or stars on white."""
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    pen, fill = ImageDraw.Draw(picture), COLOURS[colour]
    for x, y in centres(count):
        if kind == "circle":
            pen.ellipse((x - RADIUS, y - RADIUS, x + RADIUS, y + RADIUS), fill=fill)
        else:
            pen.polygon([(x + across, y + down) for across, down in _OUTLINES[kind]], fill=fill)
    return picture


def centres(count: int) -> list[tuple[int, int]]:
    """Where `shapes` puts that many shapes."""
    return [(140, 140), (372, 372), (372, 140), (140, 372)][:count] if count > 1 else [(SIDE // 2, SIDE // 2)]


def sign(text: str) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE // 2), "white")
    ImageDraw.Draw(picture).text((SIDE // 2, SIDE // 4), text, "black", ImageFont.load_default(36), "mm")
    return picture


def receipt(shop: str, heading: Sequence[str], blocks: Sequence[Mapping[str, object]]) -> Image.Image:
    """A receipt in Pillow's own font. Each block maps labels to amounts, and has a rule above it."""
    height = 100 + 34 * (len(heading) + sum(map(len, blocks))) + 20 * len(blocks)
    picture = Image.new("RGB", (SIDE, height), (250, 249, 244))
    pen, font, y = ImageDraw.Draw(picture), ImageFont.load_default(24), 96
    pen.text((SIDE // 2, 48), shop, "black", ImageFont.load_default(36), "mm")
    for line in heading:
        pen.text((SIDE // 2, y), line, "black", font, "mm")
        y += 34
    for block in blocks:
        pen.line((40, y - 8, SIDE - 40, y - 8), "grey")
        y += 20
        for label, amount in block.items():
            pen.text((40, y), label, "black", font, "lm")
            pen.text((SIDE - 40, y), str(amount), "black", font, "rm")
            y += 34
    return picture


def scene(seed: int) -> Image.Image:
    """A random picture with a photo's textures, shading and blur. Every fourth seed adds a page of text."""
    random = np.random.default_rng(seed)

    def texture(strength: float) -> Image.Image:
        levels = np.zeros((SIDE, SIDE, 3), np.float32) + random.uniform(50, 200) + random.normal(0, 30, 3)
        for cells in (3, 9, 30, 100, 300):
            grain = 128 + random.normal(0, 35, (cells, cells, 1)) + random.normal(0, 8, (cells, cells, 3))
            smooth = Image.fromarray(grain.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE))
            levels += strength * random.random() * (np.asarray(smooth, np.float32) - 128)
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))

    picture = texture(1)
    for _ in range(random.integers(3, 14)):
        mask = Image.new("L", picture.size)
        (x, y), radius = random.uniform(0, SIDE, 2), random.uniform(20, 200)
        angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(3, 24)))
        corners = [(x + radius * random.uniform(0.7, 1) * np.cos(a), y + radius * np.sin(a)) for a in angles]
        ImageDraw.Draw(mask).polygon(corners, fill=255)
        picture.paste(texture(1.4), mask=mask.filter(ImageFilter.GaussianBlur(float(random.choice([0.5, 1, 6])))))
    if seed % 4 == 2:
        pen, goods = ImageDraw.Draw(picture), ("Milk", "Oak shelf", "Train to Leeds", "Invoice", "Batteries", "TOTAL")
        pen.rectangle((70, 20, 440, 490), fill="white")
        lines = (f"{random.choice(goods)} {random.integers(1, 9)} x {random.uniform(1, 99):.2f}" for _ in range(12))
        pen.multiline_text((90, 40), "\n".join(lines), fill="black", font=ImageFont.load_default(26), spacing=10)
    return picture


def busy_scene() -> Image.Image:
    """A fixed picture with the kinds of content that photos and scans have: soft colours, grain, edges and text."""
    random = np.random.default_rng(0)
    grids = [Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in (4, 16, 128)]
    layers = [np.asarray(grid.resize((SIDE, SIDE)), np.float32) for grid in grids]
    picture = Image.fromarray((0.6 * layers[0] + 0.28 * layers[1] + 0.12 * layers[2]).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    pen.ellipse((330, 30, 480, 180), fill=COLOURS["yellow"])
    pen.polygon([(140, 60), (250, 250), (30, 250)], fill=COLOURS["blue"])
    pen.rectangle((60, 310, 452, 480), fill="white", outline="black", width=3)
    lines = "CORNER BAKERY\nRye loaf 4.20\nCoffee 2.75\nTOTAL 6.95"
    pen.multiline_text((84, 322), lines, fill="black", font=ImageFont.load_default(30), spacing=6)
    return picture
