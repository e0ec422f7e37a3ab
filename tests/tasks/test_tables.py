"""Lists of objects are read from tables. The pages are typed in a fixed-width font, and <page> starts a page."""

import re
from decimal import Decimal
from textwrap import dedent

import pytest

from lfm_tasks.documents.document import Document
from lfm_tasks.documents.subject import Subject
from lfm_tasks.documents.tables import line_items, read_table
from lfm_tasks.image import open_pages, words_of
from lfm_tasks.media.layout import in_rows
from lfm_tasks.media.words import Box, Word
from support.documents import pdf_with_text


def document(text):
    pages = {}
    for number, page in enumerate(dedent(text).split("<page>"), 1):
        words = [
            (found[0], Box(found.start() * 6, row * 13, found.end() * 6, row * 13 + 10))
            for row, line in enumerate(page.split("\n"))
            for found in re.finditer(r"\S+", line)
        ]
        pages[number] = in_rows([Word(word, box, box)] for word, box in words)
    return Document(pages)


def table(text, name="items", **kinds):
    fields = {key: Subject(key.replace("_", " "), kind) for key, kind in kinds.items()}
    return read_table(document(text), fields, name)


def rows(text, name="items", **kinds):
    found = table(text, name, **kinds)
    return found and [tuple(row[key].value if key in row else None for key in kinds) for row in found.rows]


def bought(text):
    return rows(text, name_="text", quantity="number", price="number")


