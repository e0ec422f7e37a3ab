"""Pictures that we draw ourselves, for checking a model without any outside data."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 512
COLOURS = {"blue": (20, 60, 220), "red": (220, 30, 30), "green": (30, 160, 60), "yellow": (245, 205, 20)}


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


def busy_scene() -> Image.Image:
    """Soft colours, grain, edges and lettering: the kinds of content that photos and scans have."""
    random = np.random.default_rng(0)
    layers = [
        np.asarray(Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((SIDE, SIDE)), np.float32)
        for n in (4, 16, 128)
    ]
    picture = Image.fromarray((0.6 * layers[0] + 0.28 * layers[1] + 0.12 * layers[2]).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    pen.ellipse((330, 30, 480, 180), fill=COLOURS["yellow"])
    pen.polygon([(140, 60), (250, 250), (30, 250)], fill=COLOURS["blue"])
    pen.rectangle((60, 310, 452, 480), fill="white", outline="black", width=3)
    lines = "CORNER BAKERY\nRye loaf 4.20\nCoffee 2.75\nTOTAL 6.95"
    pen.multiline_text((84, 322), lines, fill="black", font=ImageFont.load_default(30), spacing=6)
    return picture
