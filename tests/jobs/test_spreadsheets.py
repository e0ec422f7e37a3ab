"""What a spreadsheet does to a cell is no correction, and what a person does is one."""

import shutil
import subprocess
from pathlib import Path

import pytest

from lfm_tasks import JsonTask, read_results
from lfm_tasks.outputs.index import ResultIndex
from lfm_tasks.outputs.reformatting import Conventions
from lfm_tasks.outputs.results import output_for
from lfm_tasks.review.store import Review
from support import record
from support.editing import ReceiptReader, by_file, edit, job, table
from support.saving import correct

TEXTS = ["007", "12.05", "1.234", "1/2", "10:30", "50%", "$5", "12345678901234567890", "04/03/2024", "4 March 2024"]
TEXTS += ["1e5", "TRUE", "=1+1", "-x", "a;=b", " two\nlines ", "Café 日本", "2024-03-04 10:30", "+49 30 123", "(5)"]
ANSWER = {"total": 12.5, "small": 0.000012345678901234, "paid": True, "due": "2024-12-25", "tags": ["1", "2"]}
ANSWER |= {f"text{number}": text for number, text in enumerate(TEXTS)}
DOUBT = "Its confidence, 62.5%, is below the threshold of 83%."
DATE = {"type": "string", "format": "date"}
TASK = JsonTask("Read.", record(total={"type": "number"}, date=DATE, due=DATE))
SETTINGS = """<oor:items xmlns:oor="http://openoffice.org/2001/registry"><item oor:path="/org.openoffice.Setup/L10N">
<prop oor:name="ooSetupSystemLocale"><value>{}</value></prop></item></oor:items>"""


@pytest.mark.slow
@pytest.mark.usefixtures("patient_reviews")
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize(
    ("locale", "language", "delimiter", "total", "date"),
    [("en-US", 1033, ",", "1,234.56", "4/30/2024"), ("de-DE", 1031, ";", "1234,56", "30.4.2024")],
)
def test_a_csv_that_libreoffice_opened_and_saved(photos, locale, language, delimiter, total, date):
    job("out.csv", ReceiptReader(**ANSWER), task=TASK)
    with ResultIndex(output_for("out.csv")) as index:
        [doubted] = index.rows("file = 'photos/2.jpg'")
        index.update(doubted, {"doubt": DOUBT, "audit": True})
    edit("out.csv", "photos/1.png", total=total, date=date, note="mine")
    written = table("out.csv")
    Path("profile/user").mkdir(parents=True)
    Path("profile/user/registrymodifications.xcu").write_text(SETTINGS.format(locale))
    # The options are the delimiter, the quote, UTF-8, the first line, the language, and to detect dates and the like.
    office = ["soffice", f"-env:UserInstallation={Path('profile').absolute().as_uri()}", "--headless"]
    opening = f"--infilter=CSV:44,34,76,1,,{language},false,true"
    saving = f"csv:Text - txt - csv (StarCalc):{ord(delimiter)},34,76,1,,{language},false,true,true"
    subprocess.run([*office, opening, "--convert-to", saving, "--outdir", "saved", "out.csv"], check=True)
    Path("saved/out.csv").replace("out.csv")
    saved = table("out.csv")
    assert sum(saved[0][name] != cell for name, cell in written[0].items()) >= 5  # It did reformat.

    doubted = by_file("out.csv")["photos/2.jpg"]
    assert (doubted["problems"], doubted["audit"], doubted["columns"]) == ([DOUBT], True, {})
    with Review("out.csv") as review:
        correct(review, "photos/3.png", due="1 May 2024")

    corrections = {"photos/1.png": {"total": 1234.56, "date": "2024-04-30"}, "photos/3.png": {"due": "2024-05-01"}}
    for revision in "ab":
        assert {row["file"]: row["corrections"] for row in read_results("out.csv") if row["checked"]} == corrections
        summary = job("out.csv", ReceiptReader(revision, **ANSWER), task=TASK)
        assert (summary.answered, summary.needs_review) == (6 * (revision == "b"), 0)
    assert by_file("out.csv")["photos/1.png"]["value"]["total"] == 1234.56
    assert [(row["total"], row["note"]) for row in table("out.csv")] == [(row["total"], row["note"]) for row in saved]


@pytest.mark.parametrize(
    ("written", "reformatted", "corrected"),
    [
        (
            "12.50",
            ["12.5", "12,5", "Dez 50", "01.12.1950"],
            ["12.50 EUR", "12.500", "12.51", "1250", "13", "-12.5", "12,05"],
        ),
        ("12.05", ["12. Mai", "12.05.2026"], ["12.5", "12", "Mai"]),
        ("1234567890123456789", ["1.23457E+18", "1234567890123450000"], ["1234567890123556789", "1.3E+18"]),
        ("4006381333931", ["4.00638E+12"], ["4006381333932"]),
        ("2024-03-14", ["3/14/2024", "14.03.24", "14-Mar-24", "45365", "Thursday, March 14, 2024"], ["3/15/2024", ""]),
        ("04/03/2024", ["4/3/2024", "04.03.2024", "04/03/24"], ["03/04/2024", "04/03/2023"]),
        ("2024-03-14 15:30", ["3/14/2024 3:30 PM", "14.03.2024 15:30:00"], ["3/14/2024 3:30"]),
        ("00340434161094042557", ["340434161094042000"], ["00340434161094042551", "340434161094042551"]),
        ("1e5", ["100000", "1.00E+05"], ["1"]),
        ("1067", ["1,067"], ["01067", "+1067"]),
        ("$12.5", ["$12.50"], ["€12.5"]),
        ("04.03.1924", ["04.03.24"], ["04.03.2024", "1924-04-03"]),
        ("true", ["TRUE", "WAHR"], ["FALSE", ""]),
        ("Café 日本", ["Café ??", "Café 日本 "], ["Cafe 日本", "café 日本", "Café ?x"]),
    ],
)
def test_the_forms_that_excel_is_known_to_save(written, reformatted, corrected):
    cells = [*reformatted, *corrected]
    assert [cell for cell in cells if Conventions().is_reformatted(cell, written)] == reformatted


@pytest.mark.parametrize(("other", "value"), [("12/25/2024", "2024-04-03"), ("25/12/2024", "2024-03-04")])
def test_the_order_of_day_and_month_is_learnt_from_the_other_dates(photos, other, value):
    job("out.csv", ReceiptReader(due="2024-12-25"), task=TASK, limit=1)
    edit("out.csv", "photos/0.jpg", date="4/3/2024", due=other)
    row = by_file("out.csv")["photos/0.jpg"]
    assert (row["value"]["date"], row["checked"]) == (value, value != "2024-03-04")


def test_an_amount_in_a_currency_format_is_no_correction(photos):
    job("out.csv", ReceiptReader(total=1234.5), limit=1)
    edit("out.csv", "photos/0.jpg", total="$1,234.50")
    assert not by_file("out.csv")["photos/0.jpg"]["checked"]


def test_dates_that_could_be_two_are_reformatted_only_if_all_dates_were(photos):
    files = ["photos/0.jpg", "photos/1.png"]
    for out, count in (("all.csv", 2), ("some.csv", 3)):
        job(out, limit=count)
        edit(out, files, date="3/4/2024")
    assert [job("all.csv", limit=limit).needs_review for limit in (3, 4)] == [0, 0]
    assert job("some.csv").needs_review == 2