BILLS = {
    "names with the words of a total": (
        """
        Total care toothpaste     3.49
        Gift card                25.00
        Colgate Total             2.10
        Cash box                  9.00
        Tax guide 2024           12.00
        Subtotal                 51.59
        Sales tax                 4.13
        Total                    55.72
        Card                     55.72
        """,
        [
            ("Total care toothpaste", None, 3.49),
            ("Gift card", None, 25),
            ("Colgate Total", None, 2.1),
            ("Cash box", None, 9),
            ("Tax guide 2024", None, 12),
        ],
    ),
    "a line that equals the sum of those before it": (
        """
        Tea          2.50
        Tea          2.50
        Cake         5.00
        Total       10.00
        Cash        20.00
        """,
        [("Tea", None, 2.5), ("Tea", None, 2.5), ("Cake", None, 5)],
    ),
    "no subtotal before the tax": (
        """
        12 High Street, Leeds
        Tel 0113 496 0000
        2 Coffee        5.00 A
        1 Bagel         3.20 A
        City tax        0.82
        Amount          9.02
        """,
        [("Coffee", 2, 5), ("Bagel", 1, 3.2)],
    ),
    "a language that the glossary lacks": (
        """
        EKMEK        %1     *12,50
        SUT 1L       %1     *34,00
        PEYNIR       %1     *89,90
        TOPLAM             *136,40
        NAKIT              *150,00
        PARA USTU           *13,60
        """,
        [("EKMEK", None, 12.5), ("SUT 1L", None, 34), ("PEYNIR", None, 89.9)],
    ),
    "prices without cents": (
        """
        Jl. Sudirman 52
        Nasi Goreng      2     50.000
        Es Teh           3     15.000
        Kerupuk          1      4.000
        Total                  69.000
        Tunai                 100.000
        """,
        [("Nasi Goreng", 2, 50000), ("Es Teh", 3, 15000), ("Kerupuk", 1, 4000)],
    ),
    "yen": (
        """
        おにぎり          ¥150
        緑茶              ¥130
        弁当              ¥598
        合計              ¥878
        お預り          ¥1,000
        """,
        [("おにぎり", None, 150), ("緑茶", None, 130), ("弁当", None, 598)],
    ),
    "factors before and after the name": (
        """
          3 x 0,49
        Brezel                 1,47 B
        Butter                 2,29 B
        Tomaten
          0,500 kg x 3,98      1,99 B
        Rabatt                -0,40 B
        Zu zahlen              5,35
        """,
        [("Brezel", 3, 1.47), ("Butter", None, 2.29), ("Tomaten", 0.5, 1.99), ("Rabatt", None, -0.4)],
    ),
    "codes and prices above the names": (
        """
        Code          Qty   Price   Amount
        9551234567      2    1.50     3.00 SR
        BALL PEN BLUE
        9557654321      1    4.20     4.20 SR
        A4 FOLDER
        Total                         7.20
        """,
        [("BALL PEN BLUE", 2, 3), ("A4 FOLDER", 1, 4.2)],
    ),
    "sections with subtotals": (
        """
        Description             Qty     Rate     Amount
        Labour
        Fitting                   4    50.00     200.00
        Testing                   1    60.00      60.00
        Subtotal labour                          260.00
        Materials
        Copper pipe              10     4.00      40.00
        Subtotal materials                        40.00
        Net                                      300.00
        VAT 20%                                   60.00
        Total                                    360.00
        """,
        [("Fitting", 4, 200), ("Testing", 1, 60), ("Copper pipe", 10, 40)],
    ),
    "a second page without a header": (
        """
        Item                    Qty    Price      Total
        Bolts                    10     0.20       2.00
        Nuts                     10     0.10       1.00
        Carried forward                            3.00

        Acme Ltd, share capital               10,000.00
        Page 1 of 2
        <page>
        Invoice 1042 of 3 May 2024
        Brought forward                            3.00
        Nuts                     10     0.10       1.00
        Total                                      4.00
        """,
        [("Bolts", 10, 2), ("Nuts", 10, 1), ("Nuts", 10, 1)],
    ),
    "a subtotal and a header on each page": (
        """
        Pos  Bezeichnung       Menge   Einzelpreis   Gesamtpreis
        1    Kabel                 2          4,00          8,00
        2    Stecker               3          1,00          3,00
             Zwischensumme                                 11,00
        <page>
        Pos  Bezeichnung       Menge   Einzelpreis   Gesamtpreis
             Zwischensumme                                 11,00
        3    Dose                  1          2,50          2,50
             Summe                                         13,50
        """,
        [("Kabel", 2, 8), ("Stecker", 3, 3), ("Dose", 1, 2.5)],
    ),
    "a subtotal on each page and no sum of them": (
        """
        Item          Qty     Price    Amount
        Cable           2      4.00      8.00
        Plug            3      1.00      3.00
        Subtotal                        11.00
        <page>
        Item          Qty     Price    Amount
        Socket          1      2.50      2.50
        Subtotal                         2.50
        Total due                       16.20
        """,
        [("Cable", 2, 8), ("Plug", 3, 3), ("Socket", 1, 2.5)],
    ),
    "a copy on the second page": (
        """
        Item          Qty     Price    Amount
        Cable           2      4.00      8.00
        Plug            3      1.00      3.00
        Subtotal                        11.00
        Total                           13.20
        <page>
        Item          Qty     Price    Amount
        Cable           2      4.00      8.00
        Plug            3      1.00      3.00
        Subtotal                        11.00
        Total                           13.20
        """,
        [("Cable", 2, 8), ("Plug", 3, 3)],
    ),
    "wrapped names and notes": (
        """
        Description                    Qty    Amount
        Annual maintenance of the        1    400.00
        heating system
        Filter                           2     30.00
        Fits all models since 2019
        Replacement of the circulation   1    150.00
        Art. no.: 55-1020
        Total                                 580.00
        """,
        [
            ("Annual maintenance of the heating system", 1, 400),
            ("Filter", 2, 30),
            ("Replacement of the circulation", 1, 150),
        ],
    ),
    "prices on the last line of a name": (
        """
        Description                         Amount
        Design of the spring catalogue
        and its cover                       900.00
        Printing                            250.00
        Total                             1,150.00
        """,
        [("Design of the spring catalogue and its cover", None, 900), ("Printing", None, 250)],
    ),
    "cells run together": (
        """
        Description Qty Price Amount
        Green tea 500 g 2 4.50 9.00
        Mug 1 6.00 6.00
        Total 15.00
        """,
        [("Green tea 500 g", 2, 9), ("Mug", 1, 6)],
    ),
    "numbered lines": (
        """
        1  Survey              120.00
        2  Drawings            340.00
        3  Permit               75.00
        Total                  535.00
        """,
        [("Survey", None, 120), ("Drawings", None, 340), ("Permit", None, 75)],
    ),
    "shipping among the sums": (
        """
        Product            Quantity     Price
        Lamp                      1    $40.00
        Shade                     2    $24.00
                           Shipping     $5.00
                           Discount    -$6.40
                           Total       $62.60
        """,
        [("Lamp", 1, 40), ("Shade", 2, 24)],
    ),
    "services named like sums": (
        """
        Description               Hours     Rate    Amount
        VAT return                    2    80.00    160.00
        Balance sheet                 5    80.00    400.00
        Total                         7             560.00
        """,
        [("VAT return", 2, 160), ("Balance sheet", 5, 400)],
    ),
    "a misread price": (
        """
        Soup            4.50
        Steak          18.00
        Wine            7.80
        Total          29.50
        Cash           30.00
        """,
        [("Soup", None, 4.5), ("Steak", None, 18), ("Wine", None, 7.8)],
    ),
    "dotted leaders": (
        """
        Haircut.............25.00
        Beard trim..........10.00
        TOTAL...............35.00
        """,
        [("Haircut", None, 25), ("Beard trim", None, 10)],
    ),
    "a summary before the details": (
        """
        Previous balance          80.00
        Payments                 -80.00
        New charges               45.00
        Amount due                45.00

        Description              Amount
        Line rental               30.00
        Calls                     15.00
        Total                     45.00
        """,
        [("Line rental", None, 30), ("Calls", None, 15)],
    ),
    "one item": (
        """
        Pump 4
        Diesel
        41.20 L @ 1.459         60.11
        TOTAL                   60.11
        VISA                    60.11
        """,
        [("Diesel", 41.2, 60.11)],
    ),
    "a quantity of 1 among the sums": (
        """
        Item           Qty      Net     Gross
        Licence          1   100.00    100.00
        Total            1   100.00    100.00
        """,
        [("Licence", 1, 100)],
    ),
    "the tax after the amount": (
        """
        Service             Amount      VAT
        Hosting              50.00    10.00
        Domain               15.00     3.00
        Total                65.00    13.00
        """,
        [("Hosting", None, 50), ("Domain", None, 15)],
    ),
    "headings that the glossary lacks": (
        """
        Tuote              Määrä     Hinta      Yht.     ALV
        Kahvi                  2      3,00      6,00    0,84
        Pulla                  3      2,50      7,50    1,05
        Yhteensä                               13,50    1,89
        """,
        [("Kahvi", 2, 6), ("Pulla", 3, 7.5)],
    ),
}


