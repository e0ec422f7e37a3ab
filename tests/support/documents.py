"""Small documents to read: PDFs with a text layer, and scans of them."""

import pypdfium2

A4 = (595, 842)
FONTS = "/Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>{}>>"


def pdf_with_text(pages, size=A4):
    """Each page is a list of (x, y, text) or (x, y, text, font size), in Helvetica, which has Latin-1 and the euro.

    `x` and `y` are the start of the text's baseline, in points from the page's top left corner.
    """
    return pdf_of([b"\n".join(shown(x, size[1] - y, *rest) for x, y, *rest in page) for page in pages], size)


def shown(x, y, text, size=11):
    """The PDF operators that show `text`. Here `y` counts from the bottom of the page, as it does in a PDF."""
    return f"BT /F1 {size} Tf {x} {y} Td <{text.encode('cp1252').hex()}> Tj ET".encode()


def stream(data, entries=""):
    return f"<<{entries}/Length {len(data)}>>\nstream\n".encode() + data + b"\nendstream"


def pdf_of(contents, size=A4, *, page="", catalog="", fonts="", resources="", objects=()):
    """A PDF with one page for each string of operators. The keywords add entries, and `objects` are numbered from 3."""
    first = 3 + len(objects)
    kids = " ".join(f"{first + 2 * index} 0 R" for index in range(len(contents)))
    bodies = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(contents)}/MediaBox[0 0 {size[0]} {size[1]}]>>",
        *objects,
    ]
    for content in contents:
        entries = f"/Resources<<{FONTS.format(fonts)}{resources}>>/Contents {len(bodies) + 2} 0 R{page}"
        bodies += [f"<</Type/Page/Parent 2 0 R{entries}>>", stream(content)]
    data, table = b"%PDF-1.7\n", f"xref\n0 {len(bodies) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(bodies, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body.encode() if isinstance(body, str) else body)
    return data + f"{table}trailer<</Size {len(bodies) + 1}/Root 1 0 R>>\nstartxref\n{len(data)}\n%%EOF\n".encode()


def scan_of(pdf, page=1, dpi=144):
    """One page of a PDF as a Pillow picture."""
    with pypdfium2.PdfDocument(pdf) as document:
        return document[page - 1].render(scale=dpi / 72).to_pil().convert("RGB")


def pdf_of_rows(*pages):
    """Each page is a list of rows of text, in which "|" starts another column."""

    def cells(row):
        texts = row.split("|")
        step = 300 if len(texts) == 2 else 500 // len(texts)
        return [(40 + step * column, text.strip()) for column, text in enumerate(texts) if text.strip()]

    return pdf_with_text(
        [[(x, 60 + 16 * index, text) for index, row in enumerate(rows) for x, text in cells(row)] for rows in pages]
    )
