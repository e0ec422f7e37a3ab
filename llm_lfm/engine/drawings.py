"""Pictures that we draw ourselves, for checking a model without any outside data."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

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