@pytest.mark.parametrize("layout", BILLS)
def test_a_bill_lists_what_was_bought(layout):
    text, expected = BILLS[layout]
    assert bought(text) == expected


INVOICE = """
    Acme Ltd, 4 Mill Lane
    Date        SKU      Description     Qty  Unit   Unit price   VAT %      Net    Gross
    2024-05-02  AB-100   Oak board         4  m           12.50      20    50.00    60.00
    2024-05-03  CD-7     Wood glue         2  pcs          3.00       5     6.00     6.30
    Total                                                                  56.00    66.30
    """


@pytest.mark.parametrize(
    ("kinds", "first"),
    [
        ({"product": "text", "price": "number"}, ("Oak board", 50)),
        ({"item": "text", "price": "number", "total": "number"}, ("Oak board", 12.5, 50)),
        ({"description": "text", "rate": "number", "line_total": "number"}, ("Oak board", 12.5, 50)),
        ({"material": "text", "unit_cost": "number", "qty": "integer"}, ("Oak board", 12.5, 4)),
        ({"sku": "text", "date": "date", "vat_rate": "number", "amount": "number"}, ("AB-100", "2024-05-02", 20, 50)),
        ({"item_name": "text", "net_amount": "number", "gross_amount": "number"}, ("Oak board", 50, 60)),
        ({"item": "text", "gross": "number"}, ("Oak board", 60)),
        ({"item": "text", "amount": "integer", "price": "number"}, ("Oak board", 4, 50)),
        ({"item": "text", "quantity": "number", "unit": "text"}, ("Oak board", 4, "m")),
        ({"item": "text", "price": "text", "colour": "text"}, ("Oak board", "50.00", None)),
        ({"items": "text"}, ("Oak board",)),
        ({"product_code": "text", "product_name": "text"}, ("AB-100", "Oak board")),
    ],
)
def test_fields_find_their_columns(kinds, first):
    found = rows(INVOICE, **kinds)
    assert (len(found), found[0]) == (2, first)


def test_a_list_of_something_else_gets_no_table():
    assert rows(INVOICE, "tags", tags="text") is None
    assert rows(INVOICE, "signatories", person="text", role="text") is None


def test_an_address_is_no_purchase():
    letter = """
        Acme Ltd
        12 High Street        Suite 200
        Springfield           62704
        Phone                 555 0100
        Open from             9.30
        """
    assert line_items(document(letter)) is None
    assert bought(letter) is None


def test_a_value_that_the_schema_refuses_is_left_out():
    fields = {"name": Subject("name", "text"), "price": Subject("price", "number", accepts=lambda value: value > 10)}
    assert [list(row) for row in read_table(document(INVOICE), fields).rows] == [["name", "price"], ["name"]]


def test_arithmetic_that_fails_lowers_the_confidence():
    kinds = {"item": "text", "amount": "number"}
    right, wrong = table(INVOICE, **kinds), table(INVOICE.replace(" 6.00", " 8.00"), **kinds)
    assert wrong.rows[1]["amount"].value == 8
    assert wrong.probability < 0.7 < 0.9 < right.probability
    assert wrong.rows[1]["amount"].certainty < 0.7 < 0.9 < wrong.rows[0]["amount"].certainty


