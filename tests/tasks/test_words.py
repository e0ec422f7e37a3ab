"""A page's words, from a PDF's own text and from OCR."""

import io
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest

from lfm_tasks import Image, ImageError, open_pages
from lfm_tasks.image import forget_words, has_readable_words, page_number, words_of
from lfm_tasks.media import ocr, page_words, pdf_text
from lfm_tasks.media.ocr_lines import Line, LineReader
from lfm_tasks.media.ocr_networks import Character
from lfm_tasks.media.ocr_words import words_in
from lfm_tasks.media.reading_order import reading_order
from support.documents import pdf_of, pdf_with_text, scan_of, shown, stream

TOTAL = shown(50, 700, "Total") + b"\n" + shown(400, 700, "12.50") + b"\n"
BILL = [("Bäckerei Müller", "18.01.2024"), ("Brot und Butter", "4,90"), ("Summe", "12 054,00 €")]
BILL_PDF = pdf_with_text(
    [[part for y, (a, b) in zip((25, 42, 59), BILL, strict=True) for part in [(15, y, a), (150, y, b)]]], (230, 75)
)
BILL_CELLS = [list(row) for row in BILL]


@pytest.fixture(autouse=True)
def _no_cached_words():
    forget_words()


@pytest.fixture
def no_ocr(monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)


def read(source, threads=1):
    return words_of(open_pages(source)[0], threads)


def cells(words):
    return [[cell.text for cell in row.cells] for row in words]


def every_word(words):
    return [word for row in words for cell in row.cells for word in cell.words]


def assert_boxes_hold_the_ink(words, picture, margin=2):
    """Each box has ink up to near its ends, and there is no ink outside the boxes."""
    ink = np.asarray(picture.convert("L")) < 128
    outside = ink.copy()
    for word in every_word(words):
        left, top, right, bottom = (round(edge * side) for edge, side in zip(word.box, picture.size * 2, strict=True))
        rows, columns = np.nonzero(ink[top:bottom, left:right])
        assert max(np.ptp(columns) / (right - left), np.ptp(rows) / (bottom - top)) > 0.6, word
        outside[max(0, top - margin) : bottom + margin, max(0, left - margin) : right + margin] = False
    assert not outside.any()


def picture_object(picture):
    entries = f"/Subtype/Image/Width {picture.width}/Height {picture.height}/ColorSpace/DeviceGray/BitsPerComponent 8"
    return stream(picture.convert("L").tobytes(), entries)


def scanned_pdf(before=b"", after=b""):
    content = before + b" q 230 0 0 75 0 0 cm /Scan Do Q " + after
    return pdf_of(
        [content], (230, 75), resources="/XObject<</Scan 3 0 R>>", objects=[picture_object(scan_of(BILL_PDF))]
    )


def mapped_pdf(mapping, text):
    """A PDF whose font says that some of its glyphs are other characters."""
    pairs = " ".join(f"<{ord(glyph):02x}> <{meant.encode('utf-16-be').hex()}>" for glyph, meant in mapping.items())
    table = f"begincmap 1 begincodespacerange <00> <ff> endcodespacerange {len(mapping)} beginbfchar {pairs} endbfchar"
    font = "/F2<</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 3 0 R>>"
    return pdf_of([shown(50, 700, text).replace(b"F1", b"F2")], fonts=font, objects=[stream(table.encode())])


