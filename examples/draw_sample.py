"""Draw sample.png: a red circle and a blue triangle. Needs only Pillow."""

import sys

from PIL import Image, ImageDraw

picture = Image.new("RGB", (512, 512), "white")
pen = ImageDraw.Draw(picture)
pen.ellipse((40, 150, 240, 350), fill=(220, 30, 30))
pen.polygon([(375, 140), (485, 350), (265, 350)], fill=(20, 60, 220))
picture.save(sys.argv[1] if sys.argv[1:] else "sample.png")