def test_line_items_occupy_their_lines_and_the_header():
    found = line_items(document(INVOICE))
    assert (found.prices, found.lines) == ([Decimal(50), Decimal(6)], {1, 2, 3})


STATEMENT = """
    Date         Details                 Debit     Credit    Balance
    2024-03-01   Opening balance                              100.00
    2024-03-02   Card payment            20.00                 80.00
                 Corner Shop
                 Transfer                          500.00     580.00

    Example Bank plc                                     Page 1 of 2
    <page>
    Statement 14                                       Account 12345
    Date         Details                 Debit     Credit    Balance
    2024-03-09   Cash                    50.00                530.00
    2024-03-31   Closing balance                              530.00

    Interest rates     From        Rate
    Overdraft          2024-01-01  19.9%
    """


def test_a_statement_keeps_debits_and_credits_apart():
    assert rows(STATEMENT, "transactions", date="date", description="text", debit="number", credit="number") == [
        ("2024-03-02", "Card payment Corner Shop", 20, None),
        (None, "Transfer", None, 500),
        ("2024-03-09", "Cash", 50, None),
    ]


@pytest.mark.parametrize(("name", "amounts"), [("entries", [20, 500, 50]), ("debits are negative", [-20, 500, -50])])
def test_one_amount_stands_for_debits_and_credits(name, amounts):
    assert [amount for _, amount in rows(STATEMENT, name, payee="text", amount="number")] == amounts


def test_a_table_of_text_ends_where_prose_begins():
    text = """
        Name           Role          Email
        Ada Byron      Chair         ada@example.org
        Tom Paine      Treasurer     tom@example.org
        Li Wei                       li@example.org

        The meeting opened at ten and the minutes were approved.
        Signed         A. Byron
        """
    assert rows(text, "attendees", full_name="text", role="text") == [
        ("Ada Byron", "Chair"),
        ("Tom Paine", "Treasurer"),
        ("Li Wei", None),
    ]


def test_the_lists_name_chooses_among_tables():
    text = """
        Earnings
        Description        Amount
        Salary           3,000.00
        Overtime           200.00
        Total            3,200.00

        Deductions
        Description        Amount
        Income tax         480.00
        Pension            160.00
        Total              640.00
        """
    assert rows(text, "earnings", label="text", amount="number") == [("Salary", 3000), ("Overtime", 200)]
    assert rows(text, "deductions", label="text", amount="number") == [("Income tax", 480), ("Pension", 160)]


def test_a_list_of_taxes_is_not_the_purchases():
    text = f"""{INVOICE}
    VAT rate      Net    VAT amount
    20%         50.00         10.00
    5%           6.00          0.30
    """
    assert rows(text, "taxes", rate="number", net="number", amount="number") == [(20, 50, 10), (5, 6, 0.3)]


def test_a_delivery_note_has_no_prices():
    text = """
        Art.-Nr.    Bezeichnung               Menge
        10-200      Schrauben 4x40              200
        10-310      Dübel 8 mm, grau,            50
                    mit Kragen
        <page>
        10-999      Bohrer                        2
        """
    assert rows(text, sku="text", item="text", quantity="integer") == [
        ("10-200", "Schrauben 4x40", 200),
        ("10-310", "Dübel 8 mm, grau, mit Kragen", 50),
        ("10-999", "Bohrer", 2),
    ]


def test_a_pdfs_prices_may_be_centred_beside_their_names(tmp_path):
    page = [(50, 100, "Description"), (300, 100, "Qty"), (400, 100, "Amount")]
    page += [(50, 125, "Installation of the ventilation unit in the east"), (50, 139, "wing")]
    page += [(300, 132, "1"), (400, 132, "900.00"), (50, 165, "Filter"), (300, 165, "2"), (400, 165, "30.00")]
    path = tmp_path / "bill.pdf"
    path.write_bytes(pdf_with_text([[*page, (300, 195, "Total"), (400, 195, "930.00")]]))
    fields = {"item": Subject("item", "text"), "price": Subject("price", "number")}
    first, second = read_table(Document({1: words_of(next(iter(open_pages(path))), 1)}), fields).rows
    assert (first["item"].value, first["price"].value) == ("Installation of the ventilation unit in the east wing", 900)
    left, top, _, bottom = second["price"].evidence.box
    assert left * 595 == pytest.approx(400, abs=2)
    assert top * 842 < 162 < bottom * 842
