"""Nothing that a person typed on the review page is lost, whatever goes wrong."""

import pytest
from playwright.sync_api import expect

from support.reviewing import by_name, field, press, saved, serving

pytestmark = pytest.mark.slow


def test_a_conflict_with_another_tab_is_shown_and_both_edits_can_be_kept(invoices, open_tab):
    with serving(invoices) as server:
        first, second = open_tab(server.address), open_tab(server.address)
        field(second, "total").fill("20")
        for name, text in {"total": "10", "company": "First"}.items():
            field(first, name).fill(text)
        press(first, "Enter")
        saved(first)
        press(second, "Enter")
        expect(second.locator(".conflict dd")).to_have_text(["10.00", "20"])
        assert by_name(invoices)["a"]["value"]["total"] == "10.00"
        second.reload()
        second.get_by_role("button", name="Save mine").click()
        saved(second)
        assert by_name(invoices)["a"]["corrections"] == {"total": "20.00", "company": "First"}

        press(first, "Control+Enter")  # This tab has not seen the other's total, and so cannot vouch for it.
        expect(first.locator(".conflict")).to_contain_text("it was not accepted")
        expect(field(first, "total")).to_have_value("20.00")
        assert len(by_name(invoices)["a"]["corrections"]) == 2


def test_edits_outlive_a_reload_a_failed_save_and_a_killed_server(invoices, open_tab):
    with serving(invoices) as server:
        tab = open_tab(server.address)
        field(tab, "company").fill("Half a na")
        tab.reload()
        expect(field(tab, "company")).to_have_value("Half a na")

        away = invoices.rename(invoices.with_name("away"))
        invoices.mkdir()  # Not even root can write to this.
        field(tab, "company").fill("Whole name")
        press(tab, "Enter")
        expect(tab.locator("#notices")).to_contain_text("Your edits to 1 row are not saved yet")
        invoices.rmdir()
        away.rename(invoices)
        tab.get_by_role("button", name="Try again").click()
        saved(tab)
        assert by_name(invoices)["a"]["corrections"] == {"company": "Whole name"}

        server.kill()
        server.wait()
        field(tab, "total").fill("77")
        press(tab, "Enter")
        expect(tab.locator("#notices")).to_contain_text("The server does not answer. Your edits to 1 row are not saved")
        expect(field(tab, "total")).to_have_value("77")
    with serving(invoices) as server:
        expect(tab.locator("#notices")).to_contain_text("The server was started again")
        expect(open_tab(server.address).locator("#toast")).to_have_text("Saved a.pdf")
        assert by_name(invoices)["a"]["corrections"] == {"company": "Whole name", "total": "77.00"}
