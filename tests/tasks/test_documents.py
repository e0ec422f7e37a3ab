"""Which printed value a field gets from labels, layout and arithmetic alone. No model is asked here."""

import random
from decimal import Decimal

import pytest

from lfm_tasks import open_pages
from lfm_tasks.documents.candidates import choose
from lfm_tasks.documents.document import Document
from lfm_tasks.documents.glossary import concepts_in
from lfm_tasks.documents.search import Search
from lfm_tasks.documents.subject import Subject
from lfm_tasks.documents.texts import snap
from lfm_tasks.image import words_of
from lfm_tasks.notation.conventions import conventions_for
from support.documents import pdf_of_rows


def document(*pages, **options):
    return Document({n: words_of(page) for n, page in enumerate(open_pages(pdf_of_rows(*pages)), 1)}, **options)


def chosen(rows, name, kind="text", description="", *, nullable=True):
    subject = Subject(name, kind, description, nullable)
    found = rows if isinstance(rows, Document) else document(rows)
    return choose(Search(found, [subject]).candidates(subject), may_be_absent=nullable)


def value(*arguments, **options):
    printed = chosen(*arguments, **options).printed
    return printed and printed.value


@pytest.mark.parametrize(
    ("label", "concepts"),
    [
        ("Kundennummer", ("customer", "number")),
        ("N° de commande", ("number", "order")),
        ("Rechnungsnr.", ("document", "number")),
        ("Total T.T.C.", ("total", "gross")),
        ("SUB-T0TAL", ("subtotal",)),
        ("Cashier", ("staff",)),
        ("Termin płatności", ("due", "paid")),
    ],
)
def test_labels_of_many_languages_become_concepts(label, concepts):
    assert concepts_in(label) == concepts


TILL = ["Tea|3.00", "Cake|7.02", "Subtotal|10.02", "Tax 10%|1.00", "Total|11.02", "Rounding|-0.02", "Total|11.00"]


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ([*TILL, "Cash|50.00", "Change|39.00"], 11.0),
        (["Tea|3.00", "Cake|7.00", "Cash|20.00", "Change|10.00", "Thank you|10.00"], 10.0),
        (["Total qty|12", "Total savings|40.00", "Total|9.50", "Total tax|0.50"], 9.5),
        (["Soup|40.00", "Total|40.00", "Tip|6.00", "Visa|46.00"], 40.0),
        (["Subtotal|40.00", "Tip|6.00", "Total|46.00"], 46.0),
        (["Netto|100,00", "MwSt. 19 %|19,00", "Brutto|119,00", "Anzahlung|-50,00", "Zahlbetrag|69,00"], 119.0),
        (["Total HT|1 000,00 €", "TVA 20 %|200,00 €", "Net à payer|1 200,00 €"], 1200.0),
        (["Dosa|120.00", "Lassi|60.50", "CGST|4.50", "Grand total|185"], 185),
        (["Refund", "Total:|-$45.00"], -45.0),
        (["Rate|Tax|Net|Gross", "12%|1.20|10.00|11.20", "25%|5.00|20.00|25.00", "Total|36.20"], 36.2),
        # These labels are in no language of the glossary, so only the arithmetic tells.
        (["Kaina|80,00", "Mokestis|16,80", "Galutine|96,80", "Kodas|12,34"], 96.8),
    ],
)
def test_the_total_is_the_amount_that_labels_and_arithmetic_agree_on(rows, total):
    assert value(rows, "total", "number", nullable=False) == total


@pytest.mark.parametrize("name", ["total", "grand total", "amount paid", "total cost", "sum", "gesamtbetrag", "price"])
def test_a_field_may_have_any_usual_name(name):
    assert value([*TILL, "Cash|50.00", "Change|39.00"], name, "number") == 11.0


def test_a_description_says_what_a_vague_name_means():
    assert value(TILL, "amount", "number", "The amount before tax") == 10.02
    assert value([*TILL, "Cash|50.00"], "how much", "number", "The total, not the cash handed over") == 11.0


def test_tax_is_the_amount_and_not_its_rate():
    rows = ["Net|200.00", "VAT 20.00 %|40.00", "Total|240.00"]
    assert [value(rows, name, "number") for name in ("net", "vat", "tax rate")] == [200, 40, 20]


def test_no_tax_is_invented_from_the_taxes_of_several_rates():
    rows = ["Subtotal|30.00", "Tax 5%|0.50", "Tax 20%|4.00", "Total|34.50"]
    assert (value(rows, "total", "number"), value(rows, "tax", "number")) == (34.5, None)


def test_a_total_that_breaks_the_sum_is_kept_as_printed_with_less_confidence():
    right, wrong = (
        chosen(["Subtotal|10.00", "Tax|1.00", f"Total|{total}"], "total", "number") for total in ("11.00", "17.00")
    )
    assert (right.printed.value, wrong.printed.value) == (11, 17)
    assert wrong.probability < 0.7 < 0.9 < right.probability


