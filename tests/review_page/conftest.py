import pytest

from lfm_tasks import run_folder
from lfm_tasks.presets import Classify, Invoice
from support import noise
from support.browser import chromium
from support.documents import pdf_of_rows
from support.jobs import lines
from support.reviewing import with_answer, write_rows

LABELS = ["cat", "dog", "sea bird"]


def invoice_pages(company):
    first = [
        company,
        "Rechnung Nr. R-17",
        "Rechnungsdatum: 03.05.2024",
        "Lieferung am 7. Mai 2024",
        "",
        "Nord Licht Handel",
    ]
    first += ["", "Beschreibung|Menge|Einzelpreis|Betrag", "Lampe|2|500,00|1.000,00", "Kabel|1|37,45|37,45"]
    return first, [*[""] * 40, "Netto|1.037,45 €", "MwSt 19 %|197,12 €", "Gesamtbetrag|1.234,57 €", "Anzahlung|2.500 €"]


@pytest.fixture(scope="session")
def invoice_rows(engine, tmp_path_factory):
    """The rows of a.pdf, b.pdf and c.pdf, which have two pages each. The total of a.pdf is the least sure value."""
    folder = tmp_path_factory.mktemp("invoices")
    for name in "abc":
        (folder / f"{name}.pdf").write_bytes(pdf_of_rows(*invoice_pages(f"{name.upper()}-Werk GmbH")))
    run_folder(Invoice(), engine, folder, out=(out := tmp_path_factory.mktemp("rows") / "out.jsonl"), detail="low")
    rows = sorted(lines(out), key=lambda row: row["file"])
    return [row | {"probabilities": {"company": 0.9, "total": 0.3 + place / 10}} for place, row in enumerate(rows)]


@pytest.fixture(scope="session")
def photo_rows(engine, tmp_path_factory):
    """The rows of 0.png to 7.png, from the least sure to the surest. Each is said to show a cat."""
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(8):
        noise(seed=seed).save(folder / f"{seed}.png")
    run_folder(Classify(LABELS), engine, folder, out=(out := tmp_path_factory.mktemp("rows") / "out.jsonl"))
    return [
        with_answer(row, "cat", probabilities={"category": 0.4 + place / 20})
        for place, row in enumerate(sorted(lines(out), key=lambda row: row["file"]))
    ]


@pytest.fixture
def invoices(invoice_rows, tmp_path):
    return write_rows(tmp_path / "invoices.jsonl", invoice_rows)


@pytest.fixture
def photos(photo_rows, tmp_path):
    return write_rows(tmp_path / "photos.jsonl", photo_rows)


@pytest.fixture(scope="module")
def context():
    """Tests can share a browser's profile, because the page keeps its data by results file and server."""
    with chromium() as browser:
        yield browser.new_context()


@pytest.fixture
def open_tab(context):
    """Open an address. The test fails if a tab has a script error, breaks its CSP or asks another server."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    faults, origins = [], set()

    def open_tab(address, width=1280, height=800):
        origins.add("/".join(address.split("/")[:3]) + "/")
        tab = context.new_page()
        tab.set_viewport_size({"width": width, "height": height})
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
        tab.on("request", lambda request: request.url.startswith(tuple(origins)) or faults.append(request.url))
        tab.goto(address)
        return tab

    yield open_tab
    for tab in context.pages:
        tab.close()
    assert faults == []
