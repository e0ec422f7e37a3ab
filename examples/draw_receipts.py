"""Draw a folder of invented receipts, as they might look in photos. Needs only Pillow.

python examples/draw_receipts.py [FOLDER]
"""

import random
import sys
from decimal import Decimal
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageFont

WIDTH, MARGIN, LINE = 620, 44, 42  # Of the paper, in pixels.
INK, FADED_INK, PAPER, DESK = "#2b2b30", "#85858a", "#fbfaf6", "#b9a68c"
# Each receipt has a file name, a shop, its street, a date, its purchases, and the cash that was handed over, if any.
RECEIPTS = [
    ("bakery", "Corner Bakery", "12 Mill Lane", "14 March 2025",
     {"Rye loaf": "4.20", "Almond croissant": "3.10", "Flat white": "3.40"}, "20.00"),
    ("books", "Lantern Books", "3 Chapel Row", "2 April 2025",
     {"Road atlas": "14.99", "Desk diary": "8.50"}, None),
    ("cafe", "The Copper Kettle", "27 Harbour Street", "21 March 2025",
     {"Leek soup": "6.50", "Cheese scone": "3.25", "Pot of tea": "2.80", "Apple cake": "4.15"}, "20.00"),
    ("fuel", "Northgate Fuel", "140 Ring Road", "28 March 2025",
     {"Diesel": "58.37", "Screen wash": "4.49"}, None),
    ("hardware", "Hartley Hardware", "8 Foundry Street", "18 March 2025",
     {"Wood screws": "5.60", "Masking tape": "2.95", "White paint": "23.00", "Paint brush": "6.75"}, "50.00"),
    ("stationer", "Quill Stationers", "51 Market Place", "9 April 2025",
     {"Printer paper": "6.99", "Envelopes": "3.49", "Black ink": "21.50"}, None),
]  # fmt: skip


def draw_paper(shop: str, street: str, date: str, purchases: dict[str, str], cash: str | None, ink: str) -> Image.Image:
    total = sum(map(Decimal, purchases.values()))
    payment = {"Cash": cash, "Change": Decimal(cash) - total} if cash else {"Card": total}
    paper = Image.new("RGBA", (WIDTH, 430 + LINE * (len(purchases) + len(payment))), PAPER)
    pen, y = ImageDraw.Draw(paper), 70

    def write(text: str, amount: object = None, size: int = 26) -> None:
        nonlocal y
        font = ImageFont.load_default(size)
        if amount is None:
            pen.text((WIDTH / 2, y), text, ink, font, "mm")
        else:
            pen.text((MARGIN, y), text, ink, font, "lm")
            pen.text((WIDTH - MARGIN, y), str(amount), ink, font, "rm")
        y += LINE

    def rule() -> None:
        nonlocal y
        pen.line((MARGIN, y - 8, WIDTH - MARGIN, y - 8), FADED_INK)
        y += 26

    write(shop, size=42)
    write(street, size=22)
    write(date, size=24)
    rule()
    for name, price in purchases.items():
        write(name, price)
    rule()
    write("TOTAL", total, size=32)
    for name, amount in payment.items():
        write(name, amount)
    rule()
    write("Thank you", size=22)
    return paper


def photograph(paper: Image.Image, chance: random.Random) -> Image.Image:
    tilted = paper.rotate(chance.uniform(-1.5, 1.5), Image.Resampling.BICUBIC, expand=True)
    photo = Image.new("RGB", (tilted.width + 80, tilted.height + 80), DESK)
    photo.paste(tilted, (40, 40), tilted)
    return photo.filter(ImageFilter.GaussianBlur(0.5))


folder = Path(sys.argv[1] if sys.argv[1:] else "receipts")
folder.mkdir(parents=True, exist_ok=True)
for name, *printed in RECEIPTS:
    paper = draw_paper(*printed, ink=FADED_INK if name == "fuel" else INK)
    photograph(paper, random.Random(name)).save(folder / f"{name}.jpg", quality=88)
print(f"Drew {len(RECEIPTS)} receipts in {folder}")