LETTER = [
    "Nordlicht · Hafenweg 4 · 24103 Kiel",
    "Herrn Paul Adler|Kunden-Nr.: 70012",
    "Adler Bau GmbH|Lieferdatum: 01.03.2024",
    "Am Markt 2|Bestellung 5521 vom 20.02.2024",
    "24937 Flensburg",
    "",
    "Rechnung Nr. R-24/0815 vom 04.03.2024",
    "Zahlbar bis 14.03.2024 mit 2 % Skonto, oder bis 03.04.2024.",
    "",
    "",
    "Nordlicht Lampen GmbH|USt-IdNr.: DE123456789",
    "Hafenweg 4, 24103 Kiel|IBAN: DE02 1203 0000 0000 2020 51",
    "post@nordlicht.example|Telefon: +49 431 555010",
]


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("supplier", "text", "Nordlicht Lampen GmbH"),
        ("customer name", "text", "Adler Bau GmbH"),
        ("invoice number", "text", "R-24/0815"),
        ("number", "text", "R-24/0815"),
        ("customer id", "text", "70012"),
        ("order number", "integer", 5521),
        ("vat id", "text", "DE123456789"),
        ("iban", "text", "DE02 1203 0000 0000 2020 51"),
        ("email", "text", "post@nordlicht.example"),
        ("phone", "text", "+49 431 555010"),
        ("date", "date", "2024-03-04"),
        ("date", "text", "04.03.2024"),
        ("delivery date", "date", "2024-03-01"),
        ("order date", "date", "2024-02-20"),
        ("due date", "date", "2024-04-03"),
        ("customer address", "text", "Am Markt 2 24937 Flensburg"),
        ("customer city", "text", "Flensburg"),
        *[(name, "text", None) for name in ("fax", "contract number", "currency", "carrier")],
        ("birth date", "date", None),
        ("tip", "number", None),
    ],
)
def test_each_field_finds_its_own_label_or_is_absent(name, kind, expected):
    assert value(LETTER, name, kind) == expected


def test_a_label_may_stand_above_its_value_or_be_in_no_glossary():
    rows = ["Due date|Invoice date|Vessel", "10 May 2024|2 May 2024|Northern Star", "Draught: 4.5 m"]
    assert [value(rows, name, "date") for name in ("invoice date", "due date")] == ["2024-05-02", "2024-05-10"]
    assert (value(rows, "vessel"), value(rows, "draught", "number")) == ("Northern Star", 4.5)


@pytest.mark.parametrize(
    ("rows", "shop"),
    [
        (["TAX INVOICE", "Corner Bakery", "12 Mill Road", "Total|4.00"], "Corner Bakery"),
        (["Welcome to Bill's Diner", "Las Vegas, NV 89109"], "Bill's Diner"),
        (["Harbour Marine", "Supplies Ltd", "1 Quay Street"], "Harbour Marine Supplies Ltd"),
        (["Bill to:", "Pine Desks Ltd", "3 Elm Road", "", "", "", "From:", "Oak Mills", "9 Ash Lane"], "Oak Mills"),
    ],
)
def test_the_shop_is_not_a_title_a_town_or_the_customer(rows, shop):
    assert value(rows, "shop") == shop


def test_a_date_that_stays_ambiguous_has_less_confidence():
    alone = chosen(["Date: 03/04/2024"], "date", "date")
    settled = chosen(["Date: 03/04/2024", "Due: 03/25/2024"], "date", "date")
    told = chosen(document(["Date: 03/04/2024"], locale="en-US"), "date", "date")
    assert [one.printed.value for one in (alone, settled, told)] == ["2024-04-03", "2024-03-04", "2024-03-04"]
    assert alone.probability < 0.6 and min(settled.probability, told.probability) > 0.9


def test_a_few_misread_stars_do_not_make_a_receipt_east_asian():
    assert conventions_for("木木本本木木水水木木本本\n17.05.22").year_first < 0.1
    assert conventions_for("領収書 ご利用ありがとうございます\n17.05.22").year_first > 0.5


def test_a_quote_is_snapped_to_the_printed_words_across_rows():
    lines = document(["Re: Repair of the garden", "wall and its gate|Page 1", "Other words"]).lines
    found = snap(lines, "repair of the gardn wall and its gate")
    assert (found.value, len(found.spans)) == ("Repair of the garden wall and its gate", 2)
    assert snap(lines, "an invented answer") is None


def test_only_the_pages_that_suit_a_field_are_searched():
    pages = [[f"Clause {number} allows a charge of 5.00 for each day that the goods are kept"] for number in range(40)]
    pages[22], pages[30] = ["Net|100.00", "VAT|20.00", "Total|120.00"], ["Vessel: Northern Star"]
    subjects = [Subject("total", "number"), Subject("vessel", "text")]
    search = Search(document(*pages), subjects)
    assert {line.page for line in search.lines} == {1, 2, 23, 31, 40}
    assert [search.candidates(subject)[0].printed.evidence.page for subject in subjects] == [23, 31]


def test_every_candidate_of_a_random_page_is_printed_where_its_evidence_says():
    chance = random.Random(0)
    pieces = [word for row in (*LETTER, *TILL) for word in row.replace("|", " ").split()] + [
        "|",
        "|",
        "(",
        ":",
        "%",
    ] * 3
    subjects = [Subject(name, "text") for name in ("shop", "customer", "address", "invoice no", "phone", "remark")]
    subjects += [Subject(name, "number") for name in ("total", "tax", "net", "weight")] + [Subject("due", "date")]
    count = 0
    for _ in range(25):
        found = document([" ".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(15)])
        text, search = " ".join(" ".join(line.text for line in found.lines).split()), Search(found, subjects)
        for subject in subjects:
            for candidate in search.candidates(subject):
                count += 1
                assert all(span.text and span.text in text for span in candidate.printed.spans)
                if subject.kind == "number":
                    digits = "".join(filter(str.isdigit, candidate.printed.evidence.text)).strip("0")
                    assert (
                        "".join(map(str, Decimal(str(candidate.printed.value)).as_tuple().digits)).strip("0") == digits
                    )
                assert 0 <= choose([candidate], may_be_absent=False).probability <= 1
    assert count > 500
