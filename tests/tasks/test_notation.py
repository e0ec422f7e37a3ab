import datetime
import random
import subprocess
import sys
from decimal import Decimal

import pytest
from babel.dates import format_date, format_time
from babel.numbers import format_currency, format_decimal, get_territory_currencies

from lfm_tasks.notation.amounts import find_amounts, find_currencies, read_amount
from lfm_tasks.notation.conventions import Conventions, conventions_for
from lfm_tasks.notation.dates import find_dates, find_times

LOCALES = (
    "en_US en_GB en_IN en_AU de_DE de_AT de_CH fr_FR fr_CH fr_CA es_ES es_MX it_IT pt_PT pt_BR nl_NL sv_SE da_DK nb_NO "
    "fi_FI pl_PL cs_CZ sk_SK sl_SI hr_HR hu_HU ro_RO ca_ES et_EE lt_LT lv_LV el_GR tr_TR ru_RU uk_UA id_ID ms_MY ja_JP "
    "zh_CN ko_KR"
)


@pytest.mark.parametrize("locale", LOCALES.split())
def test_amounts_that_babel_prints_are_read_back(locale):
    chance, conventions = random.Random(locale), conventions_for("", locale=locale)
    [code] = get_territory_currencies(locale[3:], datetime.date(2025, 1, 1))
    for _ in range(25):
        cents = chance.choice([1, -1]) * chance.randrange(1, 10 ** chance.randint(2, 10))
        value = Decimal(cents) / (1 if code in ("JPY", "KRW") else 100)
        printed = {format_decimal(value, locale=locale): ""}
        for kind in ("standard", "accounting"):
            printed[format_currency(value, code, locale=locale, format_type=kind, decimal_quantization=False)] = code
        for text, currency in printed.items():
            row = f"Total  {text}  paid"
            found = [(row[a.start : a.end], a.value, a.currency) for a in find_amounts(row, conventions)]
            assert found == [(text, value, currency)] or found == [(text.removesuffix("."), value, currency)]


@pytest.mark.parametrize("locale", LOCALES.split())
def test_dates_that_babel_prints_are_read_back(locale):
    chance, conventions = random.Random(locale), conventions_for("", locale=locale)
    for month in range(1, 13):
        date = datetime.date(chance.randint(1990, 2040), month, chance.randint(1, 28))
        for form in ("short", "medium", "long", "full"):
            text = f"No 17  {format_date(date, form, locale=locale)}  12.50"
            assert [found.date for found in find_dates(text, conventions)] == [date], text


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "de_DE", "fr_FR", "es_MX", "ja_JP", "zh_CN", "ko_KR"])
def test_times_that_babel_prints_are_read_back(locale):
    for hour in range(24):
        time = datetime.time(hour, hour * 2 + 1, 59 - hour)
        assert [found.time for found in find_times(format_time(time, "medium", locale=locale))] == [time]


AMOUNTS = {
    "Total: -$45.00": "-45", "$-45.00": "-45", "45,00 €-": "-45", "45.00-": "-45", "\u221245,00": "-45",
    "(12.50)": "-12.5", "12.50 CR": "-12.5", "Discount  -  5.00": "-5", "Tea (2)": "2", "Tea - 3.50": "3.5",
    "Tea ---4.50": "4.5", "Tea....50": "50", "10.00-20.00": "10 20", "12,-": "12", "12.\u2013": "12", ".50": "0.5",
    "12€50": "12.5", "1 234,56 €": "1234.56", "$2 100.00": "2100", "2 100.00": "2 100", "2  100,00": "2 100",
    "1,659 €/l  3,40": "1.659 3.4", "RM4.00": "4", "TOTAL:9.50": "9.5", "4.50SR": "4.5", "12. 50": "12.5",
    "42,00Unités": "42", "2x1.50": "2 1.5", "Rs.500": "500", "Rp 25.000": "25000", "FA05/2018/064173": "",
    "Tel: 03-1234 5678": "", "(555) 123-4567": "", "+49 30 123456": "", "DE89 3704 0044 0532 0130 00": "",
    "18/01/201814:35  4.90": "4.9", "192.168.0.1": "", "A123": "",
}  # fmt: skip


@pytest.mark.parametrize(("text", "values"), AMOUNTS.items())
def test_amounts_on_a_row(text, values):
    assert [found.value for found in find_amounts(text, conventions_for(text))] == list(map(Decimal, values.split()))


def test_an_amount_says_what_it_is_and_how_certain():
    rate, tax = find_amounts("VAT 19%  €  3.80", Conventions())
    assert (rate.is_percent, rate.currency, tax.is_percent, tax.currency, tax.decimals) == (True, "", False, "EUR", 2)
    assert tax.certainty == 1 > find_amounts("2 100,00", Conventions())[0].certainty
    assert find_amounts("2 100,00", conventions_for("Summe 1.200,00"))[0].value == 2


