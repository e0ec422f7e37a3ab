"""A real browser for the tests of the report and the review page."""

import os
import shutil
from contextlib import contextmanager

import pytest

HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!--"


@contextmanager
def chromium():
    """The test is skipped if there is no Chromium, but fails if the variable CHROMIUM names one that does not start."""
    from playwright.sync_api import sync_playwright

    if not (program := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
