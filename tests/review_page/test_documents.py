"""Checking documents on the review page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from lfm_tasks import JsonTask, run_folder
from support import noise, record
from support.browser import HOSTILE
from support.jobs import lines
from support.reviewing import by_name, field, press, saved, serving, with_answer, write_rows


def word(tab, text):
    return tab.get_by_role("option", name=text, exact=True).first


def is_inside(inner, outer):
    inner, outer = inner.bounding_box(), outer.bounding_box()
    sides = (("x", "width"), ("y", "height"))
    return all(outer[edge] <= inner[edge] <= outer[edge] + outer[side] - inner[side] for edge, side in sides)


def test_the_keyboard_edits_accepts_skips_and_undoes(invoices, open_tab):
    with serving(invoices) as server:
        tab = open_tab(server.address)
        expect(tab.locator("#page-number")).to_have_text("Page 1 of 2")
        press(tab, "e")
        expect(field(tab, "total")).to_be_focused()
        expect(tab.locator(".box.active")).to_have_attribute("title", "total: 1.234,57 €")
        assert tab.inner_text("#page-number") == "Page 2 of 2"
        assert is_inside(tab.locator(".box.active"), tab.locator("#paper"))

        tab.keyboard.type("much\n")
        expect(field(tab, "total")).to_have_accessible_description(re.compile("^'much' is not a number"))
        press(tab, "Control+Enter")
        expect(field(tab, "total")).to_be_focused()
        assert not by_name(invoices)["a"]["checked"]
        field(tab, "total").fill("1.300,50 €")
        press(tab, "Enter")
        expect(field(tab, "total")).to_have_value("1300.50")
        assert by_name(invoices)["a"]["corrections"] == {"total": "1300.50"}
        tab.reload()  # Its other fields are still to check.
        expect(tab.locator("#checked-text")).to_have_text("0 of 3 checked")
        expect(tab.locator("#row-name")).to_have_text("a.pdf")

        press(tab, "Control+Enter")
        expect(tab.locator("#row-name")).to_have_text("b.pdf")
        assert by_name(invoices)["a"]["corrections"]["company"] == "A-Werk GmbH"
        press(tab, "s")
        expect(tab.locator("#row-name")).to_have_text("c.pdf")
        expect(tab.locator("#checked-text")).to_have_text("1 of 3 checked")

        tab.reload()
        expect(tab.locator("#row-name")).to_have_text("c.pdf")
        press(tab, "u", "u")
        expect(tab.locator("#checked-text")).to_have_text("0 of 3 checked")
        expect(tab.locator("#row-name")).to_have_text("a.pdf")
        expect(field(tab, "total")).to_have_value("1234.57")
        assert not any(row["corrections"] for row in by_name(invoices).values())


@pytest.mark.slow
def test_printed_words_fill_fields_and_lines_are_added_and_removed(invoices, open_tab):
    with serving(invoices) as server:
        tab = open_tab(server.address)

        def value(name):
            saved(tab)
            return by_name(invoices)["a"]["value"][name]

        field(tab, "due_date").click()
        word(tab, "Mai").click()
        assert value("due_date") == "2024-05-07"
        expect(field(tab, "due_date")).to_be_focused()

        field(tab, "company").click()
        word(tab, "Nord").click()
        word(tab, "Handel").click(modifiers=["Shift"])
        assert value("company") == "Nord Licht Handel"
        word(tab, "Licht").drag_to(word(tab, "Handel"))
        assert value("company") == "Licht Handel"
        press(tab, "F2")
        expect(tab.get_by_role("listbox", name="Printed words")).to_be_focused()
        press(tab, "ArrowDown", "Shift+ArrowRight", "Enter")
        assert value("company") == "Rechnung Nr."

        field(tab, "total").click()
        word(tab, "2.500").click()  # Typed, this would be two and a half. The page's other amounts show that it is not.
        assert value("total") == "2500.00"

        tab.get_by_role("button", name="Remove line 1 of items").click()
        assert [item["name"] for item in value("items")] == ["Kabel"]
        tab.get_by_role("button", name="Add a line to items").click()
        tab.keyboard.type("Porto\n\n\nfour\n")
        expect(field(tab, "items.1.price")).to_have_attribute("aria-invalid", "true")
        field(tab, "items.1.price").fill("4,90")
        press(tab, "Enter")
        assert value("items") == [
            {"name": "Kabel", "quantity": "1", "unit_price": "37.45", "price": "37.45"},
            {"name": "Porto", "quantity": None, "unit_price": None, "price": "4.90"},
        ]
        expect(tab.locator(".sum")).to_have_text("Sum of price: 42.35")


@pytest.mark.slow
def test_keys_that_are_pressed_during_a_slow_save_neither_lose_an_accept_nor_change_the_row(invoices, open_tab):
    with serving(invoices) as server:
        tab, held = open_tab(server.address), []
        tab.route("**/save", lambda route: held.append(route), times=1)
        field(tab, "total").fill("much")
        press(tab, "Enter")
        field(tab, "total").fill("12")
        press(tab, "Control+Enter", "e", "7")
        expect(tab.locator("#toast")).to_have_text("Saving…")
        held[0].continue_()
        expect(tab.locator("#row-name")).to_have_text("b.pdf")
        saved(tab)
        corrections = by_name(invoices)["a"]["corrections"]
        assert (corrections["total"], corrections["company"]) == ("12.00", "A-Werk GmbH")


@pytest.mark.slow
def test_no_digit_of_a_line_is_cut_off(invoices, open_tab):
    with serving(invoices) as server:
        price = field(open_tab(server.address), "items.0.price")
        expect(price).to_have_value("1000.00")
        assert price.evaluate("input => input.scrollWidth <= input.clientWidth")


@pytest.mark.slow
def test_zoom_pages_search_filters_and_help_at_phone_width(invoice_rows, tmp_path, open_tab):
    first, second, third = invoice_rows
    first = with_answer(first, first["value"] | {"company": HOSTILE}, file=HOSTILE.replace("/", ""))
    gone = third | {"uri": (tmp_path / "gone.pdf").as_uri()}
    with serving(write_rows(tmp_path / "out.jsonl", [first, second, gone])) as server:
        tab = open_tab(server.address, width=390, height=780)
        expect(field(tab, "company")).to_have_value(HOSTILE)
        assert (tab.inner_text("#row-name"), tab.title()) == (first["file"], "out.jsonl · Review")
        sheet, screen = tab.locator(".sheet"), tab.locator("body")
        width = sheet.bounding_box()["width"]
        assert all(is_inside(tab.locator(part), screen) for part in ("#accept", "#paper", "#show-help", "#zoom-in"))
        assert tab.evaluate("document.body.scrollWidth") == 390
        press(tab, "+", "+", "]")
        expect(sheet.locator("img")).to_have_attribute("alt", "Page 2")
        assert sheet.bounding_box()["width"] == pytest.approx(1.5 * width, abs=1)

        press(tab, "?")
        expect(tab.get_by_role("dialog")).to_contain_text("Accept the row, and go on")
        press(tab, "Escape", "/")
        tab.keyboard.type("c-werk\n")
        expect(tab.locator("#row-name")).to_have_text("c.pdf")
        expect(tab.locator("#paper")).to_contain_text("gone.pdf is missing")
        press(tab, "a")
        expect(tab.locator("#message")).to_contain_text("2 of 3 rows are still to check")
        tab.select_option("#status", "failed")
        expect(tab.locator("#message h2")).to_have_text("No row matches")


@pytest.mark.slow
def test_a_failed_row_is_filled_in_with_inputs_that_fit_its_fields(engine, tmp_path, open_tab):
    schema = record(
        kind={"enum": ["bill", "letter"]},
        paid={"type": ["boolean", "null"]},
        notes={"type": "array", "items": {"type": "string", "maxLength": 12}, "maxItems": 2},
        sender=record(town={"type": "string", "maxLength": 12}, floor={"type": "integer", "minimum": 0, "maximum": 9}),
    )
    noise().save(tmp_path / "scan.png")
    run_folder(JsonTask("Read.", schema), engine, tmp_path / "scan.png", out=(out := tmp_path / "out.jsonl"))
    write_rows(out, [with_answer(lines(out)[0], None, error="It broke.", model_error="It broke.", probabilities={})])
    with serving(out) as server:
        tab = open_tab(f"{server.address}#view=single")
        expect(tab.locator("#row-notes")).to_contain_text("It broke.")
        press(tab, "a")
        expect(tab.locator("#notices")).to_contain_text("no answer to accept")
        tab.get_by_label("kind").select_option("letter")
        tab.get_by_label("paid").select_option("no")
        tab.get_by_role("button", name="Add one to notes").click()
        tab.keyboard.type("late, torn\nLeeds\n12\n")
        expect(field(tab, "sender.floor")).to_have_attribute("aria-invalid", "true")
        field(tab, "sender.floor").fill("3")
        press(tab, "Control+Enter")
        expect(tab.locator("#message h2")).to_have_text("Every row is checked")
    sender = {"town": "Leeds", "floor": 3}
    assert by_name(out)["scan"]["value"] == {"kind": "letter", "paid": False, "notes": ["late, torn"], "sender": sender}