def test_words_are_currencies_only_beside_an_amount():
    text = "ALL TOP CUP PEN on Fr 15.03.2024, in EUR or (RM): PEN 4.50, 12 kr, $3"
    assert [found.code for found in find_currencies(text)] == ["EUR", "MYR", "PEN", "SEK", "USD"]
    assert find_currencies("$3", conventions_for("Total CAD"))[0].code == "CAD"


@pytest.mark.parametrize(
    ("text", "value"),
    [("$1,234.50", 1234.5), ("1.234,50 €", 1234.5), ("1,234", 1234), ("0.125", 0.125), ("-3 kg", -3), ("(12)", -12),
     ("007", 7), ("4.1.18", None), ("1/2", None), ("3 1/2", None)],
)  # fmt: skip
def test_one_number_is_read_whole_or_not_at_all(text, value):
    amount = read_amount(text, Conventions())
    assert (amount and amount.value) == value


DATES = {
    "1er mars 2024": "2024-03-01", "3. Marz 2024 um 14.35 Uhr": "2024-03-03 14:35:00", "21 aoảt 2023": "2023-08-21",
    "Mar 3rd, 2024 2:05 PM": "2024-03-03 14:05:00", "03MAR24": "2024-03-03", "Jan15'16": "2016-01-15",
    "5 SEP 21": "2021-09-05", "12/25/99": "1999-12-25", "15/03/24 14h35": "2024-03-15 14:35:00",
    "Date:18/01/201814:35": "2018-01-18 14:35:00", "18/01/1814:35": "2018-01-18 14:35:00",
    "Billdt:23.05.2017": "2017-05-23", "2024-03-15T14:35:00-05:00": "2024-03-15 14:35:00-05:00",
    "15.03.2024 14:35 CET": "2024-03-15 14:35:00+01:00", "15.03.2024 10:00-12:00": "2024-03-15 10:00:00",
    "01.03.2024-31.03.2024": "2024-03-01 2024-03-31", "March 3, 1865": "1865-03-03", "31/02/2024": "",
    "01.23.45.67.89": "", "INV-2024-03-15": "", "12/03/2018/0641": "", "2 SET 12.00": "", "03-1234-5678": "",
}  # fmt: skip


@pytest.mark.parametrize(("text", "expected"), DATES.items())
def test_dates_on_a_row(text, expected):
    parts = [part for found in find_dates(text, conventions_for(text)) for part in (found.date, found.time) if part]
    assert " ".join(map(str, parts)) == expected


@pytest.mark.parametrize(
    ("text", "given", "month"),
    [
        ("Due 04/25/2024", {}, 3),
        ("Due 25/04/2024, in $", {}, 4),
        ("Mon 03/04/2024", {}, 3),
        ("Wed 03/04/2024, in $", {}, 4),
        ("Austin, TX 78701", {}, 3),
        ("(512) 555-0100", {}, 3),
        ("Summe 12,50", {}, 4),
        ("£12.50", {}, 4),
        ("Austin, TX 78701", {"locale": "en-GB"}, 4),
        ("", {"locale": "en-GB", "instructions": "Dates are month first."}, 3),
        ("$1", {"instructions": "Amounts are in US dollars; dates are day first."}, 4),
        ("$1", {"instructions": "Dates are DD/MM/YYYY, not MM/DD/YYYY."}, 4),
        ("€1", {"instructions": "Not DD/MM/YYYY but MM/DD/YYYY."}, 3),
        ("£1", {"instructions": "Amounts are in US dollars. Answer as YYYY-MM-DD."}, 4),
    ],
)
def test_the_order_of_day_and_month(text, given, month):
    [found] = find_dates("03/04/2024", conventions_for(text, **given))
    assert found.date.month == month and found.certainty > 0.8


def test_an_order_with_no_sign_is_day_first_and_uncertain():
    ambiguous, clear = find_dates("03/04/2024 and 04/04/2024", conventions_for(""))
    assert ambiguous.date.month == 4 and 0.5 < ambiguous.certainty < 0.6 and clear.certainty == 1


FIRST_USE = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from lfm_tasks.notation import locales

started = threading.Event()

class SlowImport:
    def find_spec(self, name, path, target=None):
        if name == "babel":
            started.set()
            time.sleep(0.3)

sys.meta_path.insert(0, SlowImport())
with ThreadPoolExecutor() as pool:
    locale = pool.submit(locales.find_locale, "de")
    started.wait()
    print(locales.currency_countries()["NOK"][0].isupper(), locale.result())
"""


def test_two_threads_can_be_the_first_to_need_locale_data():
    assert subprocess.check_output([sys.executable, "-c", FIRST_USE], text=True, timeout=60) == "True de\n"