@pytest.mark.usefixtures("no_ocr")
class TestPdfText:
    def test_words_are_grouped_into_cells_and_rows_whatever_the_order_of_drawing(self):
        parts = [(400, 114, "12 054,00 €"), (50, 100, "Größe"), (50, 114, "Net total"), (400, 101, "3", 9)]
        words = read(pdf_with_text([parts]))
        assert cells(words) == [["Größe", "3"], ["Net total", "12 054,00 €"]]
        assert {word.confidence for word in every_word(words)} == {1}

    @pytest.mark.parametrize("turn", [0, 90, 180, 270])
    @pytest.mark.parametrize("area", ["", "/CropBox[30 500 480 760]", "/MediaBox[-100 400 500 900]"])
    def test_boxes_lie_on_the_words_as_the_page_is_displayed(self, turn, area):
        pdf = pdf_of([TOTAL + shown(50, 680, "Cash")], page=f"/Rotate {turn}{area}")
        assert cells(read(pdf)) == [["Total", "12.50"], ["Cash"]]
        assert_boxes_hold_the_ink(read(pdf), scan_of(pdf))

    @pytest.mark.parametrize(
        ("content", "expected"),
        [
            (shown(50, 700, "1\xa0234,56"), [["1 234,56"]]),
            (shown(50, 700, "\xad4,00"), [["-4,00"]]),
            (shown(50, 700, "Donau-") + b" " + shown(50, 689, "schiff"), [["Donau-"], ["schiff"]]),
            (shown(50, 700, "12") + b" " + shown(62.3, 700, ".50"), [["12.50"]]),
            (b"BT /F1 11 Tf 50 700 Td [(Net) -280 (total) -9000 (1) -280 (x)] TJ ET", [["Net total", "1 x"]]),
            (b"4 Tc " + shown(50, 700, "TAX INVOICE 2024"), [["TAX INVOICE 2024"]]),
            (b"40 Tc " + shown(50, 700, "12"), [["1", "2"]]),
            (shown(50, 700, "I N V O I C E   D A T E"), [["INVOICE DATE"]]),
            (shown(50, 700, "Sizes 1 2 3 4"), [["Sizes 1 2 3 4"]]),
            (TOTAL + b"1 0 0 1 0.3 0.2 cm " + TOTAL, [["Total", "12.50"]]),
            (TOTAL + shown(50, 600, "end") + b" 1 0 0 1 1 1 cm " + TOTAL, [["Total", "12.50"], ["end"]]),
            (b"BT /F1 11 Tf 50 700 Td [(1) 530 (1) 26 (1) 530 (1) 26 (0) 530 (0)] TJ ET", [["110"]]),
            (b"40 690 500 30 re f 1 g " + TOTAL, [["Total", "12.50"]]),
            (b"0.8 g " + shown(50, 700, "faint - 1", 6), [["faint - 1"]]),
            (TOTAL + b"0 1 -1 0 30 690 cm " + shown(0, 0, "Copy 2"), [["Total", "12.50"], ["Copy 2"]]),
            (b"0 1 -1 0 800 50 cm 1 0 0 1 0 -100 cm " + TOTAL, [["Total", "12.50"]]),
        ],
        ids=[
            "no-break space",
            "soft hyphen as minus",
            "hyphen at the end of a line",
            "one word in two parts",
            "gaps for spaces",
            "letter spacing",
            "letter spacing as columns",
            "typed letter spacing",
            "single digits",
            "drawn twice",
            "shadow",
            "each glyph twice",
            "white on black",
            "faint and small",
            "note up the margin",
            "all sideways",
        ],
    )
    def test_text_is_read_as_it_looks(self, content, expected):
        assert cells(read(pdf_of([content]))) == expected

    def test_ligatures_are_spelled_out_and_icons_are_left_out(self):
        pdf = mapped_pdf({"X": "\ufb01", "Y": "ff", "Z": "\uf0b7"}, "Z Xnal oYer of the year")
        assert cells(read(pdf)) == [["final offer of the year"]]

    @pytest.mark.parametrize(
        "hidden",
        [
            b"1 g " + shown(50, 600, "Total 999.00"),
            b"40 603 300 0.5 re f 1 g " + shown(50, 600, "Total 999.00"),
            b"3 Tr " + shown(400, 700, "99.00"),
            b"/Clear gs " + shown(400, 700, "99.00"),
            shown(50, 600, "Total 999.00") + b" 45 595 200 20 re f",
            b"0 0 10 10 re W n " + shown(50, 600, "Total 999.00"),
            shown(50, 900, "Total 999.00") + b" " + shown(-200, 700, "999.00"),
            shown(50, 600, "Total 999.00", 0.5),
        ],
        ids=["white", "white on a rule", "invisible", "transparent", "blacked out", "clipped", "off the page", "tiny"],
    )
    def test_text_that_cannot_be_seen_is_left_out(self, hidden):
        pdf = pdf_of([TOTAL + hidden], resources="/ExtGState<</Clear<</ca 0>>>>")
        assert cells(read(pdf)) == [["Total", "12.50"]]

    @pytest.mark.parametrize("appearance", ["/AP<</N 4 0 R>>", ""])
    def test_a_filled_field_is_part_of_its_row(self, appearance):
        field = f"<</Type/Annot/Subtype/Widget/FT/Tx/T(a)/V(47.11)/DA(/F1 11 Tf)/Rect[400 696 500 712]{appearance}>>"
        font = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
        drawn = stream(shown(2, 4, "47.11"), f"/Subtype/Form/BBox[0 0 100 16]/Resources{font}")
        form = f"/AcroForm<</Fields[3 0 R]/DR{font}>>"
        page = "/Annots[3 0 R]/CropBox[30 500 580 760]/Rotate 90"
        pdf = pdf_of([shown(50, 700, "Total")], page=page, catalog=form, objects=[field, drawn])
        assert cells(read(pdf)) == [["Total", "47.11"]]
        assert_boxes_hold_the_ink(read(pdf), open_pages(pdf)[0].to_pil())

    @pytest.mark.parametrize("content", [b"", b"50 50 400 700 re S", b"1 g " + TOTAL])
    def test_a_page_that_shows_no_text_has_no_words(self, content):
        [page] = open_pages(pdf_of([content]))
        assert has_readable_words(page)
        assert words_of(page) == ()

    def test_text_on_a_background_picture_is_used(self):
        paper = picture_object(PIL.Image.linear_gradient("L").point(lambda level: 200 + level // 5))
        content = b"q 595 0 0 842 0 0 cm /Paper Do Q " + TOTAL
        assert cells(read(pdf_of([content], resources="/XObject<</Paper 3 0 R>>", objects=[paper]))) == [
            ["Total", "12.50"]
        ]

    @pytest.mark.parametrize(
        "make",
        [
            scanned_pdf,
            lambda: scanned_pdf(after=shown(5, 3, "Page 1", 6)),
            lambda: scanned_pdf(after=b"3 Tr " + shown(15, 50, "Backerei Miiller") + b" " + shown(15, 33, "Brot und")),
            lambda: scanned_pdf(before=shown(15, 50, "Backerei Miiller") + b" " + shown(15, 33, "Brot und Butter 4.9")),
            lambda: mapped_pdf({"1": "\ue001", "2": "\ue002"}, "The total is 12.50"),
            lambda: mapped_pdf({"T": "\x05", "o": "\x06"}, "Total 12.50"),
            lambda: pdf_of([TOTAL + b"1 g 395 695 60 15 re f 0 g " + shown(401, 700, "99.00")]),
            lambda: scan_of(BILL_PDF),
        ],
        ids=["scan", "stamp", "invisible layer", "layer below", "private use", "controls", "typed over", "picture"],
    )
    def test_a_page_without_sound_text_needs_ocr(self, make):
        [page] = open_pages(make(), name="bill")
        assert not has_readable_words(page)
        with pytest.raises(ImageError, match=r"bill.*pip install 'llm-lfm\[ocr\]'"):
            words_of(page)

    def test_pages_know_their_number(self):
        pages = open_pages(pdf_with_text([[(50, 50, "one")], [(50, 50, "two")]]))
        assert [(page_number(page), cells(words_of(page))) for page in pages] == [(1, [["one"]]), (2, [["two"]])]
        assert page_number(Image.open(PIL.Image.new("RGB", (4, 4)))) is None


def receipt(rows, width=520, pitch=27):
    picture = PIL.Image.new("RGB", (width, pitch * len(rows) + 40), "white")
    draw, font = PIL.ImageDraw.Draw(picture), PIL.ImageFont.load_default(20)
    for index, (name, price) in enumerate(rows):
        draw.text((20, 20 + pitch * index), name, "black", font)
        draw.text((width - 20, 20 + pitch * index), price, "black", font, anchor="ra")
    return picture


GOODS = ["Green tea", "Brown bread", "Orange juice", "Tomato soup", "Fresh butter", "Apple cake", "Cream cheese"]
ROWS = [[name, f"{11 + 7 * index}.{25 + index}"] for index, name in enumerate(GOODS)]


class TestOcr:
    @pytest.mark.parametrize("turn", [90, 180, 7, *(pytest.param(turn, marks=pytest.mark.slow) for turn in (270, -35))])
    def test_a_turned_scan_is_read_upright_and_its_boxes_lie_on_the_words(self, turn):
        picture = scan_of(BILL_PDF).rotate(turn, PIL.Image.Resampling.BICUBIC, expand=True, fillcolor="white")
        words = read(picture)
        assert cells(words) == BILL_CELLS
        assert_boxes_hold_the_ink(words, picture, margin=6)

    def test_a_narrow_font_loses_no_letters(self):
        text = "effettuare il pagamento 11 111,10"
        picture = scan_of(pdf_with_text([[(10, 20, text)]], (200, 30)), dpi=216)
        assert cells(read(picture.resize((picture.width * 2 // 3, picture.height)))) == [[text]]

    def test_a_scanners_text_layer_is_not_believed(self):
        assert cells(read(scanned_pdf(after=b"3 Tr " + shown(150, 16, "99 999,00")))) == BILL_CELLS

    def test_a_label_and_its_amount_share_a_row_on_a_curled_page_seen_from_the_side(self):
        flat = np.asarray(receipt(ROWS).convert("L"))
        y, x = np.mgrid[-50 : len(flat) + 50, : flat.shape[1]]
        across = x / flat.shape[1]
        source = y * (1 + 0.15 * across) + 70 * (across - 0.2) ** 2  # The right edge is more than a row too high.
        assert cells(read(PIL.Image.fromarray(flat[source.round().astype(int).clip(0, len(flat) - 1), x]))) == ROWS

    @pytest.mark.slow
    @pytest.mark.parametrize("kind", ["PNG", "PDF"])
    def test_a_very_long_receipt_stays_readable(self, kind):
        picture = PIL.Image.new("RGB", (520, 9000), "white")
        for top in (0, 4400, 8700):
            picture.paste(receipt(ROWS[:3]), (0, top))
        picture.save(file := io.BytesIO(), kind)
        assert cells(read(file.getvalue())) == ROWS[:3] * 3

    @pytest.mark.slow
    def test_small_text_in_a_large_photo_is_read(self):
        picture, file = PIL.Image.new("RGB", (4000, 3000), "tan"), io.BytesIO()
        picture.paste(receipt(ROWS).resize((780, 343)), (2500, 700))
        picture.save(file, "JPEG")
        assert cells(read(file.getvalue())) == ROWS

    @pytest.mark.parametrize("size", [(200, 100), (1, 1), (3000, 2), (2, 3000)])
    def test_a_blank_picture_has_no_words(self, size):
        assert read(PIL.Image.new("RGB", size, "white")) == ()

    def test_threads_change_nothing_and_none_is_left_computing(self):
        alone = read(scan_of(BILL_PDF), 1)
        forget_words()
        before = set(threading.enumerate())
        assert read(scan_of(BILL_PDF), 3) == alone
        assert set(threading.enumerate()) <= before

    def test_a_column_of_single_digits_and_a_note_up_the_margin_are_told_apart(self):
        picture = receipt([["2", ""], ["7", ""], ["3", ""], ["5", ""]], width=90, pitch=24)
        picture.paste(receipt([["Copy 4711", ""]], width=136).rotate(90, expand=True).crop((10, 0, 50, 136)), (36, 0))
        reader = LineReader(ocr._networks(), np.array(picture), 1)
        boxes = [
            np.array([[x, y], [x + 22, y], [x + 22, y + 98], [x, y + 98]], np.float32) for x, y in [(15, 20), (49, 18)]
        ]
        assert [line.text for line in reader._read_all(boxes)] == ["2", "7", "3", "5", "Copy4711"]

    def test_a_word_is_as_sure_as_all_its_characters(self):
        [sure, unsure] = every_word(words_in([line("Sum 12", scores=[1, 1, 1, 0.9, 0.5])], (200, 50)))
        assert (sure.confidence, unsure.confidence) == (1, 0.45)

    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("Total：（１2，50）", [["Total:(12,50)"]]),  # noqa: RUF001
            ("合計：１２", [["合計：１２"]]),  # noqa: RUF001
            ("auf?das 12?50", [["auf das 1250"]]),
            ("Tea___2___4.50", [["Tea", "2", "4.50"]]),
        ],
    )
    def test_a_line_is_tidied_and_split(self, text, expected):
        assert cells(words_in([line(text)], (200, 50))) == expected

    @pytest.mark.slow
    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_it_is_quiet_and_offline_and_works_in_a_child_that_was_forked_during_a_page(self, tmp_path):
        scan_of(BILL_PDF).save(tmp_path / "bill.png")
        program = """if True:
            import os, signal, sys, threading
            from lfm_tasks.image import Image, forget_words, has_readable_words, words_of
            from lfm_tasks.media import ocr
            sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and os._exit(3))
            assert has_readable_words(Image.open("bill.png")) and "rapidocr" not in sys.modules
            threading.Thread(target=words_of, args=(Image.open("bill.png"), 2)).start()
            while not ocr._lock.locked():
                pass
            if not os.fork():
                signal.alarm(60)
                forget_words()
                print(words_of(Image.open("bill.png"), 2)[1].text, os.environ["ORT_DISABLE_TELEMETRY"])
                sys.exit()
            sys.exit(os.wait()[1] != 0)
        """
        environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout, done.stderr) == (0, "Brot und Butter  4,90 1\n", "")


def line(text, scores=None):
    """A line as the recogniser gives it. A ? stands for a space that it doubted, and a _ for room that it skipped."""
    found = [(index, letter) for index, letter in enumerate(text) if letter not in " ?_"]
    characters = [
        Character(letter, (index + 0.5) / len(text), score, {" ": 1, "?": 0.1}.get(text[index - 1], 0))
        for (index, letter), score in zip(found, scores or [1] * len(found), strict=True)
    ]
    return Line(np.array([[0, 0], [10 * len(text), 0], [10 * len(text), 20], [0, 20]], float), characters)


class TestReadingOnce:
    @pytest.fixture
    def reads(self, monkeypatch):
        names = []
        for module in (ocr, pdf_text):

            def counted(page, name, *rest, real=module.read_words):
                names.append(name)
                return real(page, name, *rest)

            monkeypatch.setattr(module, "read_words", counted)
        return names

    @pytest.mark.parametrize("make", [lambda: BILL_PDF, lambda: scan_of(BILL_PDF)], ids=["text", "scan"])
    def test_threads_and_later_copies_share_one_reading(self, reads, make):
        [page] = open_pages(make())
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(words_of, [page, page, page, *open_pages(make())], [1] * 4))
        assert [cells(words) for words in results] == [BILL_CELLS] * 4
        forget_words()
        assert words_of(pickle.loads(pickle.dumps(page))) == results[0]
        assert len(reads) == 1

    def test_the_cache_is_bounded_and_can_be_emptied(self, reads, monkeypatch):
        monkeypatch.setattr(page_words, "MAX_CACHED_PAGES", 2)
        for text in "abacab":
            words_of(open_pages(pdf_with_text([[(50, 50, text)]]), name=text)[0])
        forget_words()
        words_of(open_pages(pdf_with_text([[(50, 50, "b")]]), name="b")[0])
        assert [name[0] for name in reads] == list("abcbb")


class TestReadingOrder:
    @pytest.mark.parametrize("offset", [0, 6])
    @pytest.mark.parametrize("count", [2, 3])
    def test_running_text_is_read_column_by_column(self, count, offset):
        title = "A heading that runs across all of the columns on this page, from the left edge to the right one"
        columns = [
            [f"Column {name} has a line of {word}" for word in ("text", "it", "prose")] for name in "ABC"[:count]
        ]
        columns[0].append("its end.")
        parts = [
            (40 + 180 * x + 10 * (y == 0), 70 + 13 * y + offset * (x == 1), text)
            for x, column in enumerate(columns)
            for y, text in enumerate(column)
        ]
        page = [(40, 50, title), *parts, (40, 130, "Total"), (400, 130, "12.50")]
        expected = [title, *(text for column in columns for text in column), "Total  12.50"]
        assert reading_order(read(pdf_with_text([page]))).splitlines() == expected

    @pytest.mark.parametrize(
        "row",
        [
            ["A long name of something that was bought", "12.50"],
            ["Delivery", "A long note about how it is to be sent"],
            ["A long name of something bought", "A long note about how it is sent", "12.50"],
        ],
    )
    def test_a_table_is_read_row_by_row(self, row):
        page = [(40 + 230 * x, 70 + 13 * y, text) for y in range(4) for x, text in enumerate(row)]
        assert reading_order(read(pdf_with_text([page]))).splitlines() == ["  ".join(row)] * 4

    def test_no_words_give_no_text(self):
        assert reading_order(()) == ""
